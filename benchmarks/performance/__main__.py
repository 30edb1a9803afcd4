"""Measures netsum and its peers, prints the targets, and rewrites docs/performance.md."""

import argparse
import sys
import time
from pathlib import Path

from benchmarks.performance import page, results, targets
from benchmarks.performance.measurements import MEASUREMENTS, SkippedError
from netsum import Error
from netsum_cc import BuildError
from netsum_cli.errors import CommandError
from netsum_testbed import TestbedError

ROOT = Path(__file__).parents[2]
RESULTS = Path(__file__).with_name("results.json")
PAGE = ROOT / "docs" / "performance.md"


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    names = ", ".join(MEASUREMENTS)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{names} (default: all)")
    parser.add_argument("--results", type=Path, metavar="FILE", help="merge into this file instead")
    parser.add_argument("--page", type=Path, metavar="FILE", help="rewrite this page instead")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--render", action="store_true", help="measure nothing")
    mode.add_argument("--quick", action="store_true", help="tiny runs, to try the harness")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in MEASUREMENTS]:
        parser.error(f"no measurement is named {unknown[0]!r}; choose from {names}")
    # The page shows the committed results, and those come from whole runs.
    if not (args.results or args.quick):
        args.results, args.page = RESULTS, args.page or PAGE
    return args


def _measure(name: str, quick: bool) -> results.Result:
    print(f"measuring {name}", file=sys.stderr)
    result, start = results.Result(machine=results.machine()), time.monotonic()
    try:
        MEASUREMENTS[name](result, quick)
    except SkippedError as error:
        result.gaps.append(f"skipped: {error}")
    except (CommandError, Error, TestbedError, BuildError, RuntimeError) as error:
        result.gaps.append(f"failed: {error}")
    took = f"{name} took {time.monotonic() - start:.0f} s"
    print(took, *result.gaps, sep="; ", file=sys.stderr)
    return result


def main() -> int:
    args = _arguments()
    failed = False
    try:
        saved = results.load(args.results) if args.results else {}
        for name in [] if args.render else dict.fromkeys(args.names or MEASUREMENTS):
            saved[name] = _measure(name, args.quick)
            failed |= any(gap.startswith("failed") for gap in saved[name].gaps)
            if args.results:
                saved = results.merge(args.results, name, saved[name])
        print(page.targets_table(targets.judge(saved)), page.losses_table(saved), sep="\n\n")
        if args.page:
            page.rewrite(args.page, saved)
    except (OSError, ValueError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
