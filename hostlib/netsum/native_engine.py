"""The default engine: the C driver, which runs without the GIL."""

import socket
import threading
from dataclasses import asdict, fields
from functools import partial

from netsum.engine import Config, Counters, Health, SumAtOnce
from netsum.native import ffi, lib
from netsum.runs import Run
from netsum_protocol.wire import State

_NANOSECONDS = 1e9
_TOTALS = [field.name for field in fields(Counters) if field.name != "evicted_by"]


class NativeEngine:
    """submit, wait, settle and sum_at_once must end before close. The rest are safe at any time."""

    def __init__(self, config: Config, sock: socket.socket) -> None:
        self._lock = threading.Lock()
        self._counters, self._health = ffi.new("ns_counters *"), ffi.new("ns_health *")
        self._driver = lib.ns_driver_new(ffi.new("ns_config *", asdict(config)), sock.fileno())
        if not self._driver:
            raise MemoryError("no memory, thread or file descriptor is left for netsum's engine")
        self.sum_at_once: SumAtOnce = partial(lib.ns_driver_sum, self._driver)

    def submit(self, run: Run) -> None:
        lib.ns_driver_submit(self._driver, run.c)

    def wait(self, run: Run, seconds: float) -> bool:
        return bool(lib.ns_driver_wait(self._driver, run.c, int(seconds * _NANOSECONDS)) >= 0)

    def settle(self, seconds: float) -> bool:
        return bool(lib.ns_driver_settle(self._driver, int(seconds * _NANOSECONDS)))

    def set_window(self, window: int) -> None:
        with self._lock:
            if self._driver:
                lib.ns_driver_set_window(self._driver, window)

    def stop(self, state: State, blame: int = 0) -> None:
        with self._lock:
            if self._driver:
                lib.ns_driver_stop(self._driver, state, blame)

    def inspect(self) -> tuple[Counters, Health]:
        with self._lock:
            c, h = self._counters, self._health
            if self._driver:
                lib.ns_driver_inspect(self._driver, c, h)
            evicted_by = {rival: n for rival, n in zip(c.rival, c.evicted, strict=True) if n}
            silence = h.switch_silence / _NANOSECONDS
            return (
                Counters(**{name: getattr(c, name) for name in _TOTALS}, evicted_by=evicted_by),
                Health(State(h.state), h.blame, h.witness, h.behind, h.corrupt, silence),
            )

    def close(self) -> None:
        self.inspect()
        with self._lock:
            if self._driver:
                lib.ns_driver_free(self._driver)
                self._driver = None
