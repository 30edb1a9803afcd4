"""A scenario: a network, and the jobs that come to it. Each field is a key of its file."""

import math
import os
from collections import Counter
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from netsum_pipelines import SHIPPED_WORDS
from netsum_protocol import wire, yaml_files
from netsum_protocol.units import match_name, parse_probability, parse_size, parse_time
from netsum_protocol.wire import FRAMING_BYTES, WORD_BYTES
from netsum_protocol.yaml_files import ErrorAt, FileModel, quantity
from netsum_sim import models
from netsum_sim.contenders import COMPARED, Contender, find
from netsum_sim.errors import ScenarioError
from netsum_sim.links import STAR, Cable, LinkSpec, OwnLink, host_name
from netsum_sim.pool.spec import PoolSpec, Time
from netsum_sim.teams import FalseHints, TeamName, TeamSpec
from netsum_sim.trace.placement import Placed
from netsum_sim.trace.spec import TraceSpec, forget, placed

FOLDER = Path(__file__).parent / "scenarios"
MAX_RANKS = 4096
MAX_SENDS = 10**7
"""Over all workers and iterations. A run lists them before it starts."""
_FROM_A_TRACE = {"jobs", "workers", "iterations", "arrival", "first_host"}


def _listed(value: Any) -> Any:
    return yaml_files.listed(value.replace("+", ",")) if isinstance(value, str) else value


_Size = Annotated[int, quantity(parse_size, "4", "100GB")]
_Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
_Model = Annotated[str, AfterValidator(lambda text: match_name(text, models.names()))]
_Workers = Annotated[int, Field(ge=1, le=wire.MAX_RANKS**2)]
_Iterations = Annotated[int, Field(ge=1, le=10_000)]


class Racks(FileModel):
    """The switches: leaves l1, l2... each linked to every spine s1, s2... One leaf is a star."""

    spines: int = Field(default=1, ge=1, le=wire.LANES)
    leaves: int = Field(default=1, ge=1, le=128)
    hosts: int | None = Field(default=None, ge=1, le=256)
    """On each leaf. By default, as few as hold the scenario's."""
    interleave: bool = False
    """Successive hosts are on successive leaves. Otherwise they fill one leaf after another."""
    spraying: bool = True
    """If false, a job keeps to one spine."""

    @property
    def spine_names(self) -> list[str]:
        return [f"s{number + 1}" for number in range(self.spines if self.leaves > 1 else 0)]


class Failure(FileModel):
    """The failure of a spine or, if a leaf is named too, of the link between them."""

    spine: str
    leaf: str | None = None
    at: Time
    until: Time | None = None

    @model_validator(mode="after")
    def _ends_later(self) -> "Failure":
        if self.until is not None and self.until <= self.at:
            raise ErrorAt(("until",), "it is later than `at`")
        return self


class Layer(FileModel):
    """One layer of a job's model."""

    size: _Size
    """The bytes of its gradient."""
    forward: Time = 0.0
    backward: Time = 0.0
    partitions: int = Field(default=1, ge=1, le=1000)
    """The equal parts in which its gradient is sent."""


class Kind(FileModel):
    """A kind of job: either layers, or a model and its compute time."""

    layers: tuple[Layer, ...] = ()
    """From the input on."""
    order: tuple[int, ...] = ()
    """The layer of each partition, as sent after the backward pass. Layers count from 1."""
    model: _Model | None = None
    """A name in architectures/, in float32. Its layers share compute by their operations."""
    compute: Time | None = None
    """One iteration's: a third of it is the forward pass."""
    bucket: _Size = 25 << 20
    """The bytes of a model's gradient that are sent together."""
    shrink: float = Field(default=1.0, ge=1, le=1e6)
    """Divides the size of each of those buckets, to suit links that are as many times slower."""
    workers: _Workers | None = None
    """This and iterations replace the scenario's."""
    iterations: _Iterations | None = None
    arrival: Time = 0.0
    """When its jobs come."""
    straggler: Time = 0.0
    """How late the last rank is, in each iteration."""
    first_host: int | None = Field(default=None, ge=1, le=MAX_RANKS)
    """All its jobs run on the hosts from this one on. By default workers take hosts in turn."""
    team: TeamName | None = None
    """The team of its jobs. By default they are the operator's own."""
    false_hints: FalseHints | None = None
    """Its jobs give these hints from start to end, in place of their true ones."""

    @model_validator(mode="after")
    def _is_whole(self) -> "Kind":
        if bool(self.layers) == bool(self.model):
            raise ValueError("give either layers or a model")
        if self.model and self.model not in models.names():
            raise ErrorAt(("model",), f"choose from {', '.join(models.names())}")
        if bool(self.model) == (self.compute is None):
            raise ErrorAt(("compute",), "a model needs it, and layers have their own times")
        if self.layers and self.shrink != 1:
            raise ErrorAt(("shrink",), "it is for a model, and layers have their own sizes")
        parts = {number: layer.partitions for number, layer in enumerate(self.layers, 1)}
        if self.order and dict(Counter(self.order)) != parts:
            raise ErrorAt(("order",), "name each layer once for each of its partitions")
        return self

    @property
    def sends(self) -> int:
        """By one worker, in one iteration."""
        if self.model:
            return len(models.buckets(self.model, self.bucket))
        return sum(layer.partitions for layer in self.layers)


