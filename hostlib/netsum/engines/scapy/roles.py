"""One rank's roles together. They have no thread and no clock: the time is given to them."""

import copy
import socket

from netsum.codec.runs import Run
from netsum.engines.interface import Config, Counters, Health
from netsum.engines.pools import Pool
from netsum.engines.scapy.failover import Failover
from netsum.engines.scapy.heartbeats import Heartbeats
from netsum.engines.scapy.peers import Cause, Peers
from netsum.engines.scapy.reducer import Reducer
from netsum.engines.scapy.reminders import Reminders
from netsum.engines.scapy.transport import Transport
from netsum.engines.scapy.worker import Worker
from netsum.native import lib
from netsum.scapy.layers import Netsum
from netsum_protocol.wire import Kind, State


class Roles:
    """The worker, the reducer, the heartbeats and the failure detector, on one transport."""

    def __init__(
        self, config: Config, sock: socket.socket, now: float, pool: Pool | None = None
    ) -> None:
        self.transport = Transport(config, sock, pool)
        self.reminders = Reminders(config.reminder)
        self.worker = Worker(self.transport, self.reminders)
        self.peers = Peers(self.transport, self.worker)
        self._reducer = Reducer(self.transport, self.worker, self.reminders)
        self._heartbeats = Heartbeats(self.transport, self.worker, self.peers, now)
        paths = self.transport.paths
        self._failover = Failover(self.transport, paths, self.worker) if paths else None

    def submit(self, run: Run) -> None:
        run.c.chunks = lib.ns_chunks(run.c, self.transport.config.words)
        run.c.sent = run.c.received = 0
        if self.peers.running:
            self.worker.submit(run)

    def stop(self, state: State, blame: int, note: int = 0) -> None:
        self.peers.stop(Cause(state, blame, self.transport.config.rank, note))
        self._heartbeats.send_soon()

    def inspect(self, now: float) -> tuple[Counters, Health]:
        return copy.deepcopy(self.transport.counters), Health(
            **self.peers.cause._asdict(),
            behind=self.peers.silent() or self.peers.behind(self.worker.base),
            corrupt=self.transport.corruption.evidence,
            switch_silence=self._heartbeats.switch_silence(now),
        )

    def dispatch(self, packet: Netsum, now: float) -> None:
        position = self.transport.position(packet.seq, near=self.worker.base)
        if position < 0 and packet.kind not in (Kind.HEARTBEAT, Kind.AVOID):
            return
        match packet.kind:
            case Kind.RESULT if not packet.carried() and self.worker.owns(position):
                self._reducer.gather(position, now)
            case Kind.RESULT:
                self.worker.on_result(packet, position, now)
                self._reducer.after_result(packet, position)
            case Kind.PARTIAL | Kind.MAXIMUM:
                self.transport.counters.partials += 1
                self._reducer.on_partial(packet, position, now)
            case Kind.PROBE:
                self._reducer.on_probe(packet, position, now)
            case Kind.RESEND | Kind.ASK if packet.level:
                self._reducer.on_ask(packet, position)
            case Kind.RESEND | Kind.ASK:
                self.worker.on_ask(packet, position)
            case Kind.HELD:
                self.worker.on_held(packet, position)
            case Kind.AVOID if self._failover:
                self._failover.on_avoid(packet, now)
            case Kind.HEARTBEAT if self._failover and self._failover.is_hail(packet):
                self._failover.on_hail(packet)
            case Kind.HEARTBEAT:
                self._heartbeats.on_heartbeat(packet, now)
            case _:
                self.transport.counters.foreign += 1

    def act(self, now: float) -> None:
        """Sends whatever is due."""
        self.peers.judge()
        if self._failover:
            self._failover.act(now)
        self._heartbeats.beat(now)
        self.worker.probe(now, self.peers.behind)
        self._reducer.remind(now)
        self.worker.fill_window(now)
