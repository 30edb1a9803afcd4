"""Shows a running fabric's policy, slots, switches and jobs."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from netsum_cli.arguments import add_all_switches, add_json
from netsum_cli.display.descriptions import job_slots, job_state, slot_summary, waiting_lines
from netsum_cli.display.switches import pool_table, rack_table
from netsum_cli.display.tables import format_table, printable, switch_share
from netsum_cli.errors import say
from netsum_cli.operator.connection import add_controller_option, connect, find_controller

if TYPE_CHECKING:
    from netsum.control.records import JobStatus

RECENT_SHOWN = 5


def configure(parser: argparse.ArgumentParser) -> None:
    add_controller_option(parser)
    add_all_switches(parser)
    add_json(parser)


def _settings(job: "JobStatus") -> str:
    """Those that the operator has changed."""
    usual = {"weight": 1, "min_slots": 0}
    settings = asdict(job.settings).items()
    return " ".join(f"{key}={value:g}" for key, value in settings if value != usual.get(key)) or "-"


def _row(job: "JobStatus", running: bool) -> Sequence[str | int]:
    return (
        job.name,
        job.world_size,
        job_slots(job),
        job.priority,
        job.switch_chunks,
        switch_share(job.switch_chunks, job.reducer_chunks),
        job.reducer_chunks,
        job.preempted,
        _settings(job),
        job_state(job, running),
    )


def execute(args: argparse.Namespace) -> int:
    with connect(find_controller(args)) as client:
        status = client.status()
    if args.json:
        print(json.dumps(asdict(status), indent=2))
        return 0
    print(f"controller  {client.address}")
    print(f"policy      {printable(status.policy)}")
    print(f"slots       {slot_summary(status)}\n")
    for table in filter(None, (rack_table(status), pool_table(status, args.most_switches))):
        print(f"{table}\n")
    rows = [_row(job, running=True) for job in status.jobs]
    rows += [_row(job, running=False) for job in reversed(status.recent[-RECENT_SHOWN:])]
    header = ("job", "ranks", "slots", "priority", "in switch", "share", "by reducers", "preempted")
    print(format_table((*header, "settings", "state"), rows, "<>>>>>>><<") if rows else "no jobs")
    for line in waiting_lines(status):
        print(line)
    for warning in status.warnings:
        say(f"warning: {printable(warning)}")
    return 0