class Scenario(FileModel):
    """A whole scenario's file."""

    kinds: dict[str, Kind] = Field(min_length=1)
    mix: _Names = ()
    """The kinds that jobs take in turn. Empty means all of them."""
    trace: TraceSpec | None = None
    """Gives the jobs their arrivals, workers and iterations, and places them on `hosts`."""
    jobs: int = Field(default=1, ge=1, le=256)
    workers: _Workers = 4
    iterations: _Iterations = 1
    spread: Time = 0.0
    """A job comes up to this long after its kind's arrival."""
    jitter: Time = 0.0
    """A worker starts each iteration up to this late."""
    openings: bool = True
    """Workers run the library's queue of calls, which opens each with an exchange and sends its
    scales. Otherwise they send bare words. netsum, a policy given by name, and every contender on
    a pool always run it."""
    hints: bool = True
    """Jobs give the policy their remaining time, layers and communication ratio."""
    teams: dict[str, TeamSpec] = Field(default_factory=dict)
    """What the operator has set for the kinds' teams."""
    tick: Annotated[float, quantity(parse_time, "1us", "500ms")] | None = None
    """How often ranks report and the policy is asked. ticks.py has the default."""
    interval: Annotated[float, quantity(parse_time, "1us", "3600s")] | None = None
    """The time between readings of slots and links. By default, a hundredth of the least that the
    run could take."""
    known_path: bool = True
    """The fabric's file gives `path`. If not, the policy goes by what the ranks report of it."""
    lag: Annotated[float, quantity(parse_time, "0", "1s")] = 0.0
    """A host takes the packets that have come up to this long after the first of them."""
    grain: Annotated[float, quantity(parse_time, "100ns", "1s")] = 1e-3
    """The granularity of the engine's timers: how late a host may be in serving a packet."""

    link: LinkSpec = LinkSpec()
    links: tuple[OwnLink, ...] = ()
    hosts: int | None = Field(default=None, ge=1, le=MAX_RANKS)
    """Workers take these in turn. By default each has its own."""
    racks: Racks = Racks()
    failures: tuple[Failure, ...] = ()
    pool: PoolSpec | None = None
    """Puts the hosts on an ordinary bridge, and a switch on each host."""
    words: int = 64
    """Words in a packet, which choose the build."""
    memory: Annotated[int, quantity(parse_size, "0", "1GB")] = 1_000_000
    """The bytes of words that a switch's slots hold."""
    ring: int = Field(default=1024, ge=32, le=1 << 16)
    scale: float = Field(default=1.0, ge=1 / 1024, le=1)
    """Multiplies rates and sizes. Times stay, so a run is cheaper and takes as long."""

    resample: Annotated[float, quantity(parse_probability, "1%", "50%")] | None = None
    """Asks for a sampled run. A sample serves for this share of the run's time, while the running
    jobs differ from its own by at most this share of the workers."""

    policies: _Names = COMPARED
    """What is compared by default."""
    contenders: dict[str, Contender] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _fits_its_trace(self) -> "Scenario":
        if not self.trace:
            return self
        if not self.hosts:
            raise ErrorAt(("trace",), "it needs `hosts`, the size of the cluster")
        for at, part in [((), self), *((("kinds", name), k) for name, k in self.kinds.items())]:
            given = part.model_dump(include=_FROM_A_TRACE, exclude_defaults=True)
            if given:
                raise ErrorAt((*at, min(given)), "the trace decides this")
        try:
            placed(self.trace, self.hosts)
        except ValueError as error:
            raise ErrorAt(("trace",), str(error)) from None
        return self

    @model_validator(mode="after")
    def _is_consistent(self) -> "Scenario":
        if unknown := [name for name in self.mix if name not in self.kinds]:
            known = ", ".join(self.kinds)
            raise ErrorAt(("mix",), f"no kind is named {unknown[0]!r}; choose from {known}")
        if unknown := sorted(self.teams.keys() - {kind.team for kind in self.kinds.values()}):
            raise ErrorAt(("teams", unknown[0]), "no kind has this `team`")
        if self.words not in SHIPPED_WORDS:
            raise ErrorAt(("words",), f"choose from {', '.join(map(str, SHIPPED_WORDS))}")
        if self.ring & (self.ring - 1):
            raise ErrorAt(("ring",), "it is a power of two")
        if sum(self.world_sizes) > MAX_RANKS:
            raise ErrorAt(("jobs",), f"they have over {MAX_RANKS:,} workers in all")
        kinds = [self.kinds[name] for name in self.job_kinds]
        sends = [
            k.sends * (k.workers or self.workers) * (k.iterations or self.iterations) for k in kinds
        ]
        if sum(sends) > MAX_SENDS and not self.resample:
            raise ErrorAt(("jobs",), f"they send {sum(sends):,} tensors, over {MAX_SENDS:,}")
        if min(cable.rate for cable in self.cables) < 1e3:
            raise ErrorAt(("scale",), "it takes the links below 1 kbit/s")
        return self

    @model_validator(mode="after")
    def _has_its_hosts(self) -> "Scenario":
        for name, kind in self.kinds.items():
            last = (kind.first_host or 0) + (kind.workers or self.workers) - 1
            if kind.first_host and name in self.job_kinds and last > self.worker_hosts:
                cause = f"its workers need hosts up to {last}, and there are {self.worker_hosts}"
                raise ErrorAt(("kinds", name, "first_host"), cause)
        return self

    @model_validator(mode="after")
    def _fits_its_racks(self) -> "Scenario":
        racks = self.racks
        if racks.hosts and (room := racks.leaves * racks.hosts) < self.worker_hosts:
            cause = f"they hold {room:,} hosts, and the workers need {self.worker_hosts:,}"
            raise ErrorAt(("racks",), f"{cause}; `hosts: {room}` lets workers share them")
        for number, failure in enumerate(self.failures):
            if racks.leaves == 1:
                raise ErrorAt(("failures",), "they need `racks` with several leaves")
            if failure.spine not in racks.spine_names:
                raise ErrorAt(("failures", number, "spine"), f"choose from s1 to s{racks.spines}")
            if failure.leaf not in (None, *self.used_leaves):
                cause = f"choose from l1 to {self.used_leaves[-1]}, which have workers"
                raise ErrorAt(("failures", number, "leaf"), cause)
        return self

    @model_validator(mode="after")
    def _fits_its_pool(self) -> "Scenario":
        if self.pool:
            if self.racks.leaves > 1:
                raise ErrorAt(("racks",), "a pool's hosts are all on one bridge")
            if min(self.world_sizes) < 2:
                raise ErrorAt(("workers",), "a job on a pool has at least 2")
            self.pool.check(self.worker_hosts)
        return self

    @model_validator(mode="after")
    def _can_be_sampled(self) -> "Scenario":
        if self.resample and (self.pool or self.racks.leaves > 1):
            other = "a pool" if self.pool else "racks"
            raise ErrorAt(("resample",), f"a sampled run models one switch, not {other}")
        return self

    @model_validator(mode="after")
    def _has_its_links(self) -> "Scenario":
        if not self.links:
            return self
        if self.pool:
            raise ErrorAt(("links",), "a pool's links differ only in rate: use `pool.rates`")
        real = [self.ends_of(host) for host in range(self.worker_hosts)]
        hosts = f"from [{', '.join(real[0])}] to [{', '.join(real[-1])}]"
        real += product(self.used_leaves, self.racks.spine_names)
        known, seen = set(map(frozenset, real)), set()
        for number, link in enumerate(self.links):
            at, ends = ("links", number, "between"), frozenset(link.between)
            if ends not in known:
                cause = f"no link joins {' and '.join(link.between)}; the workers' are {hosts}"
                raise ErrorAt(at, cause)
            if ends in seen:
                raise ErrorAt(at, "this link is given twice")
            seen.add(ends)
        return self

    def ends_of(self, host: int) -> tuple[str, str]:
        """Of a host's link, as `links` names them."""
        return host_name(host), self.leaf_of(host) if self.racks.leaves > 1 else STAR

    def cable(self, *ends: str) -> Cable:
        """The link between two nodes, or with none named, the usual one."""
        own = (link.over(self.link) for link in self.links if {*link.between} == {*ends})
        return self._scaled(next(own, self.link))

    def cable_of(self, host: int) -> Cable:
        return self.cable(*self.ends_of(host)) if self.links else self.cable()

    @property
    def cables(self) -> list[Cable]:
        """The usual link, and those that differ."""
        return [self.cable(), *(self._scaled(link.over(self.link)) for link in self.links)]

    def _scaled(self, link: LinkSpec) -> Cable:
        rate, frame = link.rate * self.scale, self.frame_bytes
        queue = max(round(link.queue * self.scale), 2 * frame)
        return Cable(rate, link.delay, queue, link.loss, 8 * frame / rate)

    def has_openings(self, contender: Contender) -> bool:
        """Whether a contender's collectives begin with an opening."""
        chosen = self.openings if contender.openings is None else contender.openings
        return chosen or self.pool is not None

    def leaf_of(self, host: int) -> str:
        """Of a worker's host."""
        racks = self.racks
        each = racks.hosts or math.ceil(self.worker_hosts / racks.leaves)
        return f"l{(host % racks.leaves if racks.interleave else host // each) + 1}"

    @property
    def used_leaves(self) -> list[str]:
        return list(dict.fromkeys(map(self.leaf_of, range(self.worker_hosts))))

    @property
    def placed(self) -> tuple[Placed, ...]:
        """The jobs of its trace, if it has one."""
        return placed(self.trace, self.hosts) if self.trace else ()

    @property
    def job_kinds(self) -> list[str]:
        mix = self.mix or tuple(self.kinds)
        return [mix[job % len(mix)] for job in range(len(self.placed) or self.jobs)]

    @property
    def world_sizes(self) -> list[int]:
        if self.trace:
            return [len(job.hosts) for job in self.placed]
        return [self.kinds[name].workers or self.workers for name in self.job_kinds]

    @property
    def worker_hosts(self) -> int:
        if self.trace:
            return 1 + max(max(job.hosts) for job in self.placed)
        return min(self.hosts or MAX_RANKS, sum(self.world_sizes))

    @property
    def rate(self) -> float:
        return self.link.rate * self.scale

    @property
    def queue(self) -> int:
        return self.cable().queue

    @property
    def slots(self) -> int:
        return int(self.memory * self.scale) // (WORD_BYTES * self.words)

    @property
    def ample_slots(self) -> int:
        """One for each chunk that every job may have open."""
        return max(self.slots, len(self.job_kinds) * self.scaled_ring)

    @property
    def scaled_ring(self) -> int:
        return max(32, 1 << (max(1, round(self.ring * self.scale)) - 1).bit_length())

    @property
    def frame_bytes(self) -> int:
        return FRAMING_BYTES + wire.packet_bytes(self.words)

    @property
    def frame_time(self) -> float:
        return 8 * self.frame_bytes / self.rate

    @property
    def round_trip(self) -> float:
        """Seconds to the top switch and back over the longest links, with empty queues."""
        hops = 2 if self.racks.leaves == 1 else 4
        return hops * max(cable.latency for cable in self.cables) + self.lag

    @property
    def path_chunks(self) -> float:
        """The chunks that the fastest link carries in that time: a window that fills it."""
        return self.round_trip / min(cable.frame_time for cable in self.cables)


def built_in() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def load(name: str | Path) -> Scenario:
    """A built-in scenario by name, or a file. Raises ScenarioError.

    A policy's file is looked for beside the scenario, and then in the working directory.
    """
    if not os.path.exists(name):
        name = match_name(str(name), built_in())
    path = FOLDER / f"{name}.yaml" if name in built_in() else Path(name)
    if not os.path.exists(path):
        raise ScenarioError(f"{str(name)!r} is no file, nor one of {', '.join(built_in())}")
    forget()
    try:
        found = yaml_files.load(path, Scenario)
    except yaml_files.FileError as error:
        raise ScenarioError(str(error)) from None
    own = found.contenders
    named = {name: find(name, own) for name in found.policies if ":" in name} | own
    located = {name: contender.located(path.parent) for name, contender in named.items()}
    return found.model_copy(update={"contenders": located})


def changed(scenario: Scenario, values: Mapping[str, object]) -> Scenario:
    """A copy with other values, as text or numbers. Raises ScenarioError."""
    try:
        return yaml_files.changed(scenario, values)
    except ValueError as error:
        raise ScenarioError(str(error)) from None
