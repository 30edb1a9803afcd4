"""How a job shares a link or a pool: with another job, and with a TCP flow.

The samples are Mbit/s of goodput, by "CASE ours" and "CASE rival".
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

from benchmarks.performance import flows
from netsum_cli.bench.pools import standing_pool
from netsum_testbed import Host, LinkSettings, Plan, Testbed, star
from netsum_testbed.lan import Lan

RATE = 200e6
WORKERS, SPARES = 4, 4
POOL_SETTLING = 2.0
"""Seconds, in which the controller may move shares."""

Samples = dict[str, list[float]]


def _add(samples: Samples, case: str, rates: Sequence[float]) -> None:
    for who, rate in zip(("ours", "rival"), rates, strict=True):
        samples[f"{case} {who}"].append(rate)


def _tcp_cases(worker: Host, outsider: Host) -> dict[str, flows.Flow]:
    ways = {"uplink": (worker, outsider), "downlink": (outsider, worker)}
    return {
        f"{algorithm}-{way}": flows.tcp(*ends, algorithm)
        for algorithm in flows.tcp_algorithms()
        for way, ends in ways.items()
    }


def on_a_switch(quick: bool) -> Samples:
    """The job is on h1 and h2, and its rival on h1 and h3."""
    samples: Samples = defaultdict(list)
    with Testbed(Plan(topology=star(3, rate=RATE), switch="embedded")) as testbed:
        h1, h2, h3 = testbed.hosts.values()
        rivals = [("job", flows.job("rival", (h1, h3)))]
        for case, rival in rivals if quick else [*rivals * 3, *_tcp_cases(h1, h3).items()]:
            _add(samples, case, flows.goodputs([flows.job(case, (h1, h2)), rival]))
    return samples


@contextlib.contextmanager
def _pool(spares: Sequence[Host]) -> Iterator[dict[str, str]]:
    """The workers' variables. The controller is on a spare, so no job is nearer to it."""
    with standing_pool(spares[0], spares[1:]) as (controller, _):
        yield {"NETSUM_CONTROLLER": controller}


def jobs_on_a_pool(quick: bool) -> Samples:
    """Two jobs on hosts of their own, and two on the same hosts. "CASE fair" is a job's due.

    That is its rate alone with half of the spares, or half of its rate alone with all of them.
    """
    samples: Samples = defaultdict(list)
    workers, count = (2, 2) if quick else (WORKERS, SPARES)
    with Lan(2 * workers + count, LinkSettings(rate=RATE)) as lan:
        ours, theirs, spares = lan.hosts[:workers], lan.hosts[workers:-count], lan.hosts[-count:]

        def rates(variables: dict[str, str], case: str, *jobs: Sequence[Host]) -> list[float]:
            named = [flows.job(f"{case}{index}", hosts) for index, hosts in enumerate(jobs)]
            return flows.goodputs(named, variables, POOL_SETTLING)

        with _pool(spares[: count // 2]) as variables:
            samples["apart fair"] = rates(variables, "half", ours)
        with _pool(spares) as variables:
            samples["together fair"] = [rates(variables, "whole", ours)[0] / 2]
            for case, rival in (("apart", theirs), ("together", ours)):
                _add(samples, case, rates(variables, case, ours, rival))
    return samples


def tcp_beside_a_pool(quick: bool) -> Samples:
    """The flow joins a worker's host to a host outside the pool."""
    samples: Samples = defaultdict(list)
    workers, count = (2, 1) if quick else (WORKERS, SPARES)
    with Lan(workers + count + 1, LinkSettings(rate=RATE)) as lan:
        ours, (*spares, outsider) = lan.hosts[:workers], lan.hosts[workers:]
        with _pool(spares) as variables:
            for case, flow in [*_tcp_cases(ours[0], outsider).items()][: 1 if quick else None]:
                rates = flows.goodputs([flows.job(case, ours), flow], variables, POOL_SETTLING)
                _add(samples, case, rates)
    return samples
