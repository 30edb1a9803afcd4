"""An engine that builds and parses every packet with Scapy. It is slow, and speaks the same
protocol with the same codec as the native one, so the two mix in a job and get the same bytes."""

import selectors
import socket
import threading
import time

from netsum.codec.runs import Run
from netsum.engines.interface import Config, Counters, Health
from netsum.engines.scapy.roles import Roles
from netsum.engines.scapy.worker import MAX_WINDOW
from netsum_protocol.wire import State

TICK = 0.01
LONGEST_BATCH = 0.1
FINAL_HEARTBEATS = 4
"""The last heartbeat has no retry, so it is sent several times."""


class ScapyEngine:
    """An Engine in Python. One lock guards the roles, and a thread runs them."""

    def __init__(self, config: Config, sock: socket.socket) -> None:
        self._roles = Roles(config, sock, time.monotonic())
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(
            target=self._serve, args=(sock,), name="netsum-scapy", daemon=True
        )
        self._thread.start()

    def submit(self, run: Run) -> None:
        with self._changed:
            self._roles.submit(run)
            self._act()

    def wait(self, run: Run, seconds: float) -> bool:
        peers = self._roles.peers
        with self._changed:
            self._changed.wait_for(lambda: run.done or not peers.running, seconds)
            return run.done or peers.running

    def set_window(self, window: int) -> None:
        with self._changed:
            self._roles.worker.set_window(window)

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
        self._roles.act(time.monotonic())
        self._changed.notify_all()
