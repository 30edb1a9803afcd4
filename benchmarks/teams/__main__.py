"""How much of its speed one honest job keeps beside a team of eight with false hints.

Exits with 1 if that is under 90% of its speed beside one honest job.
"""

import argparse
import sys
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.performance.page import fill, markdown_table
from benchmarks.teams import real, simulated
from benchmarks.teams.cases import CASES, GREEDY_JOBS, REAL_CASES, Case, Lineup, Speeds

PAGE = Path(__file__).parents[2] / "docs/simulator.md"
TARGET = 0.9
_HEADER = ("Shared", "Kept", "Kept, no teams", "Total, over no teams", "Blue / red at 3:1")


class Figures(NamedTuple):
    """The columns of one case, from one seed."""

    kept: float
    control: float
    total: float
    weighted: float


def measure(case: Case, seed: int | None) -> Figures:
    """With no seed, by real processes."""

    def speeds(lineup: Lineup) -> Speeds:
        found = real.run(case, lineup) if seed is None else simulated.run(case, lineup, seed)
        print(f"{case.name}, {lineup}: blue {found.blue:.3f}, red {found.red:.3f}", file=sys.stderr)
        return found

    one, eight = (speeds(Lineup(jobs)) for jobs in (1, GREEDY_JOBS))
    plain_one, plain_eight = (speeds(Lineup(jobs, None)) for jobs in (1, GREEDY_JOBS))
    weighted = speeds(Lineup(GREEDY_JOBS, 3))
    return Figures(
        kept=eight.blue / one.blue,
        control=plain_eight.blue / plain_one.blue,
        total=sum(eight) / sum(plain_eight),
        weighted=weighted.blue / weighted.red,
    )


def _row(case: Case, runs: list[Figures]) -> list[str]:
    """Means, and for the target also the worst seed's."""
    kept, *others = (f"{fmean(column):.2f}" for column in zip(*runs, strict=True))
    worst = f" ({min(run.kept for run in runs):.2f})" if len(runs) > 1 else ""
    return [case.shared, kept + worst, *others]


def main() -> int:
    names = [case.name for case in CASES]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.teams", description=__doc__)
    parser.add_argument("--case", action="append", choices=names, help="may be repeated")
    parser.add_argument("--seeds", type=int, choices=range(1, 101), default=3, metavar="N")
    parser.add_argument("--real", action="store_true", help="with real processes, once")
    parser.add_argument("--page", action="store_true", help=f"write the table into {PAGE.name}")
    args = parser.parse_args()
    cases = {case.name: case for case in (REAL_CASES if args.real else CASES)}
    if unknown := set(args.case or ()) - cases.keys():
        parser.error(f"--real runs {', '.join(cases)}, and not {min(unknown)}")
    chosen = [cases[name] for name in args.case or cases]
    seeds = [None] if args.real else range(args.seeds)
    found = {case: [measure(case, seed) for seed in seeds] for case in chosen}
    table = markdown_table(_HEADER, (_row(case, runs) for case, runs in found.items()))
    print(table)
    if args.page:
        fill(PAGE, {"real teams" if args.real else "teams": table})
    return int(any(fmean(run.kept for run in runs) < TARGET for runs in found.values()))


if __name__ == "__main__":
    sys.exit(main())
