"""The failure detector: who is gone, who is behind, and when this rank may leave."""

import sys
from dataclasses import dataclass
from typing import NamedTuple

from netsum.engines.racks import in_group
from netsum.engines.scapy.transport import Transport
from netsum.engines.scapy.worker import Worker
from netsum_protocol.wire import State

MISSED_BEATS = 5
REPORTER_BEATS = 3
"""The next rank reports for the rack once the one before it has missed this many."""
NEVER = sys.maxsize


class Cause(NamedTuple):
    """Why a rank has stopped. Its ranks are the whole group's."""

    state: State = State.RUNNING
    blame: int = 0
    witness: int = 0
    note: int = 0
    """As in Health."""


@dataclass(kw_only=True)
class Peer:
    """A rank of this rack, or another rack."""

    base: int = 0
    next: int = 0
    missed: int = 0
    cause: Cause = Cause()  # noqa: RUF009
    stopped_at: int = 0
    late: int = 0
    """Of a rack: a bitmap of its silent ranks, or else of its slowest."""
    stalled: bool = False
    """Of a rack: whether those are silent."""
    ended: int = 0
    """Its ranks, as the group's, whose processes were said to end since it was heard."""
    dead: Cause | None = None
    """Of a rack: the ranks that it has found dead."""

    @property
    def running(self) -> bool:
        return self.cause.state == State.RUNNING

    @property
    def silent(self) -> bool:
        return self.missed >= MISSED_BEATS

    @property
    def gone(self) -> bool:
        """A silent peer may be paused. One that has just ended may have packets on their way."""
        return self.silent and bool(self.ended)

    @property
    def limit(self) -> int:
        """A peer that has stopped serves its results while it lives, and finishes no other."""
        return NEVER if self.running else 0 if self.gone else self.stopped_at


class Peers:
    """What the heartbeats have said of each peer, and why this rank has stopped, if it has."""

    def __init__(self, transport: Transport, worker: Worker) -> None:
        self._transport = transport
        self._worker = worker
        self.levels = [
            {member: Peer() for member in range(size) if member != me}
            for size, me in zip(transport.size, transport.me, strict=True)
        ]
        self.cause = Cause()
        self._reported = False

    @property
    def running(self) -> bool:
        return self.cause.state == State.RUNNING

    def stop(self, cause: Cause) -> None:
        """The first cause stands."""
        if self.running:
            self._reported, self.cause = self.reports_for_rack(), cause
            self._worker.drop_runs()

    def reports_for_rack(self) -> bool:
        """Whether it sends its rack's heartbeats.

        A stopped rank keeps the part it had, and tells of a failure it found.
        """
        found = (
            self.cause.state > State.LEAVING and self.cause.witness == self._transport.config.rank
        )
        # The first running rank reports, or if there is none, the first that is heard.
        mine = (not self.running, self._transport.me[0])
        heard = ((not p.running, m) for m, p in self.levels[0].items() if p.missed < REPORTER_BEATS)
        return self._reported or found or all(mine < theirs for theirs in heard)

    def rack(self) -> Peer:
        """Its rack as a peer, which needs what its running ranks do, and ends with the first."""
        transport, worker, cause = self._transport, self._worker, self.cause
        if cause.state == State.LEAVING:
            cause = cause._replace(blame=1 << transport.config.rank)
        me = Peer(base=worker.base, next=worker.next, cause=cause, stopped_at=worker.base)
        ranks = self.levels[0] | {transport.me[0]: me}
        first = min(ranks.values(), key=lambda peer: peer.limit)
        # A stopped rack's heartbeat names one cause. A death comes first: it ends every chunk.
        if (dead := self._dead_local_ranks()) and 0 < first.limit < NEVER:
            first = Peer(cause=dead)
        least = min(peer.next for peer in ranks.values())
        slowest = sum(1 << member for member, peer in ranks.items() if peer.next == least)
        silent = sum(1 << member for member, peer in ranks.items() if peer.running and peer.silent)
        return Peer(
            base=min((p.base for p in ranks.values() if p.running and not p.gone), default=NEVER),
            next=least,
            cause=first.cause,
            stopped_at=first.limit,
            late=silent or slowest,
            stalled=bool(silent),
            dead=dead,
        )

    def judge(self) -> None:
        """Stops this rank if a submitted chunk needs a peer that is gone."""
        if not self.running or self._worker.base == self._worker.end:
            return
        if dead := self._dead_local_ranks():
            self.stop(dead)
        for level, peers in enumerate(self.levels):
            for peer in peers.values():
                if level and peer.running and (peer.dead or peer.gone):
                    self.stop(peer.dead or self._lost(peer.ended))
                elif peer.limit < self._worker.end:
                    # A peer that failed knows the first cause, and it is passed on.
                    left = peer.cause.state == State.LEAVING
                    self.stop(peer.cause._replace(state=State.PEER_LOST) if left else peer.cause)

    def mark_ended(self, ranks: int) -> None:
        transport, (local_ranks, racks) = self._transport, self.levels
        for member, peer in local_ranks.items():
            peer.ended |= ranks & 1 << transport.local_ranks[member]
        for rack, peer in racks.items():
            peer.ended |= ranks & in_group(transport.racks, rack, -1)

    def silent(self) -> int:
        """The group's running ranks that are not heard."""
        transport, (local_ranks, racks) = self._transport, self.levels
        here = sum(
            1 << transport.local_ranks[m]
            for m, peer in local_ranks.items()
            if peer.running and peer.silent
        )
        return here + sum(
            in_group(transport.racks, rack, -1 if peer.silent else peer.late)
            for rack, peer in racks.items()
            if peer.running and (peer.silent or peer.stalled)
        )

    def behind(self, position: int) -> int:
        """The group's ranks that are not known to have sent this chunk."""
        transport, (local_ranks, racks) = self._transport, self.levels
        here = sum(
            1 << transport.local_ranks[m]
            for m, peer in local_ranks.items()
            if peer.next <= position
        )
        return here + sum(
            in_group(transport.racks, rack, peer.late or -1)
            for rack, peer in racks.items()
            if peer.next <= position
        )

    def settled(self) -> bool:
        """Whether no live peer can still need a result from this rank."""
        # A rack in which one rank has stopped may have others that run.
        return not any(
            (level or peer.running) and not peer.gone and peer.base < self._worker.base
            for level, peers in enumerate(self.levels)
            for peer in peers.values()
        )

    def _dead_local_ranks(self) -> Cause | None:
        local_ranks = self.levels[0].items()
        dead = sum(
            1 << self._transport.local_ranks[m]
            for m, peer in local_ranks
            if peer.running and peer.gone
        )
        return self._lost(dead) if dead else None

    def _lost(self, ranks: int) -> Cause:
        return Cause(State.PEER_LOST, ranks, self._transport.config.rank)
