"""The interface of an engine: one rank's worker and reducer, on one UDP socket."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from netsum.engines.pools import Pool, SwitchCounters
from netsum_protocol.wire import State


@dataclass(frozen=True, kw_only=True)
class Config:
    """An engine's configuration: the fields of ns_config, with times in seconds."""

    words: int
    ranks: int
    rank: int
    group: int
    epoch: int
    first_seq: int
    ring: int
    window: int
    key: int = field(default=0, repr=False)
    fixed_window: bool = False
    servers: int = 0
    reminder: float = 0.0
    racks: tuple[int, ...] = ()
    """Each rank's. Empty within one rack."""


@dataclass(kw_only=True)
class Counters:
    """One rank's totals since it joined."""

    chunks: int = 0
    switch_chunks: int = 0
    """Chunks that a switch summed whole."""
    reducer_chunks: int = 0
    """Chunks that some rank's reducer finished."""
    retransmits: int = 0
    probes: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    corrupt: int = 0
    """Packets that failed their check."""
    foreign: int = 0
    """Packets that were malformed, or for another group."""
    evicted_by: dict[int, int] = field(default_factory=dict)
    """Partial sums that reached this rank's reducer after losing their slot, by winning group."""
    reminders: int = 0
    """Flushes that this rank's reducer sent for a split chunk, under a policy with no tracker."""
    contributions: int = 0
    """Due in sums with a loss bound: one from each rank for each chunk."""
    left_out: dict[int, int] = field(default_factory=dict)
    """Those that the results lack, by rank. Every rank has the same counts."""
    partials: int = 0
    """Partial sums that reached this rank's reducer, whether or not it needed them."""


@dataclass(frozen=True, kw_only=True)
class Health:
    """Why calls fail or wait. Sets of ranks are bitmaps of the whole group."""

    state: State
    blame: int
    """After a failure: the ranks that caused it."""
    witness: int
    """The rank that noticed."""
    behind: int
    """The ranks that are silent, or else not known to have sent the oldest open chunk."""
    corrupt: int
    """Failed checks, if there are enough to explain why no result comes, and otherwise 0."""
    switch_silence: float
    """Seconds since this rank's own heartbeat last came back, from any switch."""
    bad_sums: int = 0
    """Sums out of a slot that failed their check. The controller looks for a failing slot."""
    bad_seqs: tuple[int, ...] = ()
    """The latest of them, oldest first."""
    note: int = 0
    """What the witness gave to Engine.interrupt, if that is how it stopped."""
    path: int = 0
    """The chunks in flight that keep this rank's link busy, or 0 until that is measured."""
    stalled: float = 0.0
    """The seconds for which chunks have been open with no result."""


class Engine(Protocol):
    """One rank's side of the protocol. Any thread may call it.

    It sends heartbeats and serves its peers between calls too. It stops by itself when a peer that
    it needs is gone, or when corruption is beyond repair.
    """

    words: int
    """In a chunk."""

    def attach(self, queue: Any) -> None:
        """From now on it advances this ns_queue and sends its runs, or fails it once stopped."""

    def start(self) -> None:
        """Takes up the calls that have been posted or released, and goes on in the background."""

    def finish(self, call: Any, seconds: float) -> int:
        """The same, but it returns an ns_call's state once the call has ended, or sooner."""

    def set_window(self, window: int) -> None: ...

    def set_pool(self, pool: Pool) -> None:
        """Replaces the pool that it was made with. The ranks agree when its shares apply."""

    def switches(self) -> list[SwitchCounters]:
        """Of its latest pool. An engine with none, on a connected socket, has none."""

    def set_reminder(self, seconds: float) -> None:
        """How often the reducer flushes the slot of a chunk that it waits for. 0 is never."""

    def mark_ended(self, ranks: int) -> None:
        """These ranks' processes are said to have ended. Each is dead once it is silent too."""

    def stop(self, state: State, blame: int = 0) -> None:
        """Leaves or fails: lets go of every run and tells the peers. The first cause stands."""

    def interrupt(self, note: int) -> None:
        """Stops as interrupted. The peers get these 32 bits in place of the ranks to blame."""

    def settle(self, seconds: float) -> bool:
        """Waits at most this long, and says whether no live peer can still need a result."""

    def inspect(self) -> tuple[Counters, Health]: ...

    def close(self) -> None:
        """Sends its last heartbeats and stops serving. The caller closes the socket."""
