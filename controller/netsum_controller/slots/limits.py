"""Makes a job's share from whatever its policy proposed: on its team's slots, within its limits."""

from dataclasses import replace

from netsum_controller.policies import Contest, Range, Settings, Share
from netsum_controller.policies.base import MAX_PRIORITY, MIN_PRIORITY, NEUTRAL_PRIORITY
from netsum_controller.slots.placement import preference
from netsum_controller.slots.teams import Holding, demand, outside
from netsum_controller.state import JobState, Team

_OWNER = MIN_PRIORITY + 1
"""The least priority on a team's own slots, which beats any borrower's."""
_TENANT = NEUTRAL_PRIORITY - 1
"""The most that a policy can give a team's job, with the layer term."""


def on_holding(proposed: Share, job: JobState, team: Team, holding: Holding, slots: int) -> Share:
    """The proposal in the switch's numbering of slots, and in the team's band of priorities."""
    # Other contests ignore priorities, or wear a resident down whatever the page's mode.
    may_borrow = not proposed.baseline or proposed.baseline.contest == Contest.PRIORITY
    ranges, favoured = [], None
    for part in proposed.ranges:
        ordered = _is_ordered(part, job.settings)
        if job.team and not ordered:
            part = _in_band(part, min(_TENANT, team.max_priority or _TENANT))
        elif part.priority < _OWNER:
            part = _below(replace(part, priority=_OWNER), MAX_PRIORITY)
        loan = replace(part, hold=True, borrowed=True, tier=preference(part))
        if not (ordered and part.priority >= NEUTRAL_PRIORITY):
            loan = replace(loan, priority=MIN_PRIORITY, layer_cap=0)
        elif part.priority <= (job.settings.priority or 0):
            favoured = loan
        ranges += [
            replace(loan if at.borrowed else part, first_slot=at.first_slot, slots=at.slots)
            for at in holding.locate(part)
            if may_borrow or not at.borrowed
        ]
    share = replace(proposed, ranges=tuple(ranges))
    unlimited = team.max_slots is None and (team.max_priority or MAX_PRIORITY) > _TENANT
    if favoured and may_borrow and unlimited:
        return _with_others(share, favoured, job, holding, slots)
    return share


def limited(share: Share, settings: Settings, team: Team) -> Share:
    """Within the job's max_slots and its team's max_priority. Its holding is within the team's."""
    if settings.max_slots is not None and share.slots > settings.max_slots:
        share = _best(share, settings.max_slots)
    if top := team.max_priority:
        share = replace(share, ranges=tuple(_below(part, top) for part in share.ranges))
    return share


def _is_ordered(part: Range, settings: Settings) -> bool:
    """Whether the policy has only followed the operator's priority or min_slots."""
    if part.priority == MAX_PRIORITY and part.slots <= settings.min_slots:
        return True
    return part.priority == min(settings.priority or 0, MAX_PRIORITY - part.layer_cap)


def _in_band(part: Range, top: int) -> Range:
    """Scaled and not cut off, so that the team's jobs keep their order."""

    def scaled(priority: int) -> int:
        steps = (priority - MIN_PRIORITY) * max(0, top - _OWNER)
        return _OWNER + steps // (MAX_PRIORITY - MIN_PRIORITY)

    least, most = scaled(part.priority), scaled(part.priority + part.layer_cap)
    return replace(part, priority=least, layer_cap=most - least)


def _below(part: Range, top: int) -> Range:
    priority = min(part.priority, top)
    return replace(part, priority=priority, layer_cap=min(part.layer_cap, top - priority))


def _with_others(share: Share, like: Range, job: JobState, holding: Holding, slots: int) -> Share:
    """A job that the operator favours takes what it lacks even from busy teams."""
    each = min(share.window or slots, share.span or slots)
    if share.slots >= min(demand(job), each * len(job.groups)):
        return share
    others = outside((holding.owned, *holding.loans), slots)
    more = (replace(like, first_slot=part.first_slot, slots=part.slots) for part in others)
    return replace(share, ranges=(*share.ranges, *more))


def _best(share: Share, slots: int) -> Share:
    ranges = []
    for part in sorted(share.ranges, key=lambda part: (-preference(part), part.borrowed)):
        if size := min(part.slots, slots):
            ranges.append(replace(part, slots=size))
            slots -= size
    return replace(share, ranges=tuple(ranges))
