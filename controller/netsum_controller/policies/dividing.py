"""Ways to divide slots that follow the jobs' settings. Any policy may use them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import ceil, frexp, ldexp

from netsum_controller.policies.base import (
    MAX_PRIORITY,
    Allocation,
    JobView,
    Range,
    Share,
    View,
)
from netsum_controller.policies.baselines import Baseline

_FEW_JOBS = 16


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


def reserved(view: View) -> int:
    """The slots that have an owner. All may borrow the rest.

    Among many jobs, the slots for each unit of weight are rounded down to 2 or 3 times a power of
    two. That keeps the ratios, and most joins then move nobody.
    """
    if len(view.jobs) <= _FEW_JOBS or view.slots < 2 * len(view.jobs):
        return view.slots
    weight = sum(job.settings.weight for job in view.jobs)
    fraction, exponent = frexp(view.slots / weight)
    rate = ldexp(0.75 if fraction >= 0.75 else 0.5, exponent)
    floors = zip(view.jobs, minimums(view), strict=True)
    beyond = sum(max(0.0, least - rate * job.settings.weight) for job, least in floors)
    return min(view.slots, ceil(rate * weight + beyond))


def pack(view: View, sizes: Mapping[str, int]) -> dict[str, int]:
    """The first slot of each job's private range, for sizes that fit. Empty ranges have none.

    A job keeps its range while the size stays, so most joins and leaves move nobody.
    """
    kept = {
        job.name: own.first_slot
        for job in view.jobs
        for own in job.share.ranges[:1]
        if own.slots == sizes[job.name] and not own.borrowed
    }
    return _fill_gaps(view.slots, sizes, kept) or _fill_gaps(view.slots, sizes, {}) or {}


def _fill_gaps(slots: int, sizes: Mapping[str, int], kept: dict[str, int]) -> dict[str, int] | None:
    gaps, end = [], 0
    for first, size in [*sorted((first, sizes[name]) for name, first in kept.items()), (slots, 0)]:
        if first < end:
            return None
        if first > end:
            gaps.append(range(end, first))
        end = first + size
    starts = dict(kept)
    for name, size in sizes.items():
        if size and name not in kept:
            at = next((at for at, gap in enumerate(gaps) if len(gap) >= size), None)
            if at is None:
                return None
            starts[name], gaps[at] = gaps[at].start, gaps[at][size:]
    return starts


def pooled(
    view: View,
    whole_pool: Callable[[JobView], Range],
    baseline: Baseline | None = None,
    hashed: bool = False,
) -> Allocation:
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
        shares[job.name] = Share(tuple(ranges), baseline=baseline, hashed=hashed)
    return shares
