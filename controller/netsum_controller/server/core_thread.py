"""The thread that runs the core: requests one at a time, and ticks between them."""

import asyncio
import logging
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NoReturn, TypeVar

from netsum_controller.core import Core
from netsum_controller.routing.probes import PROBE_SECONDS
from netsum_controller.server.clock import Clock

_IDLE_TICK_SECONDS = 2.0
_SWEEP_SECONDS = 0.02
"""The pause between batches of sweeps."""

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


class CoreThread:
    """Runs work(now) for the event loop, where it calls on_resize after windows have changed."""

    def __init__(self, core: Core, tick_seconds: float, on_resize: Callable[[], None]) -> None:
        self.now = Clock()
        self._core, self._tick_seconds, self._on_resize = core, tick_seconds, on_resize
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "netsum-core")
        self._sweeps_wanted = asyncio.Event()
        self._resizes = core.resizes
        # So the first tick gives stored jobs a fresh lease.
        self._last_tick = self._next_tick = -math.inf
        self._idle_until = -math.inf
        """Ticks are put off until then, or until a request comes."""

    async def run(self, work: Callable[[float], _T]) -> _T:
        result = await self._loop.run_in_executor(self._thread, lambda: work(self.now()))
        if self._core.sweeps_pending:
            self._sweeps_wanted.set()
        if self._resizes != (resizes := self._core.resizes):
            self._resizes = resizes
            self._on_resize()
        return result

    async def request(self, work: Callable[[float], _T]) -> _T:
        """Runs work that may give the next tick something to do."""
        try:
            return await self.run(work)
        finally:
            if self._idle_until > self.now():
                self._idle_until = -math.inf
                self._sweeps_wanted.set()

    def submit(self, work: Callable[[float], object]) -> None:
        """Runs work that nobody waits for, unless the controller is closing."""
        with suppress(RuntimeError):
            self._thread.submit(lambda: work(self.now()))

    async def keep_ticking(self) -> NoReturn:
        """Ticks, and between ticks sweeps what requests have left to sweep."""
        while True:
            wait = max(max(self._next_tick, self._idle_until) - self.now(), 0)
            due = self._loop.call_later(wait, self._sweeps_wanted.set)
            await self._sweeps_wanted.wait()
            due.cancel()
            self._sweeps_wanted.clear()
            try:
                await self.run(self._tick_or_sweep)
            except Exception:
                _log.exception("a tick failed")
            if self._sweeps_wanted.is_set() or self._next_tick <= self.now():
                await asyncio.sleep(_SWEEP_SECONDS)

    async def keep_probing(self) -> NoReturn:
        """Probes the trunks for ever. Rounds do not wait behind the core's other work.

        One that starts late shortens the next, though probes always get time to arrive.
        """
        due = self.now()
        while True:
            try:
                if self._core.send_probes():
                    await self.run(self._core.reroute)
            except Exception:
                _log.exception("probing failed")
            due = max(due + PROBE_SECONDS, self.now() + PROBE_SECONDS / 2)
            await asyncio.sleep(due - self.now())

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _tick_or_sweep(self, now: float) -> None:
        if now < self._next_tick:
            self._core.sweep()
            return
        since = now - self._last_tick
        self._last_tick, self._next_tick = now, now + self._tick_seconds
        # Nobody could renew while this process was stopped or stuck on the switch.
        if since > self._tick_seconds + self._core.lease_seconds / 2:
            self._core.extend_leases(now + self._core.lease_seconds)
        self._core.tick(now)
        # A lease ends when it runs out, not up to a tick later.
        expiry = self._core.next_expiry
        self._next_tick = min(self._next_tick, expiry)
        self._idle_until = min(now + _IDLE_TICK_SECONDS, self._core.idle_until(now), expiry)
