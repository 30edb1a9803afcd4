"""Finds the pool's silent switches, and has every rank avoid them while that lasts."""

from netsum.engines.scapy.paths import Paths
from netsum.engines.scapy.transport import Transport
from netsum.engines.scapy.worker import Worker
from netsum.scapy.layers import Netsum
from netsum_protocol.wire import HEARTBEAT_LAYER, TARGET_ALL, Flag, Kind

HAIL_EVERY = 0.1
NOTICE_EVERY = 0.25
AVOID_FOR = 1.5


class Failover:
    """Hails the switches that are in doubt, and sends and hears notices of the silent ones."""

    def __init__(self, transport: Transport, paths: Paths, worker: Worker) -> None:
        self._transport, self._paths, self._worker = transport, paths, worker
        self._hail_at, self._notices = 0.0, 0
        self._avoid_until: dict[int, float] = {}

    def act(self, now: float) -> None:
        paths = self._paths
        # An answer may be among the packets that have yet to be parsed.
        if now >= self._hail_at and not self._transport.backlogged:
            self._hail_at = now + HAIL_EVERY
            for switch in paths.unanswered:
                paths.unanswered[switch] += 1
                self._hail(switch)
            for switch in paths.silent():
                if now + AVOID_FOR >= self._avoid_until.get(switch, 0) + NOTICE_EVERY:
                    for level in range(self._transport.top + 1):
                        self._notify(switch, level)
        self._avoid_until = {s: until for s, until in self._avoid_until.items() if now < until}
        paths.avoid(paths.silent() | self._avoid_until.keys())
        self._worker.reroute(now)

    def is_hail(self, packet: Netsum) -> bool:
        """No other heartbeat of a running rank is urgent."""
        own = packet.source == self._transport.me[packet.level]
        return bool(own and int(packet.flags) & Flag.URGENT and not packet.op)

    def on_hail(self, packet: Netsum) -> None:
        if self._transport.read_signal(packet):
            self._paths.unanswered.pop(packet.bitmap, None)

    def on_avoid(self, packet: Netsum, now: float) -> None:
        if self._transport.read_signal(packet) and packet.aux in self._paths.addresses:
            self._avoid_until[packet.aux] = now + AVOID_FOR
            # A leaf gives what comes down to one rank of its rack, which tells the others.
            if packet.level and packet.source != self._transport.me[1]:
                self._notify(packet.aux, 0)

    def _hail(self, switch: int) -> None:
        """It is as long as a chunk, so a path that only passes headers is silent too."""
        transport, top = self._transport, self._transport.top
        transport.send(
            Kind.HEARTBEAT,
            transport.me[top],
            self._worker.base,
            [0] * transport.config.words,
            top,
            via=switch,
            flags=Flag.URGENT.value,
            bitmap=switch,
            rack_aux=transport.me[0] if top else 0,
            layer=HEARTBEAT_LAYER,
        )

    def _notify(self, switch: int, level: int) -> None:
        """Over racks its seq chooses the rank that passes it on."""
        self._notices += 1
        position = self._worker.base + self._notices
        self._transport.send(
            Kind.AVOID, TARGET_ALL, position, level=level, aux=switch, layer=HEARTBEAT_LAYER
        )
