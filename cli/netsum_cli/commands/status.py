"""Shows a running fabric's policy, slots and jobs."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from netsum_cli.arguments import add_json
from netsum_cli.connection import add_controller_option, connect, find_controller
from netsum_cli.errors import say
from netsum_cli.tables import format_table, printable, switch_share

if TYPE_CHECKING:
    from netsum.client import Job

RECENT_SHOWN = 5


def configure(parser: argparse.ArgumentParser) -> None:
    add_controller_option(parser)
    add_json(parser)


def _row(job: "Job", state: str) -> Sequence[str | int]:
    return (
        job.name,
        job.world_size,
        job.slots,
        job.priority,
        job.switch_chunks,
        switch_share(job.switch_chunks, job.reducer_chunks),
        job.reducer_chunks,
        job.preempted,
        f"failed: {job.failure}" if job.failure else state,
    )


def execute(args: argparse.Namespace) -> int:
    with connect(find_controller(args)) as client:
        status = client.status()
    if args.json:
        print(json.dumps(asdict(status), indent=2))
        return 0
    slots = status.slots
    print(f"controller  {client.address}")
    print(f"policy      {printable(status.policy)}")
    print(
        f"slots       {slots.total:,} of {status.words} words: "
        f"{slots.allocated:,} allocated, {slots.in_use:,} in use\n"
    )
    rows = [_row(job, "running") for job in status.jobs]
    rows += [_row(job, "finished") for job in reversed(status.recent[-RECENT_SHOWN:])]
    header = ("job", "ranks", "slots", "priority", "in switch", "share", "by reducers", "preempted")
    print(format_table((*header, "state"), rows, "<>>>>>>><") if rows else "no jobs")
    for warning in status.warnings:
        say(f"warning: {printable(warning)}")
    return 0
