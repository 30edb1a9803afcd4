"""What the commands that change a running fabric have in common."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from netsum_cli.arguments import checked
from netsum_cli.display.tables import format_table
from netsum_cli.errors import UsageError

if TYPE_CHECKING:
    from netsum.control.client import Share

DRY_RUN = "dry run: nothing was changed"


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


def with_shares(headline: str, shares: Sequence["Share"]) -> str:
    if not shares:
        return headline
    rows = [(share.job, share.slots, share.priority, share.window) for share in shares]
    return f"{headline}\n\n{format_table(('job', 'slots', 'priority', 'window'), rows, '<>>>')}"
