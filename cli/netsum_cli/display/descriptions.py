"""The controller's records in words, for status, top, job, run and log."""

from datetime import datetime
from typing import TYPE_CHECKING

from netsum_cli.display.tables import printable
from netsum_protocol.units import format_settings

if TYPE_CHECKING:
    from netsum.control.records import Event, JobStatus, Status

_DATE_AND_TIME = "%Y-%m-%d %H:%M:%S"


def slot_summary(status: "Status") -> str:
    slots = status.slots
    return (
        f"{slots.total:,} of {status.words} words: "
        f"{slots.allocated:,} allocated, {slots.in_use:,} in use"
        + (f", {len(status.retired_slots)} retired" if status.retired_slots else "")
    )


def job_slots(job: "JobStatus") -> str:
    return f"{job.slots:,}+{job.borrowed:,}" if job.borrowed else f"{job.slots:,}"


def policy_line(status: "Status") -> str:
    """As `netsum policy set` takes it."""
    parameters = format_settings(dict(sorted(status.parameters.items())))
    return printable(f"{status.policy} {parameters}".rstrip())


def job_state(job: "JobStatus") -> str:
    if job.failure:
        return "failed"
    return "finished" if job.ended is not None else "evicted" if job.evicted else "running"


def trouble(job: "JobStatus") -> str:
    """The controller's verdict, if it finds something wrong."""
    return "" if job.verdict.cause in ("unknown", "healthy") else job.verdict.text


def state_and_trouble(job: "JobStatus") -> str:
    return ": ".join(filter(None, (job_state(job), trouble(job))))


def end_time(job: "JobStatus") -> str:
    return "-" if job.ended is None else datetime.fromtimestamp(job.ended).strftime(_DATE_AND_TIME)


def waiting_lines(status: "Status") -> list[str]:
    return [
        printable(f"waiting: {each.job}{each.group and ' / '}{each.group}: {each.reason}")
        for each in status.waiting
    ]


def event_line(event: "Event", clock: str = _DATE_AND_TIME) -> str:
    subject = f"job {event.job}" if event.job else event.subject
    subject = f"team {event.team}" if subject == "team" else subject
    by = f" ({event.actor})" if event.actor else ""
    level = "FAIL" if event.failure else "info"
    when = datetime.fromtimestamp(event.time).strftime(clock)
    return printable(f"{when}  {level}  {subject}: {event.text}{by}")
