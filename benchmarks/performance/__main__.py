"""Measures netsum and its peers, prints the targets, and rewrites docs/performance.md."""

import argparse
import os
import sys
import time
import traceback
from pathlib import Path

from benchmarks.performance import page, results
from benchmarks.performance.parts import PARTS, Bench, SkippedError
from netsum_cli.main import exit_status

ROOT = Path(__file__).parents[2]
RESULTS = Path(__file__).with_name("results.json")
PAGE = ROOT / "docs" / "performance.md"
_SETTINGS = ("CONTROLLER", "ENGINE", "PRECISION", "HIERARCHY", "LOSS_BOUND", "LEND", "CA", "TOKEN")
"""In the environment, these would change what is measured."""


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    names = ", ".join(PARTS)
    parser.add_argument("names", nargs="*", metavar="PART", help=f"{names} (default: all)")
    parser.add_argument("--results", type=Path, metavar="FILE", help="merge into this file instead")
    parser.add_argument("--page", type=Path, metavar="FILE", help="rewrite this page instead")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--render", action="store_true", help="measure nothing")
    mode.add_argument("--quick", action="store_true", help="try the parts, and judge nothing")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in PARTS]:
        parser.error(f"no part is named {unknown[0]!r}; choose from {names}")
    # The page shows the committed results, and those come from whole runs.
    if not (args.results or args.quick):
        args.results, args.page = RESULTS, args.page or PAGE
    return args


def _measure(name: str, quick: bool) -> results.Result:
    part = PARTS[name]
    print(f"measuring {name}", *[part] * isinstance(part, Bench), sep=": ", file=sys.stderr)
    result, start = results.Result(machine=results.machine()), time.monotonic()
    try:
        part(result, quick)
    except SkippedError as error:
        result.gaps.append(f"skipped: {error}")
    except Exception as error:  # Whatever went wrong, the other parts still run.
        traceback.print_exc()
        result.gaps.append(f"failed: {error}".partition("\n")[0])
    took = f"{name} took {time.monotonic() - start:.0f} s"
    print(took, *result.gaps, sep="; ", file=sys.stderr)
    return result


def main() -> int:
    args = _arguments()
    failed = False
    for setting in _SETTINGS:
        os.environ.pop(f"NETSUM_{setting}", None)
    try:
        saved = results.load(args.results) if args.results else {}
        for name in [] if args.render else dict.fromkeys(args.names or PARTS):
            result = _measure(name, args.quick)
            failed |= result.failed
            # A machine that must skip a part leaves the figures of one that could run it.
            if result.measured or result.failed or not (name in saved and saved[name].measured):
                saved[name] = result
                if args.results:
                    saved = results.merge(args.results, name, result)
        if args.quick:  # The tables would name work that was not done.
            return int(failed)
        print(*page.tables(saved).values(), page.losses_table(saved), sep="\n\n")
        if args.page:
            page.rewrite(args.page, saved)
    except (OSError, ValueError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2
    return int(failed)


if __name__ == "__main__":
    sys.exit(exit_status(main))
