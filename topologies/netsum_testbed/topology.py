"""Switches, hosts and the links between them. docs/testbed.md has the keys."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from netsum_protocol import yaml_files
from netsum_protocol.units import parse_probability, parse_rate, parse_size
from netsum_protocol.wire import MAX_RANKS
from netsum_protocol.yaml_files import ErrorAt, FileModel, Location
from netsum_testbed.errors import TestbedError

MAX_HOSTS = 64
DEFAULT_MTU = 1500
_STAR_HOSTS = 4
_QUEUE_NEEDS_RATE = "only a link with a rate has a queue"
_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "\N{MICRO SIGN}s": 1e-6}
# The prompt would take a node with one of these names for its own command.
_COMMANDS = "dpctl dump exit gterm help intfs iperf job jobs link links net nodes noecho pingall"
_COMMANDS += " ports px py quit sh source switch time wait x xterm"


def _parse_delay(text: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(\D*)", text.strip().lower())
    if found and (found[2] in _SECONDS or (not found[2] and float(found[1]) == 0)):
        return float(found[1]) * _SECONDS.get(found[2], 0)
    raise ValueError(f"{text!r} is not a time such as 2ms, 500us or 0.1s")


def _quantity(parse: Callable[[str], float], least: str, most: str) -> BeforeValidator:
    """Text has a unit. A number, which only Python can give, is in the base unit."""

    def convert(value: object) -> float:
        number = value if isinstance(value, int | float) else parse(str(value))
        if not parse(least) <= number <= parse(most):
            raise ValueError(f"{value} is not from {least} to {most}")
        return number

    return BeforeValidator(convert)


def _node_name(text: str) -> str:
    name = text.strip().lower()
    # Linux allows an interface 15 characters, and its name starts with its node's.
    if not re.fullmatch("[a-z][a-z0-9]{0,6}", name):
        raise ValueError(f"{text!r} is not a name: use a letter, then up to 6 letters or digits")
    if name in _COMMANDS.split():
        raise ValueError(f"{text!r} is a command at the prompt: choose another name")
    return name


def _numbered_hosts(value: Any) -> Any:
    if isinstance(value, list | tuple):
        count = len(value)
    else:
        count = int(value) if re.fullmatch(r"\d{1,9}", str(value).strip()) else 0
        value = [f"h{number + 1}" for number in range(min(count, MAX_HOSTS))]
    if not 1 <= count <= MAX_HOSTS:
        raise ValueError(f"a testbed has 1 to {MAX_HOSTS} hosts: give their number or their names")
    return value


_Name = Annotated[str, AfterValidator(_node_name)]
_Probability = Annotated[float, _quantity(parse_probability, "0", "1")]


class LinkSettings(FileModel):
    """Each applies to both directions separately. None leaves the choice to the next in line."""

    rate: Annotated[float, _quantity(parse_rate, "100kbit", "100Gbit")] | None = None
    """Bits a second."""
    queue: Annotated[int, _quantity(parse_size, "16kB", "1GB")] | None = None
    """The bytes that may wait for a link that has a rate."""
    delay: Annotated[float, _quantity(_parse_delay, "0", "1s")] | None = None
    """Seconds."""
    loss: _Probability | None = None
    duplicate: _Probability | None = None
    reorder: _Probability | None = None
    corrupt: _Probability | None = None
    mtu: Annotated[int, _quantity(parse_size, "576", "9000")] | None = None

    def given(self) -> dict[str, Any]:
        return self.model_dump(include=set(LinkSettings.model_fields), exclude_none=True)


class Link(LinkSettings):
    between: tuple[_Name, _Name]

    def __str__(self) -> str:
        return "-".join(self.between)


class Job(FileModel):
    """What `job NAME` starts at the prompt."""

    hosts: tuple[_Name, ...]
    command: str = ""


class Topology(FileModel):
    hosts: Annotated[tuple[_Name, ...], BeforeValidator(_numbered_hosts)]
    switches: tuple[_Name, ...] = ("s1",)
    link: LinkSettings = LinkSettings()
    """For every link, unless it says otherwise."""
    links: tuple[Link, ...] = ()
    """A host that is in none of these is linked to the first switch."""
    jobs: dict[str, Job] = Field(default_factory=dict)

    def all_links(self) -> list[Link]:
        """Every link with the settings that apply to it. A host's link has the host first."""
        listed = {name for link in self.links for name in link.between}
        implied = [Link(between=(h, self.switches[0])) for h in self.hosts if h not in listed]
        order = (*self.hosts, *self.switches).index
        links = [
            Link(
                between=tuple(sorted(link.between, key=order)),  # type: ignore[arg-type]
                **self.link.given() | link.given(),
            )
            for link in (*self.links, *implied)
        ]
        return sorted(links, key=lambda link: order(link.between[0]))

    def overridden(self, settings: LinkSettings) -> "Topology":
        """The same topology, with these settings on every link."""
        update = settings.given()
        links = tuple(link.model_copy(update=update) for link in self.links)
        return self.model_copy(update={"link": self.link.model_copy(update=update), "links": links})

    @model_validator(mode="after")
    def _is_a_network(self) -> "Topology":
        if len(self.switches) != 1:
            raise ErrorAt(("switches",), f"a testbed has one switch, not {len(self.switches)}")
        names: set[str] = set()
        for key, group in (("switches", self.switches), ("hosts", self.hosts)):
            for index, name in enumerate(group):
                if name in names:
                    raise ErrorAt((key, index), f"two nodes are named {name}")
                names.add(name)
        linked: set[str] = set()
        for index, link in enumerate(self.links):
            at: Location = ("links", index, "between")
            if unknown := set(link.between) - names:
                raise ErrorAt(at, f"no host or switch is named {min(unknown)}")
            hosts = set(link.between) & set(self.hosts)
            if len(hosts) != 1 or len(set(link.between)) != 2:
                raise ErrorAt(at, "a link joins a host and a switch")
            if hosts & linked:
                raise ErrorAt(at, f"{min(hosts)} already has a link")
            linked |= hosts
            if link.queue and not (link.rate or self.link.rate):
                raise ErrorAt(("links", index, "queue"), _QUEUE_NEEDS_RATE)
        if self.link.queue and not any(each.rate for each in (self.link, *self.links)):
            raise ErrorAt(("link", "queue"), _QUEUE_NEEDS_RATE)
        for name, job in self.jobs.items():
            at = ("jobs", name, "hosts")
            if unknown := set(job.hosts) - set(self.hosts):
                raise ErrorAt(at, f"no host is named {min(unknown)}")
            if not 1 <= len(job.hosts) <= MAX_RANKS:
                raise ErrorAt(at, f"a job has 1 to {MAX_RANKS} ranks")
        return self


def star(hosts: int, **link: object) -> Topology:
    """Such as star(8, rate="200mbit"). The keywords are LinkSettings. Raises ValueError."""
    return Topology.model_validate({"hosts": hosts, "link": link})


def load_topology(text: str) -> Topology:
    """From `star`, `star:N` or a YAML file's path. Raises TestbedError."""
    shape, colon, size = text.strip().lower().partition(":")
    if shape == "star":
        try:
            return star(int(size) if colon else _STAR_HOSTS)
        except ValueError:
            raise TestbedError(f"{text}: write star:N, with 1 to {MAX_HOSTS} hosts") from None
    if not Path(text).exists():
        raise TestbedError(f"{text}: no such file. A topology is a YAML file, or star:N")
    try:
        return yaml_files.load(Path(text), Topology)
    except yaml_files.FileError as error:
        raise TestbedError(str(error)) from None
