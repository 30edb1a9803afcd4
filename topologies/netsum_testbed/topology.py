"""Switches, hosts and the links between them. docs/testbed.md has the keys."""

import os
import re
import shlex
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from netsum_protocol import yaml_files
from netsum_protocol.units import parse_time
from netsum_protocol.wire import MAX_RANKS, MAX_WORLD_SIZE
from netsum_protocol.yaml_files import ErrorAt, FileModel, Location, quantity
from netsum_testbed.errors import TestbedError
from netsum_testbed.links import Link as Link
from netsum_testbed.links import LinkSettings as LinkSettings
from netsum_testbed.links import Name
from netsum_testbed.wiring import check_wiring

MAX_HOSTS = 64
MAX_SWITCHES = 40
DEFAULT_MTU = 1500
_STAR_HOSTS = 4
_QUEUE_NEEDS_RATE = "only a link with a rate has a queue"


def _numbered_hosts(value: Any) -> Any:
    if isinstance(value, str) and value.strip()[:1].isalpha() and "," in value:
        value = yaml_files.listed(value)
    if isinstance(value, list | tuple):
        count = len(value)
    else:
        count = int(value) if re.fullmatch(r"\d{1,9}", str(value).strip()) else 0
        value = [f"h{number + 1}" for number in range(min(count, MAX_HOSTS))]
    if not 1 <= count <= MAX_HOSTS:
        raise ValueError(f"a testbed has 1 to {MAX_HOSTS} hosts: give their number or their names")
    return value


class JobSpec(FileModel):
    """A job that `job NAME` starts at the prompt, or that starts by itself."""

    hosts: tuple[Name, ...]
    command: str = ""
    start: Annotated[float, quantity(parse_time, "0", "24h")] | None = None
    """Seconds after the prompt opens."""

    @model_validator(mode="after")
    def _can_start(self) -> "JobSpec":
        if self.start is not None:
            try:
                words = shlex.split(self.command)
            except ValueError as error:
                raise ErrorAt(("command",), str(error).lower()) from None
            if not words:
                raise ErrorAt(("start",), "a job that starts by itself needs a `command`")
        return self


class Topology(FileModel):
    """The switches, hosts and links of a testbed."""

    hosts: Annotated[tuple[Name, ...], BeforeValidator(_numbered_hosts)]
    switches: tuple[Name, ...] = ("s1",)
    """P4 switches. Of several, those with hosts are leaves and the others are spines."""
    bridges: tuple[Name, ...] = ()
    """Switches that only forward."""
    link: LinkSettings = LinkSettings()
    """For every link, unless it says otherwise."""
    links: tuple[Link, ...] = ()
    """A host that is in none of these is linked to the first switch."""
    jobs: dict[str, JobSpec] = Field(default_factory=dict)

    @property
    def most_ranks(self) -> int:
        """Of a job that the prompt starts."""
        return MAX_RANKS if len(self.switches) == 1 else MAX_WORLD_SIZE

    @property
    def timed_jobs(self) -> dict[str, JobSpec]:
        return {name: job for name, job in self.jobs.items() if job.start is not None}

    def all_links(self) -> list[Link]:
        """Every link with its settings. Of the two ends a host comes first, then a bridge."""
        listed = {name for link in self.links for name in link.between}
        implied = [Link(between=(h, self.switches[0])) for h in self.hosts if h not in listed]
        order = (*self.hosts, *self.bridges, *self.switches).index
        links = [
            Link(
                between=tuple(sorted(link.between, key=order)),  # type: ignore[arg-type]
                **self.link.given() | link.given(),
            )
            for link in (*self.links, *implied)
        ]
        return sorted(links, key=lambda link: [*map(order, link.between)])

    def overridden(self, settings: LinkSettings) -> "Topology":
        """The same topology, with these settings on every link."""
        update = settings.given()
        links = tuple(link.model_copy(update=update) for link in self.links)
        return self.model_copy(update={"link": self.link.model_copy(update=update), "links": links})

    @model_validator(mode="after")
    def _is_a_network(self) -> "Topology":
        if not 1 <= len(self.switches) <= MAX_SWITCHES:
            raise ErrorAt(("switches",), f"a testbed has 1 to {MAX_SWITCHES} switches")
        if len(self.bridges) > MAX_HOSTS:
            raise ErrorAt(("bridges",), f"a testbed has at most {MAX_HOSTS} bridges")
        names: set[str] = set()
        for key in ("switches", "bridges", "hosts"):
            for index, name in enumerate(getattr(self, key)):
                if name in names:
                    raise ErrorAt((key, index), f"two nodes are named {name}")
                names.add(name)
        linked: set[str] = set()
        for index, link in enumerate(self.links):
            at: Location = ("links", index, "between")
            if unknown := set(link.between) - names:
                raise ErrorAt(at, f"no host or switch is named {min(unknown)}")
            hosts = set(link.between) & set(self.hosts)
            if len(hosts) > 1 or len(set(link.between)) != 2:
                raise ErrorAt(at, "a link joins a host and a switch, or two switches")
            if hosts & linked:
                raise ErrorAt(at, f"{min(hosts)} already has a link")
            linked |= hosts
            if link.queue and not (link.rate or self.link.rate):
                raise ErrorAt(("links", index, "queue"), _QUEUE_NEEDS_RATE)
        if self.link.queue and not any(each.rate for each in (self.link, *self.links)):
            raise ErrorAt(("link", "queue"), _QUEUE_NEEDS_RATE)
        check_wiring(self.hosts, self.bridges, self.switches, self.all_links())
        for name, job in self.jobs.items():
            at = ("jobs", name, "hosts")
            if unknown := set(job.hosts) - set(self.hosts):
                raise ErrorAt(at, f"no host is named {min(unknown)}")
            if not 1 <= len(job.hosts) <= self.most_ranks:
                raise ErrorAt(at, f"a job has 1 to {self.most_ranks} ranks")
        return self


