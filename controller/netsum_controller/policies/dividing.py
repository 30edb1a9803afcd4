"""Ways to divide slots that follow the jobs' settings. Any policy may use them."""

from collections.abc import Callable
from dataclasses import replace

from netsum_controller.policies.base import MAX_PRIORITY, Allocation, JobView, Range, Share, View


def limit(job: JobView, slots: int) -> int:
    most = job.settings.max_slots
    return slots if most is None else min(slots, most)


def minimums(view: View) -> list[int]:
    """Each job's min_slots. If they do not all fit, the earliest jobs come first."""
    left, sizes = view.slots, []
    for job in view.jobs:
        sizes.append(min(job.settings.min_slots, left))
        left -= sizes[-1]
    return sizes


def divide(view: View) -> list[int]:
    """Each job's part of the slots: in proportion to its weight, but within its bounds."""
    least, most = minimums(view), [limit(job, view.slots) for job in view.jobs]
    weights = [job.settings.weight for job in view.jobs]
    sizes = [0] * len(weights)
    left, unsettled = view.slots, set(range(len(weights)))
    while unsettled:
        rate = left / sum(weights[i] for i in unsettled)
        short = {i: least[i] for i in unsettled if rate * weights[i] < least[i]}
        over = {i: most[i] for i in unsettled if rate * weights[i] > most[i]}
        # The side that errs by more stays at its bounds, whatever the rate turns out to be.
        balance = sum(size - rate * weights[i] for i, size in (short | over).items())
        settled = (short if balance > 0 else over) or short
        for i, size in (settled or {i: int(rate * weights[i] + 1e-9) for i in unsettled}).items():
            sizes[i], left = size, left - size
            unsettled.remove(i)
    # What rounding left over goes to the earliest jobs that have nothing.
    for i in [i for i, size in enumerate(sizes) if not size and most[i]][:left]:
        sizes[i] = 1
    return sizes


def pooled(view: View, whole_pool: Callable[[JobView], Range]) -> Allocation:
    """One pool for all. A job's min_slots are at its top, where that job outranks the rest."""
    shares, top = {}, view.slots
    for job, least in zip(view.jobs, minimums(view), strict=True):
        pool, slots = whole_pool(job), limit(job, view.slots)
        ranges = []
        if least:
            top -= least
            ranges.append(Range(top, least, MAX_PRIORITY, hold=pool.hold))
            slots = min(slots - least, top)
        if slots:
            ranges.append(pool if slots == pool.slots else replace(pool, slots=slots))
        shares[job.name] = Share(tuple(ranges))
    return shares
