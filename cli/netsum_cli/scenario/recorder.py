"""Samples a running testbed, for the same time series as the simulator's."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from netsum import Client, ControllerError
from netsum_sim.links import STAR
from netsum_sim.series import JobSample, LinkSample, Series, SlotSample
from netsum_testbed import Testbed, TestbedError

SAMPLE_SECONDS = 0.25
LEAST_SAMPLE_SECONDS = 0.05
_Row = TypeVar("_Row", JobSample, SlotSample, LinkSample)


class Recorder:
    """Its times are the monotonic clock's, until it is told when the run began."""

    def __init__(self, testbed: Testbed, client: Client, *, links: bool) -> None:
        self._testbed, self._client, self._links = testbed, client, links
        self._taken = Series()

    @contextmanager
    def sampling(self, seconds: float) -> Iterator[None]:
        """Takes a sample first and last, and between them this often."""
        done = threading.Event()

        def sample() -> None:
            while not done.wait(seconds):
                # The workers report the cause, and the last sample would.
                with suppress(ControllerError, TestbedError):
                    self._sample()

        self._sample()
        thread = threading.Thread(target=sample, name="netsum-recorder")
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
        self._sample()

    def series(self, start: float) -> Series:
        """It has no iterations. The last sample before the start stands for the time 0."""
        taken = self._taken
        first = max(row.time for row in taken.slots if row.time <= start)

        def since(rows: list[_Row]) -> list[_Row]:
            return [r._replace(time=max(0.0, r.time - start)) for r in rows if r.time >= first]

        return Series(jobs=since(taken.jobs), slots=since(taken.slots), links=since(taken.links))

    def _sample(self) -> None:
        now, taken = time.monotonic(), self._taken
        counts = self._testbed.link_counts() if self._links else {}
        status = self._client.status()
        taken.links.extend(LinkSample(now, *ends, *each) for ends, each in counts.items())
        taken.slots.append(SlotSample(now, STAR, status.slots.in_use, status.slots.total))
        taken.jobs.extend(JobSample.of(now, job) for job in status.jobs)
