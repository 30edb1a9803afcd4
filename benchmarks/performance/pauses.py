"""How long a job stands still when one of its spares goes away."""

import itertools
import statistics
import time
from collections.abc import Callable

from benchmarks.performance import flows
from benchmarks.performance.sharing import RATE
from netsum_cli.bench.meters import link_bytes
from netsum_cli.bench.pools import Server, standing_pool
from netsum_testbed import LinkSettings
from netsum_testbed.lan import Lan

FATES: dict[str, Callable[[Lan, Server], None]] = {
    "leaves": lambda _lan, spare: spare.process.terminate(),
    "is killed": lambda _lan, spare: spare.process.kill(),
    "is cut off": lambda lan, spare: lan.cut(spare.host),
}
ELEMENTS, SPARES = 1 << 18, 2
BEFORE = 1.5
"""Seconds."""


def _suffer(fate: str, workers: int, after: float) -> dict[str, list[float]]:
    with (
        Lan(workers + SPARES, LinkSettings(rate=RATE)) as lan,
        standing_pool(lan.hosts[0], lan.hosts[workers:]) as (controller, (spare, *_)),
        flows.ready(
            [flows.job("pause", lan.hosts[:workers], ELEMENTS)], {"NETSUM_CONTROLLER": controller}
        ) as (job,),
    ):
        job.schedule(0, time.monotonic() + BEFORE + after)
        time.sleep(BEFORE)
        if link_bytes(spare.host.interface, spare.process.pid)["received"] < 4 * ELEMENTS:
            raise RuntimeError("the job did not use its spare")
        moment = time.monotonic()
        FATES[fate](lan, spare)
        calls = list(itertools.pairwise(end for end, _ in job.progress()))
        lan.mend(spare.host)  # so that it can leave
    return {
        fate: [max(end - start for start, end in calls if end > moment)],
        f"{fate} usual": [statistics.median(end - start for start, end in calls if end <= moment)],
    }


def measure(quick: bool) -> dict[str, list[float]]:
    """By each fate the longest call after it, and by that plus " usual" the median before."""
    workers, after = (3, 1.0) if quick else (4, 8.0)
    return {name: runs for fate in FATES for name, runs in _suffer(fate, workers, after).items()}
