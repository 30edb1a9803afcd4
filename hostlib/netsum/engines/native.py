"""The default engine: the C driver, which runs without the GIL."""

import math
import socket
import threading
from dataclasses import asdict
from typing import Any

from netsum.engines.interface import Config, Counters, Health
from netsum.engines.pools import Pool, SwitchCounters
from netsum.engines.progress import PROGRESS
from netsum.engines.racks import in_group, in_rack
from netsum.engines.readings import NANOSECONDS, read_counters, read_health, read_switches
from netsum.native import ffi, lib
from netsum_protocol.wire import State


def _nanoseconds(seconds: float) -> int:
    return math.ceil(seconds * NANOSECONDS)


class NativeEngine:
    """An Engine on the C driver.

    attach, finish and settle must end before close. The rest are safe at any time.
    """

    def __init__(self, config: Config, sock: socket.socket, pool: Pool | None) -> None:
        self.words = config.words
        self._queue: Any = None
        self._lock = threading.RLock()
        self._counters, self._health = ffi.new("ns_counters *"), ffi.new("ns_health *")
        self._switches: list[SwitchCounters] = []
        self._racks = config.racks
        given = asdict(config) | {"reminder": _nanoseconds(config.reminder)}
        c_config = ffi.new("ns_config *", {name: value for name, value in given.items() if value})
        self._pooled, c_pool = pool is not None, pool.to_c() if pool else ffi.NULL
        self._driver = lib.ns_driver_new(PROGRESS.acquire(), c_config, c_pool, sock.fileno())
        if not self._driver:
            PROGRESS.release()
            raise MemoryError("no memory is left for netsum's engine")

    def attach(self, queue: Any) -> None:
        self._queue = queue
        lib.ns_driver_attach(self._driver, queue)

    def start(self) -> None:
        with self._lock:
            if self._driver:
                lib.ns_driver_start(self._driver)

    def finish(self, call: Any, seconds: float) -> int:
        if not self._driver:
            return int(lib.NS_FAILED)
        state: int = lib.ns_driver_finish(self._driver, self._queue, call, _nanoseconds(seconds))
        return state

    def settle(self, seconds: float) -> bool:
        return bool(lib.ns_driver_settle(self._driver, _nanoseconds(seconds)))

    def set_window(self, window: int) -> None:
        with self._lock:
            if self._driver:
                lib.ns_driver_set_window(self._driver, window)

    def set_pool(self, pool: Pool) -> None:
        with self._lock:
            if self._driver:
                lib.ns_driver_set_pool(self._driver, pool.to_c())

    def switches(self) -> list[SwitchCounters]:
        with self._lock:
            if self._driver and self._pooled:
                rows = ffi.new("ns_switch_counters[]", lib.NS_MAX_SWITCHES)
                self._switches = read_switches(rows, lib.ns_driver_switches(self._driver, rows))
            return self._switches

    def set_reminder(self, seconds: float) -> None:
        with self._lock:
            if self._driver:
                lib.ns_driver_set_reminder(self._driver, _nanoseconds(seconds))

    def mark_ended(self, ranks: int) -> None:
        with self._lock:
            while self._driver and ranks:
                rack, bitmap = in_rack(self._racks, ranks) if self._racks else (0, ranks)
                lib.ns_driver_mark_ended(self._driver, rack, bitmap)
                ranks &= ~in_group(self._racks, rack, bitmap) if self._racks else 0

    def stop(self, state: State, blame: int = 0) -> None:
        with self._lock:
            if self._driver and self._racks and blame:
                lib.ns_driver_blame(self._driver, state, *in_rack(self._racks, blame))
            elif self._driver:
                lib.ns_driver_stop(self._driver, state, blame)

    def interrupt(self, note: int) -> None:
        with self._lock:
            if self._driver:
                lib.ns_driver_stop(self._driver, State.INTERRUPTED, note)

    def check_peers(self) -> bool:
        """Stops if a peer has died or failed, even between calls. Says whether it has failed."""
        with self._lock:
            return bool(self._driver and lib.ns_driver_check_peers(self._driver))

    def inspect(self) -> tuple[Counters, Health]:
        with self._lock:
            c, h = self._counters, self._health
            if self._driver:
                lib.ns_driver_inspect(self._driver, c, h)
            return read_counters(c), read_health(c, h, self._racks)

    def close(self) -> None:
        self.inspect()
        self.switches()
        with self._lock:
            if self._driver:
                lib.ns_driver_free(self._driver)
                self._driver = None
                PROGRESS.release()
