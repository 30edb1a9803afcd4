"""Trains two models with quarter precision and with its peers, and rewrites docs/performance.md.

python -m benchmarks.quality --subjectivity FOLDER

It makes only the runs that the results file lacks. To measure again, delete their lines.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.performance import page
from benchmarks.performance.results import machine
from benchmarks.quality import report, runs
from benchmarks.quality.runs import SEEDS, TASKS, Run
from netsum_cli.main import exit_status
from netsum_testbed import TestbedError

RESULTS = Path(__file__).with_name("results.jsonl")
PAGE = Path(__file__).parents[2] / "docs" / "performance.md"


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.quality",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, debian = parser.add_argument, Path("/usr/share/datasets/fashion-mnist")
    add("--subjectivity", type=Path, metavar="FOLDER", help="has plot.tok.gt9.5000")
    add("--fashion-mnist", type=Path, default=debian, metavar="FOLDER", help=f"default: {debian}")
    add("--models", nargs="+", choices=TASKS, default=list(TASKS))
    add("--methods", nargs="+", help="float32, float16, quarter or powersgd-RANK-PLAINSTEPS")
    add("--seeds", nargs="+", type=int, choices=SEEDS, default=SEEDS)
    add("--gloo-devices", nargs="+", type=int, choices=(1, 2), default=(1, 2), help="to time")
    add("--only", choices=("accuracy", "time", "render"), help="render measures nothing")
    add("--results", type=Path, default=RESULTS, metavar="FILE", help="leaves the page alone")
    return parser.parse_args()


def timed_steps(model: str, method: str) -> int:
    """Enough that their second half is like the rest of a whole run."""
    _, plain = runs.powersgd(method) or (0, 0)
    # Quarter skips BERT's embeddings while they are zero, and its feedback fills them in.
    enough = 50 if model == "convnet" or method == "quarter" else 12 if plain else 6
    return max(enough, 2 * plain + 4)


def _wanted(args: argparse.Namespace) -> Iterator[Run]:
    for model in args.models:
        for method in args.methods or TASKS[model].methods:
            runs.title(method)
            if args.only in (None, "accuracy"):
                yield from (Run(model=model, method=method, seed=seed) for seed in args.seeds)
            if args.only in (None, "time"):
                steps = timed_steps(model, method)
                for devices in [1] if method == "quarter" else args.gloo_devices:
                    yield Run(model=model, method=method, timed_steps=steps, gloo_devices=devices)


def _measure(args: argparse.Namespace) -> None:
    done, label = {run.key for run in runs.load(args.results)}, {"machine": machine()}
    missing = {r.key: r.model_copy(update=label) for r in _wanted(args) if r.key not in done}
    if not args.subjectivity and any(run.model == "bert" for run in missing.values()):
        raise ValueError("bert needs --subjectivity FOLDER: see benchmarks/README.md")
    folders = {"bert": args.subjectivity, "convnet": args.fashion_mnist}
    for timed in (False, True):
        if planned := [run for run in missing.values() if bool(run.timed_steps) == timed]:
            from benchmarks.quality.launch import measure

            print(f"quality: {len(planned)} {'timed' if timed else 'whole'} runs", file=sys.stderr)
            measure(planned, folders, args.results)


def main() -> int:
    args = _arguments()
    try:
        _measure(args)
        saved = runs.load(args.results)
        tables = {f"quality {model}": report.table(saved, model) for model in TASKS}
        print(*tables.values(), sep="\n\n")
        if args.results == RESULTS:
            from benchmarks.quality.plot import draw

            page.fill(PAGE, tables)
            draw(saved, PAGE.parent / "images" / "time-to-accuracy.png")
    except (ValueError, TestbedError) as error:
        print(f"quality: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(exit_status(main))
