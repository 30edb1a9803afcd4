"""Prints the controller's log of changes, refusals and failures, oldest first."""

import argparse
import json
from dataclasses import asdict
from typing import TYPE_CHECKING

from netsum_cli.display.descriptions import event_line
from netsum_cli.display.tables import printable
from netsum_cli.errors import say
from netsum_cli.operator.connection import add_controller_option, connect, find_controller
from netsum_cli.operator.updates import follow

if TYPE_CHECKING:
    from netsum.control.records import Event

_INTERVAL_SECONDS = 0.5


def configure(parser: argparse.ArgumentParser) -> None:
    add_controller_option(parser)
    parser.add_argument(
        "-f",
        "--follow",
        action="store_true",
        help="go on with new events, even after the controller restarts",
    )
    parser.add_argument("--job", metavar="NAME", help="only the events about NAME or TEAM:NAME")
    parser.add_argument("--team", metavar="NAME", help="only those about this team and its jobs")
    parser.add_argument("--changes", action="store_true", help="only who changed what")
    parser.add_argument("--refusals", action="store_true", help="only who was refused")
    parser.add_argument("--json", action="store_true", help="print a JSON object on each line")


def _is_wanted(event: "Event", args: argparse.Namespace) -> bool:
    kind = args.refusals if event.subject == "access" else args.changes and bool(event.actor)
    names = event.job, event.job.removeprefix(f"{event.team}:")
    about = args.job in (None, *names) and args.team in (None, event.team)
    return about and (kind or not (args.changes or args.refusals))


def execute(args: argparse.Namespace) -> int:
    with connect(find_controller(args)) as client:
        for update in follow(client, _INTERVAL_SECONDS):
            if isinstance(update, str):
                say(f"{printable(update)}; waiting for it")
                continue
            for event in update.events:
                if _is_wanted(event, args):
                    print(json.dumps(asdict(event)) if args.json else event_line(event), flush=True)
            if not args.follow:
                break
    return 0
