"""What the commands that change a running fabric have in common."""

import argparse
import json
from dataclasses import asdict
from typing import TYPE_CHECKING

from netsum_cli.arguments import checked
from netsum_cli.display.tables import format_table
from netsum_cli.errors import UsageError, say

if TYPE_CHECKING:
    from netsum.control.client import JobChange, PolicyChange, TeamChange


def _key_value(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise ValueError(f"{text!r} is not KEY=VALUE")
    return key.strip(), value.strip()


def add_pairs(parser: argparse.ArgumentParser, nargs: str, meaning: str) -> None:
    kind = checked(_key_value)
    # Without a default, argparse lists even optional pairs among the missing arguments.
    parser.add_argument(
        "pairs", nargs=nargs, type=kind, default=[], metavar="KEY=VALUE", help=meaning
    )


def add_dry_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only show what each job would get")


def given_pairs(args: argparse.Namespace) -> dict[str, str]:
    keys = [key for key, _ in args.pairs]
    if repeated := sorted({key for key in keys if keys.count(key) > 1}):
        raise UsageError(f"given more than once: {', '.join(repeated)}")
    return dict(args.pairs)


def report(
    change: "JobChange | PolicyChange | TeamChange", headline: str, args: argparse.Namespace
) -> str:
    """The headline over each job's share, or the change as JSON."""
    if args.dry_run:
        say("dry run: nothing was changed")
    if args.json:
        return json.dumps(asdict(change), indent=2)
    if not change.shares:
        return headline
    rows = [(share.job, share.slots, share.priority, share.window) for share in change.shares]
    return f"{headline}\n\n{format_table(('job', 'slots', 'priority', 'window'), rows, '<>>>')}"
