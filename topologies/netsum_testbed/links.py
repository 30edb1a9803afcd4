"""A link and its settings, as a topology file gives them."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator

from netsum_protocol.units import parse_probability, parse_rate, parse_size, parse_time
from netsum_protocol.yaml_files import FileModel, quantity

# The prompt would take a node with one of these names for its own command.
_COMMANDS = "dpctl dump exit gterm help intfs iperf job jobs link links net nodes noecho pingall"
_COMMANDS += " ports px py quit sh source switch time traffic wait x xterm"


def _node_name(text: str) -> str:
    name = text.strip().lower()
    # Linux allows an interface 15 characters, and its name starts with its node's.
    if not re.fullmatch("[a-z][a-z0-9]{0,6}", name):
        raise ValueError(f"{text!r} is not a name: use a letter, then up to 6 letters or digits")
    if name in _COMMANDS.split():
        raise ValueError(f"{text!r} is a command at the prompt: choose another name")
    return name


Name = Annotated[str, AfterValidator(_node_name)]
_Probability = Annotated[float, quantity(parse_probability, "0", "1")]


class LinkSettings(FileModel):
    """A link's settings, for each direction separately. None leaves one to the default."""

    rate: Annotated[float, quantity(parse_rate, "100kbit", "100Gbit")] | None = None
    """Bits a second."""
    queue: Annotated[int, quantity(parse_size, "16kB", "1GB")] | None = None
    """The bytes that may wait for a link that has a rate."""
    burst: Annotated[int, quantity(parse_size, "0", "1GB")] | None = None
    """The bytes that an idle end may send ahead of that rate. Two frames' worth is the least."""
    delay: Annotated[float, quantity(parse_time, "0", "1s")] | None = None
    """Seconds."""
    lag: Annotated[float, quantity(parse_time, "0", "1s")] | None = None
    """A host on it takes the frames that have come up to this long after the first of them."""
    loss: _Probability | None = None
    duplicate: _Probability | None = None
    reorder: _Probability | None = None
    corrupt: _Probability | None = None
    mtu: Annotated[int, quantity(parse_size, "576", "9000")] | None = None

    def given(self) -> dict[str, Any]:
        return self.model_dump(include=set(LinkSettings.model_fields), exclude_none=True)


class Link(LinkSettings):
    """A link between two nodes."""

    between: tuple[Name, Name]

    def __str__(self) -> str:
        return "-".join(self.between)
