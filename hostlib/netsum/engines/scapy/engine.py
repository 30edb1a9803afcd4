"""An engine that builds and parses every packet with Scapy. It is slow, and speaks the same
protocol with the same codec as the native one, so the two mix in a job and get the same bytes."""

import selectors
import socket
import threading
import time
from typing import Any

from netsum.codec.runs import Run
from netsum.engines.interface import Config, Counters, Health
from netsum.engines.pools import Pool, SwitchCounters
from netsum.engines.scapy.roles import Roles
from netsum.engines.scapy.worker import MAX_WINDOW
from netsum.native import lib
from netsum_protocol.wire import State

TICK = 0.01
LONGEST_BATCH = 0.1
FINAL_HEARTBEATS = 4
"""The last heartbeat has no retry, so it is sent several times."""


class ScapyEngine:
    """An Engine in Python. One lock guards the roles, and a thread runs them."""

    def __init__(self, config: Config, sock: socket.socket, pool: Pool | None) -> None:
        self.words = config.words
        self._queue: Any = None
        self._roles = Roles(config, sock, time.monotonic(), pool)
        self._paths = self._roles.transport.paths
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(
            target=self._serve, args=(sock,), name="netsum-scapy", daemon=True
        )
        self._thread.start()

    def attach(self, queue: Any) -> None:
        self._queue = queue

    def start(self) -> None:
        with self._changed:
            if not self._closed:
                self._act()

    def finish(self, call: Any, seconds: float) -> int:
        with self._changed:
            self._act()
            return int(self._changed.wait_for(lambda: call.state, seconds))

    def set_window(self, window: int) -> None:
        with self._changed:
            self._roles.worker.set_window(window)

    def set_pool(self, pool: Pool) -> None:
        with self._changed:
            if self._paths:
                self._paths.hold(pool)

    def switches(self) -> list[SwitchCounters]:
        with self._changed:
            return self._paths.counters() if self._paths else []

    def set_reminder(self, seconds: float) -> None:
        with self._changed:
            self._roles.reminders.interval = seconds

    def mark_ended(self, ranks: int) -> None:
        with self._changed:
            self._roles.peers.mark_ended(ranks)

    def stop(self, state: State, blame: int = 0) -> None:
        with self._changed:
            self._roles.stop(state, blame)
            self._act()

    def interrupt(self, note: int) -> None:
        with self._changed:
            self._roles.stop(State.INTERRUPTED, 0, note)
            self.stop(State.INTERRUPTED)

    def settle(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(self._roles.peers.settled, seconds)

    def inspect(self) -> tuple[Counters, Health]:
        with self._changed:
            return self._roles.inspect(time.monotonic())

    def close(self) -> None:
        if not self._closed:
            for _ in range(FINAL_HEARTBEATS):
                self.stop(State.LEAVING)
            self._closed = True
            self._thread.join()

    def _serve(self, sock: socket.socket) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(sock, selectors.EVENT_READ)
            while not self._closed:
                selector.select(0 if self._roles.transport.backlogged else TICK)
                with self._changed:
                    # Bounded, so that a flood cannot hold up the heartbeats or a deadline.
                    until = time.monotonic() + LONGEST_BATCH
                    for packet in self._roles.transport.receive(limit=2 * MAX_WINDOW):
                        self._roles.dispatch(packet, time.monotonic())
                        if time.monotonic() >= until:
                            break
                    self._act()

    def _act(self) -> None:
        """Sends whatever is due, and wakes the callers that wait."""
        roles, queue = self._roles, self._queue
        if queue and self._paths:
            lib.ns_queue_offer(queue, self._paths.latest.version)
        while queue and (run := lib.ns_queue_advance(queue, time.monotonic_ns())):
            roles.submit(Run.at(run))
        if queue and lib.ns_queue_inspect(queue).out_of_memory:
            roles.stop(State.INTERRUPTED, 1 << roles.transport.config.rank)
        roles.act(time.monotonic())
        if queue and not roles.peers.running:
            lib.ns_queue_fail(queue)
        self._changed.notify_all()
