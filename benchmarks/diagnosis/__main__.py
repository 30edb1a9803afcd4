"""Puts seeded faults into jobs, and reads their verdicts. Exits with 1 if a target is missed."""

import argparse
import logging
import sys
from collections.abc import Iterator
from pprint import pprint

from benchmarks.diagnosis import report, simulated
from benchmarks.diagnosis.cases import Case
from benchmarks.diagnosis.draw import draw
from benchmarks.diagnosis.fixed import FIXED
from benchmarks.diagnosis.scoring import Score, score

_FIRST_HELD_OUT = 1_000_000


def _cases(args: argparse.Namespace) -> list[Case]:
    fixed = {case.name: case for case in FIXED}
    first = _FIRST_HELD_OUT if args.held_out else 0
    names = args.seed or [*fixed, *range(first, first + args.seeds)]
    cases = [fixed.get(name) or draw(int(name), 16) for name in names]
    return [case for case in cases if not args.kind or case.kind in args.kind]


def _scores(cases: list[Case], trace: bool) -> Iterator[Score]:
    for case in cases:
        yield score(case, simulated.run(case, trace), simulated.run, measure=case not in FIXED)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.diagnosis", description=__doc__)
    parser.add_argument("--seed", nargs="+", help="run only these seeds, or fixed cases")
    parser.add_argument("--seeds", type=int, default=200, help="how many to run")
    parser.add_argument("--kind", nargs="+", help="run only these rows of the table")
    parser.add_argument("--held-out", action="store_true", help="not the seeds for development")
    parser.add_argument("--trace", action="store_true", help="print each case and its verdicts")
    args = parser.parse_args()

    logging.disable(logging.WARNING)
    scores = []
    for each in _scores(_cases(args), args.trace):
        scores.append(each)
        if args.trace:
            pprint(each.case)
            for time, verdict in each.reading.trace:
                print(f"{time:4.0f} s {verdict.cause}: {verdict.text}")
        if args.seed or each.blamed or (each.counts and not each.right):
            print(report.describe(each), flush=True)
    if not args.seed:
        print("", report.confusion(scores), "", *report.summary(scores), sep="\n")
    right, blamed = report.rates(scores)
    return int(right < report.LEAST_RIGHT or blamed >= report.MOST_BLAMED)


if __name__ == "__main__":
    sys.exit(main())
