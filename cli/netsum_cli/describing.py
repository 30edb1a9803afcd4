"""The controller's records in words, for status, top and log."""

from datetime import datetime
from typing import TYPE_CHECKING

from netsum_cli.tables import printable

if TYPE_CHECKING:
    from netsum.records import Event, Job, Status


def slot_summary(status: "Status") -> str:
    slots = status.slots
    return (
        f"{slots.total:,} of {status.words} words: "
        f"{slots.allocated:,} allocated, {slots.in_use:,} in use"
        + (f", {len(status.retired_slots)} retired" if status.retired_slots else "")
    )


def job_slots(job: "Job") -> str:
    return f"{job.slots:,}+{job.borrowed:,}" if job.borrowed else f"{job.slots:,}"


def job_state(job: "Job", running: bool) -> str:
    if job.failure:
        return f"failed: {job.failure}"
    state = "finished" if not running else "evicted" if job.evicted else "running"
    return state if job.straggler is None else f"{state}, rank {job.straggler} straggles"


def waiting_lines(status: "Status") -> list[str]:
    return [
        printable(f"waiting: {each.job}{each.group and ' / '}{each.group}: {each.reason}")
        for each in status.waiting
    ]


def event_line(event: "Event", clock: str = "%Y-%m-%d %H:%M:%S") -> str:
    subject = f"job {event.job}" if event.job else event.subject
    level = "FAIL" if event.failure else "info"
    when = datetime.fromtimestamp(event.time).strftime(clock)
    return printable(f"{when}  {level}  {subject}: {event.text}")
