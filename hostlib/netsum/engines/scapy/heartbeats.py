"""Heartbeats, by which a rank says that it is alive and how far it has come.

Silence is measured in this rank's own heartbeats, as they come back from a switch. So no peer is
blamed for time in which the path was down or this process was stopped. Level 1 works alike, with
one rank reporting for each rack.
"""

from typing import Any

from netsum.engines.racks import in_group, in_rack
from netsum.engines.scapy.peers import Cause, Peer, Peers
from netsum.engines.scapy.transport import Transport
from netsum.engines.scapy.worker import Worker
from netsum.scapy.layers import Netsum
from netsum_protocol.wire import LANES, TARGET_ALL, Flag, Kind, State

BEAT = 0.2
LEAVING_BEAT = 0.01
LANE_STRIDE = 37
FAR = 1 << 30
"""A seq this far away stands for no position at all."""
SLOWEST, DEAD, SILENT = range(3)
"""In a running rack's heartbeat, rack_aux says what the ranks in the bitmap are."""


class Heartbeats:
    """The sender of this rank's heartbeats, and the reader of everyone's."""

    def __init__(self, transport: Transport, worker: Worker, peers: Peers, now: float) -> None:
        self._transport, self._worker, self._peers = transport, worker, peers
        self._beat_at, self._beats = now, 0
        self._said = State.RUNNING
        self._echo_at = [now] * (transport.top + 1)

    def send_soon(self) -> None:
        self._beat_at = 0.0

    def switch_silence(self, now: float) -> float:
        """Seconds since this rank's own heartbeats last came back, at the level that is worse."""
        return now - min(self._echo_at)

    def beat(self, now: float) -> None:
        transport, peers = self._transport, self._peers
        if now < self._beat_at and peers.cause.state == self._said:
            return
        unfinished = self._worker.base < self._worker.end
        if transport.corruption.is_beyond_repair(now, self.switch_silence(now), unfinished):
            peers.stop(Cause(State.CORRUPT, witness=transport.config.rank))
        cause = peers.cause
        waiting = cause.state == State.LEAVING and not peers.settled()
        self._beat_at, self._said = now + (LEAVING_BEAT if waiting else BEAT), cause.state
        flags = Flag.URGENT.value if waiting else 0
        fields: dict[str, Any] = self._blame(cause) | {"aux": transport.seq(self._worker.next)}
        transport.send(Kind.HEARTBEAT, TARGET_ALL, self._worker.base, flags=flags, **fields)
        if transport.top and peers.reports_for_rack():
            self._beat_for_rack(flags)

    def _beat_for_rack(self, flags: int) -> None:
        transport, rack, base = self._transport, self._peers.rack(), self._worker.base
        fields: dict[str, Any]
        if rack.running:
            dead = in_rack(transport.racks, rack.dead.blame)[1] if rack.dead else 0
            what = DEAD if dead else SILENT if rack.stalled else SLOWEST
            fields = {
                "aux": transport.seq(rack.next),
                "bitmap": dead or rack.late,
                "rack_aux": what,
            }
        else:
            fields = self._blame(rack.cause) | {"flags": flags}
            fields["aux"] = transport.seq(rack.limit or base - FAR)
        # Successive ones take different lanes, or one dead spine could pass for a dead rack.
        # So the seq is set back to a lane, and seq_offset says by how much.
        self._beats += 1
        position = min(rack.base, base + FAR)
        back = (transport.seq(position) - LANE_STRIDE * self._beats) % LANES
        transport.send(
            Kind.HEARTBEAT, TARGET_ALL, position - back, level=1, seq_offset=back, **fields
        )

    def _blame(self, cause: Cause) -> dict[str, Any]:
        if cause.state == State.RUNNING:
            return {}
        rack, bitmap = in_rack(self._transport.racks, cause.blame) if cause.blame else (0, 0)
        bitmap = cause.note or bitmap
        return {"op": cause.state, "bitmap": bitmap, "rack_aux": rack, "global_rank": cause.witness}

    def on_heartbeat(self, packet: Netsum, now: float) -> None:
        level = packet.level
        if not self._transport.read_signal(packet):
            return
        if packet.op == State.ENDED:
            rack = packet.source if level else self._transport.me[1]
            self._peers.mark_ended(in_group(self._transport.racks, rack, packet.bitmap))
        elif peer := self._peers.levels[level].get(packet.source):
            peer.base = max(peer.base, self._position(packet.seq + packet.seq_offset))
            peer.next = max(peer.next, self._position(packet.aux))
            peer.missed, peer.ended, was_running = 0, 0, peer.running
            (self._hear_rack if level else self._hear_rank)(peer, packet)
            # Only a running rank answers, or leaving ones would set each other off.
            wanted = int(packet.flags) & Flag.URGENT and self._peers.running
            if wanted or (self._transport.top and was_running and not peer.running):
                self._beat_at = min(self._beat_at, now + LEAVING_BEAT)
        elif now - self._echo_at[level] >= BEAT * 3 / 4:
            self._echo_at[level] = now
            for peer in self._peers.levels[level].values():
                peer.missed += 1

    def _hear_rank(self, peer: Peer, packet: Netsum) -> None:
        if packet.op != State.RUNNING:
            rank = self._transport.local_ranks[packet.source]
            blame = 1 << rank if packet.op == State.LEAVING else self._blamed(packet)
            peer.cause, peer.stopped_at = (
                self._cause(packet, blame),
                peer.base,
            )

    def _hear_rack(self, peer: Peer, packet: Netsum) -> None:
        if packet.op == State.RUNNING:
            ranks = in_group(self._transport.racks, packet.source, packet.bitmap)
            peer.late, peer.stalled = packet.bitmap, packet.rack_aux == SILENT
            dead = packet.rack_aux == DEAD
            peer.dead = Cause(State.PEER_LOST, ranks, packet.global_rank) if dead else None
        elif peer.running or self._position(packet.aux) < peer.stopped_at:
            peer.cause = self._cause(packet, self._blamed(packet))
            peer.stopped_at = self._position(packet.aux)

    def _cause(self, packet: Netsum, blame: int) -> Cause:
        note = packet.bitmap if packet.op == State.INTERRUPTED else 0
        return Cause(State(packet.op), blame, packet.global_rank, note)

    def _blamed(self, packet: Netsum) -> int:
        return in_group(self._transport.racks, packet.rack_aux, packet.bitmap)

    def _position(self, seq: int) -> int:
        return max(0, self._transport.position(seq, self._worker.base))
