"""The controller's records in words, for status, top and log."""

from datetime import datetime
from typing import TYPE_CHECKING

from netsum_cli.display.tables import printable

if TYPE_CHECKING:
    from netsum.control.records import Event, JobStatus, Status

_ENOUGH_CHUNKS = 1000
_MANY_REDUCED, _MANY_RESENT = 0.25, 0.02


def slot_summary(status: "Status") -> str:
    slots = status.slots
    return (
        f"{slots.total:,} of {status.words} words: "
        f"{slots.allocated:,} allocated, {slots.in_use:,} in use"
        + (f", {len(status.retired_slots)} retired" if status.retired_slots else "")
    )


def job_slots(job: "JobStatus") -> str:
    return f"{job.slots:,}+{job.borrowed:,}" if job.borrowed else f"{job.slots:,}"


def job_state(job: "JobStatus", running: bool) -> str:
    if job.failure:
        return f"failed: {job.failure}"
    state = "finished" if not running else "evicted" if job.evicted else "running"
    return state if job.straggler is None else f"{state}, rank {job.straggler} straggles"


def slow_causes(job: "JobStatus") -> list[str]:
    """What a job's counts say held it back. docs/troubleshooting.md has the fixes."""
    causes, chunks = [], job.switch_chunks + job.reducer_chunks
    if job.straggler is not None:
        causes.append(f"the other ranks waited for rank {job.straggler}")
    if chunks < _ENOUGH_CHUNKS:
        return causes
    if (share := job.reducer_chunks / chunks) >= _MANY_REDUCED:
        causes.append(f"reducers finished {share:.0%} of the chunks: {_why_reduced(job)}")
    if (share := job.retransmits / (chunks * max(1, job.world_size))) >= _MANY_RESENT:
        causes.append(
            f"{share:.0%} of the contributions were sent again: a link loses packets, or a host "
            "is short of CPU"
        )
    return causes


def _why_reduced(job: "JobStatus") -> str:
    if job.evicted:
        return "it is evicted"
    if 2 * job.preempted >= job.reducer_chunks:
        return "too few slots, so its partial sums were preempted"
    return "too few slots, unless it has a baseline policy"


def waiting_lines(status: "Status") -> list[str]:
    return [
        printable(f"waiting: {each.job}{each.group and ' / '}{each.group}: {each.reason}")
        for each in status.waiting
    ]


def event_line(event: "Event", clock: str = "%Y-%m-%d %H:%M:%S") -> str:
    subject = f"job {event.job}" if event.job else event.subject
    subject = f"team {event.team}" if subject == "team" else subject
    by = f" ({event.actor})" if event.actor else ""
    level = "FAIL" if event.failure else "info"
    when = datetime.fromtimestamp(event.time).strftime(clock)
    return printable(f"{when}  {level}  {subject}: {event.text}{by}")
