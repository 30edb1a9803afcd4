"""One rank's roles together. They have no thread and no clock: the time is given to them."""

import copy
import socket

from netsum.codec.runs import Run
from netsum.engines.interface import Config, Counters, Health
from netsum.engines.scapy.heartbeats import Heartbeats
from netsum.engines.scapy.link import Link
from netsum.engines.scapy.peers import Cause, Peers
from netsum.engines.scapy.reducer import Reducer
from netsum.engines.scapy.worker import Worker
from netsum.native import lib
from netsum.scapy.layers import Netsum
from netsum_protocol.wire import Kind, State


class Roles:
    def __init__(self, config: Config, sock: socket.socket, now: float) -> None:
        self.link = Link(config, sock)
        self.worker = Worker(self.link)
        self.peers = Peers(self.link, self.worker)
        self._reducer = Reducer(self.link, self.worker)
        self._heartbeats = Heartbeats(self.link, self.worker, self.peers, now)

    def submit(self, run: Run) -> None:
        run.c.chunks = lib.ns_chunks(run.c, self.link.config.words)
        run.c.sent = run.c.received = 0
        if self.peers.running:
            self.worker.submit(run)

    def stop(self, state: State, blame: int) -> None:
        self.peers.stop(Cause(state, blame, self.link.config.rank))
        self._heartbeats.hurry()

    def inspect(self, now: float) -> tuple[Counters, Health]:
        return copy.deepcopy(self.link.counters), Health(
            *self.peers.cause,
            behind=self.peers.silent() or self.peers.behind(self.worker.base),
            corrupt=self.link.corrupt,
            switch_silence=now - min(self._heartbeats.echo_at),
        )

    def dispatch(self, packet: Netsum, now: float) -> None:
        position = self.link.position(packet.seq, near=self.worker.base)
        if position < 0 and packet.kind != Kind.HEARTBEAT:
            return
        match packet.kind:
            case Kind.RESULT:
                self.worker.on_result(packet, position, now)
                self._reducer.after_result(packet, position)
            case Kind.PARTIAL:
                self.link.counters.partials += 1
                self._reducer.on_partial(packet, position, now)
            case Kind.PROBE:
                self._reducer.on_probe(packet, position, now)
            case Kind.RESEND | Kind.ASK if packet.level:
                self._reducer.on_ask(packet, position)
            case Kind.RESEND | Kind.ASK:
                self.worker.on_ask(packet, position)
            case Kind.HELD:
                self.worker.on_held(packet, position)
            case Kind.HEARTBEAT:
                self._heartbeats.on_heartbeat(packet, now)
            case _:
                self.link.counters.foreign += 1

    def act(self, now: float) -> None:
        """Sends whatever is due."""
        self.peers.judge()
        self._heartbeats.beat(now)
        self.worker.probe(now, self.peers.behind)
        self._reducer.remind(now)
        self.worker.fill_window(now)
