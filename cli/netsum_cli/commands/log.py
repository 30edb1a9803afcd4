"""Prints the controller's log of changes, refusals and failures, oldest first."""

import argparse
import json
from dataclasses import asdict

from netsum_cli.display.descriptions import event_line
from netsum_cli.display.tables import printable
from netsum_cli.errors import say
from netsum_cli.operator.connection import add_controller_option, connect, find_controller
from netsum_cli.operator.updates import follow

_INTERVAL_SECONDS = 0.5


def configure(parser: argparse.ArgumentParser) -> None:
    add_controller_option(parser)
    parser.add_argument(
        "-f",
        "--follow",
        action="store_true",
        help="go on with new events, even after the controller restarts",
    )
    parser.add_argument("--job", metavar="NAME", help="only the events about this job")
    parser.add_argument("--team", metavar="NAME", help="only those about this team and its jobs")
    parser.add_argument("--json", action="store_true", help="print a JSON object on each line")


def execute(args: argparse.Namespace) -> int:
    with connect(find_controller(args)) as client:
        for update in follow(client, _INTERVAL_SECONDS):
            if isinstance(update, str):
                say(f"{printable(update)}; waiting for it")
                continue
            for event in update.events:
                if args.job in (None, event.job) and args.team in (None, event.team):
                    print(json.dumps(asdict(event)) if args.json else event_line(event), flush=True)
            if not args.follow:
                break
    return 0
