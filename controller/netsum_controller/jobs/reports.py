"""Adds up what ranks say of themselves."""

import math
from dataclasses import asdict, replace

from netsum_controller.policies import Hints
from netsum_controller.state import Group, JobState, Member, Rank
from netsum_protocol.v1 import controller_pb2 as pb

MAX_RANK_RECORDS = 1024
_MAX_COUNT = (1 << 64) - 1
_IDLE_RATIO = 1 / 64
"""The least that a rank measures. Hundreds of idle groups must not add up to a busy job."""
_STEADY_PATH = 0.9
"""A path that falls by less is kept, so that windows do not change with every report."""


def merge_hints(job: JobState, hints: Hints) -> None:
    """Adds the hints that one rank gives to its job's."""
    job.hints = replace(job.hints, **{key: value for key, value in asdict(hints).items() if value})


def rank_record(job: JobState, group: Group, member: Member) -> Rank:
    key = _key(group, member)
    if key not in job.ranks:
        job.ranks[key] = Rank(group.name, member.rank, member.host)
        if len(job.ranks) > MAX_RANK_RECORDS:
            del job.ranks[next(iter(job.ranks))]
    return job.ranks[key]


def enrol(job: JobState, group: Group, member: Member) -> None:
    """Gives a rank that joins a new record, which has the counts of any earlier one."""
    earlier = rank_record(job, group, member)
    job.ranks[_key(group, member)] = replace(earlier, host=member.host, left=member.left)


def known_ranks(job: JobState, group: Group) -> set[int]:
    return {member.rank for member in group.members if _key(group, member) in job.ranks}


def start_from(group: Group, member: Member, report: pb.Report, owners: dict[int, str]) -> None:
    """Takes these totals as the last that were reported, and adds them to no job."""
    record(JobState(group.job, "", 0.0), group, member, report, owners)


def record(
    job: JobState, group: Group, member: Member, report: pb.Report, owners: dict[int, str]
) -> None:
    """Adds a rank's report to its job's counts.

    Reports are totals, and may come late or not at all: only growth counts.
    """
    retransmits = max(0, report.retransmits - member.retransmits)
    busy = _growth(report.busy_seconds, group.busy_seconds)
    member.retransmits += retransmits
    group.busy_seconds += busy
    job.usage = replace(
        job.usage,
        retransmits=min(job.usage.retransmits + retransmits, _MAX_COUNT),
        busy_seconds=job.usage.busy_seconds + busy,
    )
    mine = rank_record(job, group, member)
    mine.retransmits = min(mine.retransmits + retransmits, _MAX_COUNT)
    for peer in (group.members[rank] for rank in report.waited_for if rank < len(group.members)):
        before = member.waited_for.get(peer.rank, 0.0)
        waited = _growth(report.waited_for[peer.rank], before)
        if waited and peer is not member:
            member.waited_for[peer.rank] = before + waited
            rank_record(job, group, peer).waited_for += waited / (len(group.members) - 1)
    for winner, count in report.evicted_by.items():
        lost = count - member.evicted_by.get(winner, 0)
        if lost > 0 and winner in owners:
            member.evicted_by[winner] = count
            name = owners[winner]
            job.preempted_by[name] = min(job.preempted_by.get(name, 0) + lost, _MAX_COUNT)
    path = min(report.path, group.max_window)
    if path and not _STEADY_PATH * member.path <= path <= member.path:
        member.path = path
    if 0 < report.comm_ratio < math.inf:
        was, member.comm_ratio = member.comm_ratio, report.comm_ratio
        if max(was, member.comm_ratio) > _IDLE_RATIO or not job.measured_ratio:
            ratios = [_ratio(each) for each in job.groups.values()] or [0.0]
            job.measured_ratio = sum(ratio for ratio in ratios if ratio > _IDLE_RATIO) or max(
                ratios
            )


def _key(group: Group, member: Member) -> str:
    return f"{member.rank} {group.name}"


def _ratio(group: Group) -> float:
    """The least of its ranks', since the others also count the time they wait for that rank."""
    return min((m.comm_ratio for m in group.members if m.comm_ratio), default=0.0)


def _growth(total: float, before: float) -> float:
    return total - before if before < total < math.inf else 0.0
