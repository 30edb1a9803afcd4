"""Shows a running fabric's policy, slots, switches and jobs."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from netsum_cli.arguments import add_all_switches, add_json
from netsum_cli.display.descriptions import (
    end_time,
    job_slots,
    policy_line,
    slot_summary,
    state_and_trouble,
    waiting_lines,
)
from netsum_cli.display.switches import pool_table, rack_table
from netsum_cli.display.tables import format_table, printable, switch_share
from netsum_cli.errors import say
from netsum_cli.operator.connection import add_controller_option, connect, find_controller

if TYPE_CHECKING:
    from netsum.control.records import JobStatus

RECENT_SHOWN = 5
FAILURES_SHOWN = 10
_HEADER: tuple[str, ...] = (
    "job",
    "team",
    "ranks",
    "slots",
    "priority",
    "in switch",
    "share",
    "by reducers",
)
_HEADER += ("preempted", "settings", "ended", "state")


def configure(parser: argparse.ArgumentParser) -> None:
    add_controller_option(parser)
    add_all_switches(parser)
    add_json(parser)


def _settings(job: "JobStatus") -> str:
    """Those that the operator has changed."""
    usual = {"weight": 1, "min_slots": 0}
    settings = asdict(job.settings).items()
    return " ".join(f"{key}={value:g}" for key, value in settings if value != usual.get(key)) or "-"


def _row(job: "JobStatus") -> Sequence[str | int]:
    return (
        job.name,
        job.team or "-",
        job.world_size,
        job_slots(job),
        job.priority,
        job.switch_chunks,
        switch_share(job.switch_chunks, job.reducer_chunks),
        job.reducer_chunks,
        job.preempted,
        _settings(job),
        end_time(job),
        state_and_trouble(job),
    )


def _in_view(recent: Sequence["JobStatus"]) -> list["JobStatus"]:
    """The last jobs to end and the last to fail, the latest first."""
    failed = [job for job in recent if job.failure]
    shown = [*recent[-RECENT_SHOWN:], *failed[-FAILURES_SHOWN:]]
    return [job for job in reversed(recent) if job in shown]


def execute(args: argparse.Namespace) -> int:
    with connect(find_controller(args)) as client:
        status = client.status()
    if args.json:
        print(json.dumps(asdict(status), indent=2))
        return 0
    print(f"controller  {client.address}")
    print(f"policy      {policy_line(status)}")
    print(f"slots       {slot_summary(status)}\n")
    for table in filter(None, (rack_table(status), pool_table(status, args.most_switches))):
        print(f"{table}\n")
    ended = _in_view(status.recent)
    rows = [_row(job) for job in (*status.jobs, *ended)]
    print(format_table(_HEADER, rows, "<<>>>>>>><<<", ("team", "ended")) if rows else "no jobs")
    if more := len(status.recent) - len(ended):
        print(f"and {more} more that have ended, in `netsum job list`")
    for line in waiting_lines(status):
        print(line)
    for warning in status.warnings:
        say(f"warning: {printable(warning)}")
    return 0
