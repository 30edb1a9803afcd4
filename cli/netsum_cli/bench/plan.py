"""What the launcher asks of the workers, and what they answer. Both travel as JSON."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple

ELEMENT_BYTES = 4
COLLECTIVES = ("all_reduce", "max", "reduce", "reduce_scatter", "all_gather", "broadcast")
TORCH_COLLECTIVES = ("gather", "scatter", "all_to_all")
"""Only PyTorch has these. Between hosts, netsum hands them to Gloo."""
SHARDED = ("reduce_scatter", "all_gather", *TORCH_COLLECTIVES)
"""These divide the whole tensor into a part for each rank, and do not work in place."""
STARTUP = "init_process_group"
"""Stands for a row's collective."""


class Pool(NamedTuple):
    """One of the fabrics on which netsum takes turns."""

    controller: str | None = None
    """In place of NETSUM_CONTROLLER."""
    spares: int | None = None
    slow_spare: float | None = None
    """The link rate of one more spare."""

    def __str__(self) -> str:
        slow = f"+1@{self.slow_spare / 1e6:g}mbit" if self.slow_spare else ""
        return "" if self.spares is None else f"spares={self.spares}{slow}"


@dataclass(frozen=True)
class Plan:
    """What a benchmark is to measure."""

    sizes: list[int]
    engines: list[str]
    precisions: list[str]
    zeros: list[float]
    """Shares of the blocks that are zero on every rank."""
    against: list[str]
    runs: int
    link: float | None
    """Bits a second, or None on loopback."""
    collectives: list[tuple[str, int]] = field(default_factory=lambda: [("all_reduce", 1)])
    """Each with the number of calls that share the tensor's bytes."""
    apis: list[str] = field(default_factory=lambda: ["join"])
    shared_memory: bool = False
    torchrun: bool = False
    single_copy: bool = True
    """Whether Open MPI may read another rank's memory through the kernel."""
    deepspeed: str | None = None
    """The file of its extension."""
    folder: str = ""
    """Scratch space that every rank can reach. Rank 0 leaves ROWS there."""
    warm_up: int = 0
    """netsum's calls at full size before any is timed."""
    pools: list[Pool] = field(default_factory=lambda: [Pool()])
    namespaces: dict[str, str] = field(default_factory=dict)
    """By address, the file of each ordinary host's network. The workers' hosts come first."""
    ranks_per_host: int = 1
    interfaces: list[str] | None = None
    """Each rank's link to the bridge, for the peers, unless that is loopback."""
    switch_pid: int | None = None
    """The process that holds the switch, if its CPU time can be read."""

    def hosts(self, world_size: int) -> int | None:
        """As in Row."""
        return world_size // self.ranks_per_host if self.namespaces else None

    @classmethod
    def from_json(cls, text: str) -> "Plan":
        fields = json.loads(text)
        return cls(**fields | {"pools": [Pool(*pool) for pool in fields["pools"]]})


ROWS = "rows.json"


@dataclass(frozen=True, kw_only=True)
class Costs:
    """What one collective on the whole tensor used. None is a figure that cannot be had."""

    sent: float | None = None
    received: float | None = None
    """The busiest rank's bytes: the frames on its link to a bridge, or netsum's UDP payload."""
    cpu_seconds: float | None = None
    """Of all a rank's threads. This and the four counts are means over the ranks."""
    switch_cpu_seconds: float | None = None
    """Of all the switches, with their controller."""
    chunks: float | None = None
    reducer_chunks: float | None = None
    retransmits: float | None = None
    gloo_calls: float | None = None
    """Those that netsum's backend for PyTorch handed to Gloo."""


@dataclass(frozen=True, kw_only=True)
class Row(Costs):
    """One backend's times for one collective on one size of tensor."""

    backend: str
    setting: str
    workers: int
    bytes: int
    """Of the whole tensor as float32."""
    seconds: float
    """The median of the runs."""
    runs: list[float]
    """For each run, the time of one collective, from the first rank's start to the last's end."""
    precision: str
    """netsum's, or a peer's dtype."""
    zeros: float
    path: str
    """What netsum's statistics report, or a peer's transport."""
    link: float | None
    collective: str = "all_reduce"
    calls: int = 1
    api: str | None = None
    """How netsum was called: join or torch."""
    hosts: int | None = None
    """The workers', on a bridge of ordinary hosts."""
    spares: int | None = None
    slow_spare: float | None = None
    """As in Pool."""

    @property
    def work(self) -> tuple[object, ...]:
        """Equal for rows that can be compared."""
        return self.workers, self.bytes, self.zeros, self.collective, self.calls
