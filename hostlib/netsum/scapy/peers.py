"""Heartbeats: who is alive, how far each rank has come, and who has left or failed.

Silence is measured in this rank's own heartbeats, as they come back from the switch. So no peer is
blamed for time in which the switch was down or this process was stopped.
"""

from dataclasses import dataclass

from netsum.scapy.layers import Netsum
from netsum.scapy.link import Link
from netsum.scapy.worker import Worker
from netsum_protocol.wire import TARGET_ALL, Flag, Kind, State

BEAT = 0.2
FAREWELL_BEAT = 0.01
MISSED_BEATS = 15


@dataclass
class Peer:
    base: int = 0
    next: int = 0
    state: State = State.RUNNING
    blame: int = 0
    missed: int = 0

    @property
    def silent(self) -> bool:
        return self.missed >= MISSED_BEATS


class Peers:
    def __init__(self, link: Link, worker: Worker, now: float) -> None:
        self._link = link
        self._worker = worker
        self._peers = {r: Peer() for r in range(link.config.ranks) if r != link.config.rank}
        self._beat_at = self.echo_at = now
        self.state, self.blame, self.witness = State.RUNNING, 0, 0

    def stop(self, state: State, blame: int, witness: int) -> None:
        """The first cause stands. The next heartbeat is due at once."""
        if self.state == State.RUNNING:
            self.state, self.blame, self.witness = state, blame, witness
            self._worker.drop_runs()
        self._beat_at = 0.0

    def beat(self, now: float) -> None:
        if now < self._beat_at:
            return
        hurry = self.state == State.LEAVING and not self.settled()
        self._link.send(
            Kind.HEARTBEAT,
            TARGET_ALL,
            self._worker.base,
            aux=self._link.seq(self._worker.next),
            op=self.state,
            bitmap=self.blame,
            flags=Flag.URGENT.value if hurry else 0,
        )
        self._beat_at = now + (FAREWELL_BEAT if hurry else BEAT)

    def on_heartbeat(self, packet: Netsum, position: int, now: float) -> None:
        if packet.check != packet.expected_check() or packet.op > max(State):
            self._link.counters.corrupt += 1
        elif peer := self._peers.get(packet.source):
            peer.base = max(peer.base, position)
            peer.next = max(peer.next, self._link.position(packet.aux, self._worker.base))
            peer.missed = 0
            if packet.op != State.RUNNING:
                peer.state, peer.blame = State(packet.op), packet.bitmap
            if int(packet.flags) & Flag.URGENT:
                self._beat_at = now
        elif now - self.echo_at >= BEAT * 3 / 4:
            self.echo_at = now
            for peer in self._peers.values():
                peer.missed += 1

    def judge(self) -> None:
        """Stops this rank if a submitted chunk needs a peer that is gone."""
        if self.state != State.RUNNING or self._worker.base == self._worker.end:
            return
        peers = self._peers.items()
        if dead := sum(1 << rank for rank, p in peers if p.state == State.RUNNING and p.silent):
            self.stop(State.PEER_LOST, dead, self._link.config.rank)
        for rank, peer in peers:
            if peer.state != State.RUNNING and (peer.silent or peer.base < self._worker.end):
                if peer.state == State.LEAVING:
                    self.stop(State.PEER_LOST, 1 << rank, rank)
                else:
                    # A peer that failed knows the first cause, and it is passed on.
                    self.stop(peer.state, peer.blame, rank)

    def behind(self, position: int) -> int:
        """The peers not known to have sent this chunk."""
        return sum(1 << rank for rank, peer in self._peers.items() if peer.next <= position)

    def settled(self) -> bool:
        """Whether no live peer can still need a result from this rank."""
        return not any(
            peer.state == State.RUNNING and not peer.silent and peer.base < self._worker.base
            for peer in self._peers.values()
        )
