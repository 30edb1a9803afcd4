"""Puts seeded faults into jobs, and reads their verdicts. Exits with 1 if a target is missed."""

import argparse
import logging
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pprint import pprint

from benchmarks.diagnosis import real, report, simulated
from benchmarks.diagnosis.cases import Case
from benchmarks.diagnosis.draw import draw
from benchmarks.diagnosis.fixed import FIXED
from benchmarks.diagnosis.scoring import Score, score
from benchmarks.performance.page import fill
from benchmarks.performance.results import machine
from netsum_cli.errors import CommandError
from netsum_sim.errors import SimulationError
from netsum_testbed import TestbedError

_PAGE = Path(__file__).resolve().parents[2] / "docs" / "performance.md"
_FIRST_HELD_OUT = 1_000_000
_FIRST_REAL = 500_000
"""Added to the first seed, so that the two worlds have different cases."""


def _seed(text: str) -> str:
    names = [case.name for case in FIXED]
    if not (text.isdecimal() or text in names):
        raise argparse.ArgumentTypeError(f"give a whole number, or one of {', '.join(names)}")
    return text


def _cases(args: argparse.Namespace) -> list[Case]:
    fixed = {case.name: case for case in FIXED}
    first = _FIRST_HELD_OUT * args.held_out + _FIRST_REAL * args.real
    count = args.seeds or (45 if args.real else 270)
    cases = [
        fixed.get(name) or (real.adapted(draw(int(name), 5)) if args.real else draw(int(name), 16))
        for name in args.seed or [*([] if args.held_out else fixed), *range(first, first + count)]
    ]
    return [case for case in cases if not args.kind or case.kind in args.kind]


def _scores(cases: list[Case], args: argparse.Namespace) -> Iterator[Score | str]:
    """A case that could not be run gives the reason."""
    run = real.run if args.real else simulated.run

    def one(case: Case) -> Score | str:
        try:
            return score(case, run(case, args.trace), run, measure=case not in FIXED)
        except (CommandError, SimulationError, TestbedError, OSError) as error:
            return f"ERROR {case.name}: {error}"

    if not args.real:
        yield from map(one, cases)
        return
    with ThreadPoolExecutor(args.together) as threads:
        yield from threads.map(one, cases)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.diagnosis", description=__doc__)
    parser.add_argument("--seed", nargs="+", type=_seed, help="only these seeds, or fixed cases")
    parser.add_argument("--seeds", type=int, help="how many to run")
    parser.add_argument("--real", action="store_true", help="run processes, not the simulator")
    parser.add_argument("--together", type=int, default=4, help="how many real cases at once")
    parser.add_argument("--kind", nargs="+", help="run only these rows of the table")
    parser.add_argument("--held-out", action="store_true", help="not the seeds for development")
    parser.add_argument("--trace", action="store_true", help="print each case and its verdicts")
    parser.add_argument("--page", action="store_true", help=f"write the figures to {_PAGE.name}")
    args = parser.parse_args()
    if args.page and (not args.held_out or args.seed or args.seeds or args.kind):
        parser.error("--page is for a whole run with --held-out")
    if min(args.together, 1 if args.seeds is None else args.seeds) < 1:
        parser.error("--seeds and --together are at least 1")
    if not (cases := _cases(args)):
        parser.error("none of these seeds is of that kind")

    # The cases under way then end in order, and leave no process stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.disable(logging.WARNING)
    scores = []
    for each in _scores(cases, args):
        if isinstance(each, str):
            print(each, flush=True)
            continue
        scores.append(each)
        if args.trace:
            pprint(each.case)
            for time, verdict in each.reading.trace:
                print(f"{time:4.0f} s {verdict.cause}: {verdict.text}")
        if args.seed or each.blamed or (each.counts and not each.right):
            print(report.describe(each), flush=True)
    if lost := len(cases) - len(scores):
        print(f"{lost} of {len(cases)} cases could not be run")
    if not scores:
        return 1
    if not args.seed:
        print("", report.confusion(scores), "", *report.summary(scores), sep="\n")
    if args.page and not lost:
        marker, table = "real" if args.real else "simulated", report.table(scores)
        fill(_PAGE, {f"diagnosis {marker}": table + f"\n\nMeasured on {machine()}." * args.real})
    right, blamed = report.rates(scores)
    return int(lost > 0 or right < report.LEAST_RIGHT or blamed >= report.MOST_BLAMED)


if __name__ == "__main__":
    sys.exit(main())
