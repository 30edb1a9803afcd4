"""The time of a 1 MB sum with a bound and without, when one rank or its link is in trouble."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.bounded_loss.hosts import BOUND, RANKS, RATE, Process, ask, job, slow_uplink
from netsum_cli.bench.pools import standing_pool
from netsum_testbed import Host, LinkSettings, Plan, Testbed, Topology, star
from netsum_testbed.lan import Lan

BOUNDED, LOSSLESS = str(BOUND), ("0", "0.000001")
"""The last is too small to leave anything out, and like any bound refines no sum."""
_RESAMPLES, _WARM_UP_CALLS = 1000, 6

Samples = NDArray[np.float64]


class Case(NamedTuple):
    """Rates are rank 1's, in Mbit/s."""

    title: str
    uplink: float = RATE
    link: float = RATE
    upload: float = 0
    lateness: float = 0
    loss: float = 0
    pool: bool = False


CASES = {
    "uplink": Case("An uplink at half speed", uplink=RATE / 2),
    "congested": Case("An upload paced at half speed shares an uplink", upload=RATE / 2),
    "pool": Case("An uplink at a quarter, in a pool", uplink=RATE / 4, pool=True),
    "greedy": Case("A TCP upload fills an uplink's queue", upload=10 * RATE),
    "link": Case("A link at half speed both ways", link=RATE / 2),
    "late": Case("A rank 20 ms late", lateness=0.02),
    "loss": Case("Every link loses 2%", loss=0.02),
    "healthy": Case("No trouble"),
}


@contextlib.contextmanager
def _network(case: Case) -> Iterator[tuple[Sequence[Host], dict[str, str]]]:
    """The ranks' hosts and one more, and what tells them of the controller."""
    if case.pool:
        with (
            Lan(RANKS + 1, LinkSettings.model_validate({"rate": f"{RATE}mbit"})) as lan,
            standing_pool(lan.hosts[0]) as (controller, _),
        ):
            yield lan.hosts, {"NETSUM_CONTROLLER": controller}
        return
    shape = star(RANKS + 1)
    links = [
        {"between": link.between, "rate": f"{rate}mbit", "loss": case.loss}
        for link in shape.all_links()
        for rate in [case.link if shape.hosts[1] in link.between else RATE]
    ]
    topology = {"hosts": shape.hosts, "switches": shape.switches, "links": links}
    with Testbed(Plan(topology=Topology.model_validate(topology))) as testbed:
        yield list(testbed.hosts.values()), {}


def _call(processes: Sequence[Process], bound: str) -> tuple[float, float]:
    """Milliseconds from the last rank's start to the last rank's end, and the share left out."""
    began, ended, missing = np.max(ask(processes, bound), axis=0)
    return 1000 * (ended - began), missing


def measure(case: Case, seconds: float) -> dict[str, Samples]:
    """A row for each call, by bound. The bounds take turns, so that they meet the same noise."""
    bounds = (BOUNDED, *LOSSLESS)
    with _network(case) as (hosts, env), contextlib.ExitStack() as stack:
        if case.uplink != RATE:
            slow_uplink(hosts[1], case.uplink)
        sums = job("sums", hosts[:RANKS], "sums", str(case.lateness), *bounds, env=env)
        processes = stack.enter_context(sums)
        if case.upload:
            upload = job("upload", [hosts[-1], hosts[1]], "upload", hosts[-1].ip, str(case.upload))
            print(file=stack.enter_context(upload)[1].stdin, flush=True)
        rounds = [[_call(processes, bound) for bound in bounds] for _ in range(_WARM_UP_CALLS)]
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            rounds.append([_call(processes, bound) for bound in bounds])
    return dict(zip(bounds, np.swapaxes(rounds[_WARM_UP_CALLS:], 0, 1), strict=True))


def _gain(lossless: Sequence[Samples], bounded: Samples) -> str:
    """Over the best lossless tail, with a 90% bootstrap interval: few calls decide a tail."""
    rng = np.random.default_rng(0)

    def tails(times: Samples) -> Samples:
        draws = np.vstack([times, rng.choice(times, (_RESAMPLES, times.size))])
        return np.asarray(np.percentile(draws, 99, axis=1))

    gains = np.min([*map(tails, lossless)], axis=0) / tails(bounded)
    low, high = np.percentile(gains[1:], [5, 95])
    return f"{gains[0]:.2f} ({low:.2f} to {high:.2f})"


def table(names: Sequence[str], seconds: float) -> Iterator[str]:
    yield "| Case | Calls | Median, ms | Bounded | 99th, ms | Bounded | Gain | Left out |"
    yield "|---|" + "--:|" * 7
    for case in (CASES[name] for name in names):
        samples = measure(case, seconds)
        bounded, missing = samples[BOUNDED].T
        lossless = [samples[bound][:, 0] for bound in LOSSLESS]
        times = " | ".join(
            f"{np.percentile(lossless, at, axis=1).min():.1f} | {np.percentile(bounded, at):.1f}"
            for at in (50, 99)
        )
        gain = _gain(lossless, bounded)
        yield f"| {case.title} | {bounded.size} | {times} | {gain} | {missing.mean():.1%} |"
