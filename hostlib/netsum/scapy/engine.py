"""An engine that builds and parses every packet with Scapy. It is slow, and speaks the same
protocol with the same codec as the native one, so the two mix in a job and get the same bytes."""

import copy
import selectors
import socket
import threading
import time

from netsum.engine import Config, Counters, Health
from netsum.native import lib
from netsum.runs import Run
from netsum.scapy.heartbeats import Heartbeats
from netsum.scapy.layers import Netsum
from netsum.scapy.link import Link
from netsum.scapy.peers import Cause, Peers
from netsum.scapy.reducer import Reducer
from netsum.scapy.worker import MAX_WINDOW, Worker
from netsum_protocol.wire import Kind, State

TICK = 0.01
FAREWELLS = 4
"""The last heartbeat has no retry, so it is sent several times."""


class ScapyEngine:
    """Implements netsum.engine.Engine. One lock guards the roles, and a thread runs them."""

    def __init__(self, config: Config, sock: socket.socket) -> None:
        self._link = Link(config, sock)
        self._worker = Worker(self._link)
        self._reducer = Reducer(self._link, self._worker)
        self._peers = Peers(self._link, self._worker)
        self._heartbeats = Heartbeats(self._link, self._worker, self._peers, time.monotonic())
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(
            target=self._serve, args=(sock,), name="netsum-scapy", daemon=True
        )
        self._thread.start()

    def submit(self, run: Run) -> None:
        with self._changed:
            run.c.chunks = lib.ns_chunks(run.c, self._link.config.words)
            run.c.sent = run.c.received = 0
            if self._running():
                self._worker.submit(run)
                self._act()

    def wait(self, run: Run, seconds: float) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: run.done or not self._running(), seconds)
            return run.done or self._running()

    def set_window(self, window: int) -> None:
        with self._changed:
            self._worker.set_window(window)

    def set_reminder(self, seconds: float) -> None:
        with self._changed:
            self._link.reminder = seconds

    def stop(self, state: State, blame: int = 0) -> None:
        with self._changed:
            self._peers.stop(Cause(state, blame, self._link.config.rank))
            self._heartbeats.hurry()
            self._act()

    def settle(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(self._peers.settled, seconds)

    def inspect(self) -> tuple[Counters, Health]:
        with self._changed:
            peers = self._peers
            return copy.deepcopy(self._link.counters), Health(
                *peers.cause,
                behind=peers.behind(self._worker.base),
                corrupt=self._link.corrupt,
                switch_silence=time.monotonic() - min(self._heartbeats.echo_at),
            )

    def close(self) -> None:
        if not self._closed:
            for _ in range(FAREWELLS):
                self.stop(State.LEAVING)
            self._closed = True
            self._thread.join()

    def _running(self) -> bool:
        return self._peers.running

    def _serve(self, sock: socket.socket) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(sock, selectors.EVENT_READ)
            while not self._closed:
                selector.select(TICK)
                with self._changed:
                    # Bounded, so that a flood cannot hold up the heartbeats or a deadline.
                    for packet in self._link.receive(limit=2 * MAX_WINDOW):
                        self._dispatch(packet, time.monotonic())
                    self._act()

    def _dispatch(self, packet: Netsum, now: float) -> None:
        position = self._link.position(packet.seq, near=self._worker.base)
        if position < 0 and packet.kind != Kind.HEARTBEAT:
            return
        match packet.kind:
            case Kind.RESULT:
                self._worker.on_result(packet, position, now)
                self._reducer.after_result(packet, position)
            case Kind.PARTIAL:
                self._link.counters.partials += 1
                self._reducer.on_partial(packet, position, now)
            case Kind.PROBE:
                self._reducer.on_probe(packet, position, now)
            case Kind.RESEND | Kind.ASK if packet.level:
                self._reducer.on_ask(packet, position)
            case Kind.RESEND | Kind.ASK:
                self._worker.on_ask(packet, position)
            case Kind.HELD:
                self._worker.on_held(packet, position)
            case Kind.HEARTBEAT:
                self._heartbeats.on_heartbeat(packet, now)
            case _:
                self._link.counters.foreign += 1

    def _act(self) -> None:
        """Sends whatever is due, and wakes the callers that wait."""
        now = time.monotonic()
        self._peers.judge()
        self._heartbeats.beat(now)
        self._worker.probe(now, self._peers.behind)
        self._reducer.remind(now)
        self._worker.fill_window(now)
        self._changed.notify_all()
