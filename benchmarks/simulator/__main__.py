"""Runs studies, stores and prints their results, and rewrites docs/simulator.md from them."""

import argparse
import json
import resource
import sys
from importlib import metadata
from pathlib import Path

from benchmarks.simulator.studies import STUDIES

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[2] / "docs/simulator.md"


def _cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def _measure(name: str, search: bool, processes: int | None) -> None:
    def progress(what: str, done: int, total: int) -> None:
        print(f"{name}: {done} of {total} {what}", file=sys.stderr)

    began = _cpu_seconds()
    found = STUDIES[name].run(search, processes, progress)
    for record in found:
        jobs = (job for run in record["runs"] for job in run["jobs"])
        record["worst_slowdown"] = max((j["seconds"] - j["waited"]) / j["alone"] for j in jobs)
    frames = sum(run["frames"] for record in found for run in record.pop("runs"))
    rows = ",\n".join(map(json.dumps, found))
    version = f'"netsum": "{metadata.version("netsum")}"'
    cost = f'"cpu_seconds": {_cpu_seconds() - began:.1f}, "frames": {frames}'
    RESULTS.mkdir(exist_ok=True)
    text = f'{{{version}, {cost}, "rows": [\n{rows}\n]}}\n'
    (RESULTS / f"{name}.json").write_text(text, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.simulator", description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"default: all of {', '.join(STUDIES)}")
    parser.add_argument("--page", action="store_true", help="run nothing: use the stored results")
    parser.add_argument("--no-search", action="store_true", help="use the settings at hand")
    parser.add_argument("--processes", type=int, help="default: one for each core")
    args = parser.parse_args()
    if unknown := set(args.studies) - set(STUDIES):
        parser.error(f"no study is named {min(unknown)!r}")
    for name in () if args.page else args.studies or STUDIES:
        _measure(name, not args.no_search, args.processes)

    from benchmarks.simulator import page

    results = {path.stem: json.loads(path.read_bytes()) for path in RESULTS.iterdir()}
    print(page.report(results))
    page.rewrite(PAGE, results)


if __name__ == "__main__":
    main()
