"""Shows the slots, each job's rates, the pool's switches and the latest events, live, until Ctrl-C.

When the output is not a terminal, it prints one report and exits.

If the jobs do not fit the terminal, it keeps the busiest, and of the switches those in trouble and
those with the largest shares. It waits for a controller that goes away.
"""

import argparse
import signal
from itertools import islice

from netsum_cli.arguments import checked, whole_number
from netsum_cli.errors import Interrupted
from netsum_cli.operator.connection import add_controller_option, connect, find_controller
from netsum_cli.operator.updates import follow
from netsum_protocol.units import parse_seconds

_LEAST_SECONDS, _MOST_SECONDS = 0.05, 3600


def _interval(text: str) -> float:
    try:
        if _LEAST_SECONDS <= (seconds := parse_seconds(text)) <= _MOST_SECONDS:
            return seconds
    except ValueError:
        pass
    raise ValueError(
        f"{text!r} is not a number of seconds from {_LEAST_SECONDS} to {_MOST_SECONDS}"
    )


def configure(parser: argparse.ArgumentParser) -> None:
    add_controller_option(parser)
    parser.add_argument(
        "--interval",
        type=checked(_interval),
        default=1.0,
        metavar="SECONDS",
        help="between updates, from 0.05 to 3600 seconds (default: 1)",
    )
    parser.add_argument(
        "--count", type=whole_number(1), metavar="N", help="print N reports, one below the other"
    )


def execute(args: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.live import Live

    from netsum_cli.display.screen import Screen

    console = Console(markup=False, emoji=False, highlight=False)
    with connect(find_controller(args)) as client:
        updates = follow(client, args.interval)
        screen = Screen(client.address)
        screen.add(next(updates))  # Rates are measured from this one.
        if args.count or not console.is_interactive:
            for number, update in enumerate(islice(updates, args.count or 1)):
                screen.add(update)
                print("\n" * (number > 0) + screen.report(), flush=True)
            return 0
        try:
            with Live(screen, console=console, screen=True, auto_refresh=False) as live:
                live.refresh()
                for update in updates:
                    screen.add(update)
                    live.refresh()
        except Interrupted as interrupt:
            if interrupt.number != signal.SIGINT:
                raise
    return 0
