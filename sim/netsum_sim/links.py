"""A scenario's keys `link` and `links`, which are spelled as in a testbed's topology."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, model_validator

from netsum_protocol.units import folded, parse_probability, parse_size, parse_time
from netsum_protocol.yaml_files import ErrorAt, FileModel, quantity
from netsum_sim.pool.spec import Rate

STAR = "s1"
"""The name of a star's switch."""
_OF_TOPOLOGIES = ("burst", "duplicate", "reorder", "corrupt", "mtu")

_Delay = Annotated[float, quantity(parse_time, "0", "1s")]
_Queue = Annotated[int, quantity(parse_size, "16kB", "1GB")]
_Loss = Annotated[float, quantity(parse_probability, "0", "50%")]
_Node = Annotated[str, AfterValidator(lambda text: text.strip().lower())]


def host_name(host: int) -> str:
    return f"h{host + 1}"


class _Settings(FileModel):
    @model_validator(mode="before")
    @classmethod
    def _can_be_simulated(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if folded(key) in _OF_TOPOLOGIES:
                raise ErrorAt((key,), "the simulator lacks this, so only a topology file has it")
            if folded(key) == "lag":
                raise ErrorAt((key,), "a scenario has one `lag` for all hosts, at its top level")
        return given


class LinkSpec(_Settings):
    """The settings of every link. Each applies to both directions separately."""

    rate: Rate = 100e9
    """Bits a second, of whole Ethernet frames."""
    delay: _Delay = 2.5e-6
    queue: _Queue = 4_000_000
    loss: _Loss = 0.0


class OwnLink(_Settings):
    """A link that differs from the others. What it leaves out is as in `link`."""

    between: tuple[_Node, _Node]
    """A host and its switch, or a leaf and a spine. Hosts are h1, h2..., and a star has s1."""
    rate: Rate | None = None
    delay: _Delay | None = None
    queue: _Queue | None = None
    loss: _Loss | None = None

    def over(self, usual: LinkSpec) -> LinkSpec:
        return usual.model_copy(update=self.model_dump(exclude={"between"}, exclude_none=True))


class Cable(NamedTuple):
    """A link as a run has it, after the scenario's `scale`."""

    rate: float
    delay: float
    queue: int
    loss: float
    frame_time: float
    """The seconds in which it sends a chunk."""

    @property
    def latency(self) -> float:
        """A chunk's seconds from end to end, with an empty queue."""
        return self.delay + self.frame_time