def star(hosts: int, **link: object) -> Topology:
    """Such as star(8, rate="200mbit"). The keywords are LinkSettings. Raises ValueError."""
    return Topology.model_validate({"hosts": hosts, "link": link})


def leaf_spine(spines: int, leaves: int, hosts: int, **link: object) -> Topology:
    """Leaves l1... with that many hosts each, and a link to each of the spines s1... As star."""
    if (
        min(spines, leaves, hosts) < 1
        or spines + leaves > MAX_SWITCHES
        or leaves * hosts > MAX_HOSTS
    ):
        raise ValueError(f"a testbed has up to {MAX_SWITCHES} switches and {MAX_HOSTS} hosts")
    lower, upper = (
        [f"{c}{n + 1}" for n in range(count)] for c, count in (("l", leaves), ("s", spines))
    )
    pairs = [(f"h{number + 1}", lower[number // hosts]) for number in range(leaves * hosts)]
    pairs += [(leaf, spine) for leaf in lower for spine in upper]
    links = [{"between": pair} for pair in pairs]
    return Topology.model_validate(
        {"hosts": leaves * hosts, "switches": lower + upper, "link": link, "links": links}
    )


def load_topology(text: str) -> Topology:
    """From `star`, `star:N`, `leaf-spine:SxLxH` or a YAML file's path. Raises TestbedError."""
    shape, colon, size = text.strip().lower().partition(":")
    if shape == "star":
        try:
            return star(int(size) if colon else _STAR_HOSTS)
        except ValueError:
            raise TestbedError(f"{text}: write star:N, with 1 to {MAX_HOSTS} hosts") from None
    if shape == "leaf-spine":
        try:
            spines, leaves, hosts = map(int, size.split("x")) if colon else (2, 2, 2)
            return leaf_spine(spines, leaves, hosts)
        except ValueError:
            raise TestbedError(
                f"{text}: write leaf-spine:SxLxH, for S spines and L leaves of H hosts, with up "
                f"to {MAX_SWITCHES} switches and {MAX_HOSTS} hosts"
            ) from None
    if not os.path.exists(text):
        raise TestbedError(
            f"{text}: no such file. A topology is a YAML file, star:N or leaf-spine:SxLxH"
        )
    try:
        return yaml_files.load(Path(text), Topology)
    except yaml_files.FileError as error:
        raise TestbedError(str(error)) from None
