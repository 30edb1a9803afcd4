"""What counts as a failure of the soak. Each function gives a line for each one that it finds."""

from collections.abc import Iterator, Sequence
from statistics import median

from benchmarks.soak.job import Order, Report
from netsum.control.client import Status

MOST_GROWTH = 4_000_000
"""Bytes."""
LEAST_SAMPLES = 60


def never_began(reports: Sequence[Report]) -> bool:
    return bool(reports) and all(r.error not in ("", "a crash") and not r.sums for r in reports)


def of_job(order: Order, reports: Sequence[Report]) -> Iterator[str]:
    if silent := set(range(order.ranks)) - {report.rank for report in reports}:
        yield f"crash: ranks {sorted(silent)} of {order.name} ended without a word"
    for report in reports:
        who = f"rank {report.rank} of {order.name}"
        if report.wrong:
            yield f"wrong sum: {report.wrong} at {who}"
        if report.rank in order.victims:
            right = report.error in ("", "KeyboardInterrupt")
        elif order.victims:
            named = report.blamed and set(report.blamed) <= set(order.victims)
            right = report.error == "PeerLostError" and bool(named)
        else:
            right = not report.error
        if not right:
            kind = "hang" if report.error == "DeadlineError" else "wrong ending"
            yield f"{kind}: {who} ended with {report.error or 'no error'}. {report.message}"


def of_idle_fabric(status: Status) -> Iterator[str]:
    if status.jobs or status.waiting:
        names = [*(job.name for job in status.jobs), *(each.job for each in status.waiting)]
        yield f"leak: the controller still has {', '.join(names)}"
    if status.slots.in_use or status.slots.allocated:
        yield f"leak: {status.slots.in_use} slots in use, {status.slots.allocated} allocated"
    if status.retired_slots:
        yield f"leak: healthy slots {status.retired_slots} were retired"


def levels(samples: Sequence[int]) -> tuple[float, float] | None:
    """The medians of the second and last quarters of a life. The first fills caches."""
    if len(samples) < LEAST_SAMPLES:
        return None
    quarter = len(samples) // 4
    return median(samples[quarter : 2 * quarter]), median(samples[-quarter:])


def of_memory(name: str, samples: Sequence[int]) -> Iterator[str]:
    early, late = levels(samples) or (0, 0)
    if late - early > MOST_GROWTH:
        yield f"growth: the {name} went from {early / 1e6:.1f} to {late / 1e6:.1f} MB"
