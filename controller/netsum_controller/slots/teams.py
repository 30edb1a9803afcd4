"""Divides the slots between teams. No hint is read here, and no policy takes part."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from netsum_controller.policies import Hints, JobView, Range, Settings, Share, Usage, View
from netsum_controller.policies.base import NEUTRAL_PRIORITY
from netsum_controller.policies.dividing import divide, limit, pack, reserved
from netsum_controller.state import Basis, JobState, Team

_IDLE_BELOW, _BUSY_FROM = 1 / 4, 1 / 3
"""Of a team's measured time in calls over its time between them. In between, it stays as it was."""
_LEAST_RATIO = 1 / 64
"""The least that a rank measures. Many idle jobs must not add up to a busy team."""
_SILENT_SECONDS = 2.0
"""A job that has made no call by this age is idle."""


@dataclass(frozen=True)
class Holding:
    """A team's slots. Its policy numbers them from 0: first its own, and then its loans."""

    owned: Range
    loans: tuple[Range, ...] = ()
    idle: bool = False

    @property
    def slots(self) -> int:
        return self.owned.slots + sum(loan.slots for loan in self.loans)

    def locate(self, part: Range) -> list[Range]:
        """Where a policy's range lies in the switch. What is past the team's slots is left out."""
        return list(_cut((self.owned, *self.loans), part.first_slot, part.slots))


def divide_between(
    teams: Mapping[str, Sequence[JobState]],
    given: Mapping[str, Team],
    last: Mapping[str, Basis],
    slots: int,
    lend: bool,
    now: float,
) -> dict[str, Holding]:
    """Each team's holding, from its jobs, its settings and the basis of its last shares."""
    claims = [
        _claim(name, jobs, given.get(name, Team()), last.get(name)) for name, jobs in teams.items()
    ]
    # With fewer slots than teams, the first in this order have one each.
    claims.sort(key=lambda c: (not any(map(_is_favoured, teams[c.name])), -c.settings.weight))
    sizes = _sizes(claims, slots)
    starts = pack(View(slots, tuple(claims)), sizes)
    owned = {name: Range(starts.get(name, 0), size) for name, size in sizes.items()}
    idle = {name for name, jobs in teams.items() if _is_idle(jobs, last.get(name), now)}
    loans = _loans(claims, owned, idle, slots) if lend else {}
    return {name: Holding(owned[name], loans.get(name, ()), name in idle) for name in teams}


def weight_of(team: Team, jobs: Iterable[JobState]) -> float:
    return team.weight or max(job.settings.weight for job in jobs)


def demand(job: JobState) -> int:
    return sum(group.max_window for group in job.groups.values())


def _is_favoured(job: JobState) -> bool:
    return (job.settings.priority or 0) >= NEUTRAL_PRIORITY


def outside(taken: Iterable[Range], slots: int) -> list[Range]:
    """The other slots, in order, as borrowed ranges."""
    gaps, end = [], 0
    for first, size in [*sorted((r.first_slot, r.slots) for r in taken if r.slots), (slots, 0)]:
        if first > end:
            gaps.append(Range(end, first - end, borrowed=True))
        end = max(end, first + size)
    return gaps


def _claim(name: str, jobs: Sequence[JobState], team: Team, last: Basis | None) -> JobView:
    """The team as one job, so that it is divided for as jobs are."""
    least = sum(job.settings.min_slots for job in jobs)
    settings = Settings(
        weight=weight_of(team, jobs),
        min_slots=least if team.max_slots is None else min(least, team.max_slots),
        max_slots=team.max_slots,
    )
    share = Share((last.owned,) if last and last.owned else ())
    return JobView(name, 0, 0.0, sum(map(_fillable, jobs)), Hints(), settings, Usage(), share)


def _fillable(job: JobState) -> int:
    """Groups take slots in powers of two."""
    most, settings = 1 << (demand(job) - 1).bit_length(), job.settings
    if settings.max_slots is not None:
        most = min(most, settings.max_slots)
    return max(most, settings.min_slots)


def _sizes(claims: Sequence[JobView], slots: int) -> dict[str, int]:
    """By weight, but what one team cannot fill goes first to those that can."""
    slots = reserved(View(slots, tuple(claims)))
    needs = [limit(claim, claim.demand) for claim in claims]
    bound = "min_slots" if sum(needs) <= slots else "max_slots"
    bounded = (_bounded(claim, **{bound: need}) for claim, need in zip(claims, needs, strict=True))
    sizes = divide(View(slots, tuple(bounded)))
    return {claim.name: size for claim, size in zip(claims, sizes, strict=True)}


def _bounded(claim: JobView, **bounds: int) -> JobView:
    return replace(claim, settings=replace(claim.settings, **bounds))


def _is_idle(jobs: Sequence[JobState], last: Basis | None, now: float) -> bool:
    unmeasured = (job for job in jobs if not job.measured_ratio)
    if any(job.usage != Usage() or now < job.started + _SILENT_SECONDS for job in unmeasured):
        return False
    ratio = sum(job.measured_ratio for job in jobs if job.measured_ratio > _LEAST_RATIO)
    return ratio < (_BUSY_FROM if last and last.idle else _IDLE_BELOW)


def _loans(
    claims: Sequence[JobView], owned: Mapping[str, Range], idle: set[str], slots: int
) -> dict[str, tuple[Range, ...]]:
    """Busy teams divide the slots that no busy team owns. If none lacks any, idle teams share them.

    A busy team's slots are never lent, since a group that was laid on them would lose most of them.
    """
    lack = {c.name: max(0, limit(c, c.demand) - owned[c.name].slots) for c in claims}
    busy = [part for name, part in owned.items() if name not in idle]
    spare = outside(busy, slots)
    borrowers = tuple(
        _bounded(claim, min_slots=0, max_slots=lack[claim.name])
        for claim in claims
        if lack[claim.name] and claim.name not in idle
    )
    loans, start = {}, 0
    sizes = divide(View(sum(part.slots for part in spare), borrowers))
    for claim, size in zip(borrowers, sizes, strict=True):
        loans[claim.name], start = tuple(_cut(spare, start, size)), start + size
    if not borrowers:
        for name in idle:
            if lack[name]:
                others = outside([*busy, owned[name]], slots)
                # Each begins after its own slots, so that they do not all meet on the first.
                others.sort(key=lambda part: part.first_slot < owned[name].first_slot)
                loans[name] = tuple(_cut(others, 0, lack[name]))
    return loans


def _cut(ranges: Iterable[Range], start: int, count: int) -> Iterator[Range]:
    """Some consecutive slots of the ranges, counted as if those lay end to end."""
    for part in ranges:
        first, stop = max(start, 0), min(start + count, part.slots)
        if first < stop:
            yield Range(part.first_slot + first, stop - first, borrowed=part.borrowed)
        start -= part.slots
