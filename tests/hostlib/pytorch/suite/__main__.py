"""Runs PyTorch's tests of a backend on Gloo, and on netsum in shared memory and through a switch.

It fails unless netsum passes, on both paths, every test that Gloo passes.
"""

import argparse
import multiprocessing
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatchcase
from functools import partial

from hostlib.pytorch.suite import carriers, harness

from netsum_cli.fabric.embedded import embedded_fabric
from netsum_cli.fabric.options import FabricOptions

_SHOWN = 3000
"""How much of a failed test's output is printed."""


def _run_on_netsum(path, controller, test):
    outcome = harness.run(test, "netsum", controller)
    if outcome.verdict == "passed" and (fault := carriers.fault(test, path, outcome.ranks)):
        return harness.Outcome("failed", fault)
    return outcome


def run(tests, workers):
    """The tests' outcomes on Gloo and on each path. netsum runs what Gloo does not skip."""
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:

        def each(function, tests):
            return dict(zip(tests, pool.map(function, tests), strict=True))

        # This forks the workers, before the fabric has threads.
        gloo = each(partial(harness.run, backend="gloo"), tests)
        outcomes, ran = {"Gloo": gloo}, [test for test in tests if gloo[test].verdict != "skipped"]
        with embedded_fabric(FabricOptions()) as address:
            for path in carriers.PATHS:
                controller = address if path == "switch" else ""
                outcomes[path] = gloo | each(partial(_run_on_netsum, path, controller), ran)
    return outcomes


def misses(outcomes):
    """Each path and test that falls short of Gloo."""
    passed = [test for test, outcome in outcomes["Gloo"].items() if outcome.verdict == "passed"]
    pairs = [(path, test) for path in carriers.PATHS for test in passed]
    return [(path, test) for path, test in pairs if outcomes[path][test].verdict != "passed"]


def report(outcomes):
    for path, by_test in outcomes.items():
        for test, outcome in by_test.items():
            if outcome.verdict == "failed" or (path, test) in misses(outcomes):
                print(f"--- {test} {outcome.verdict} ({path})\n{outcome.detail[:_SHOWN]}\n")
    skips = Counter(o.detail for o in outcomes["Gloo"].values() if o.verdict == "skipped")
    for reason, count in skips.most_common():
        print(f"{count:4} skipped: {reason}")
    print(f"\n{'':22}passed  failed  skipped  netsum's calls  handed to Gloo")
    for path, by_test in outcomes.items():
        counts = Counter(outcome.verdict for outcome in by_test.values())
        row = f"{counts['passed']:6}{counts['failed']:8}{counts['skipped']:9}"
        if field := carriers.PATHS.get(path):
            ranks = [rank for outcome in by_test.values() for rank in outcome.ranks]
            own, handed = (carriers.calls(ranks, each).total() for each in (field, "gloo_calls"))
            path, row = f"netsum, {path}", f"{row}{own:16}{handed:16}"
        print(f"{path:22}{row}")


def main():
    parser = argparse.ArgumentParser(prog="make pytorch-suite", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="tests, such as '*barrier*'")
    workers = min(len(os.sched_getaffinity(0)) + 1, 6)
    parser.add_argument("--workers", type=int, default=workers, help="tests that run at once")
    options, names = parser.parse_args(), harness.names()
    for pattern in options.patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            parser.error(f"no test matches {pattern!r}")
    tests = [name for name in names if any(fnmatchcase(name, p) for p in options.patterns)]
    report(outcomes := run(tests, options.workers))
    if missed := misses(outcomes):
        sys.exit(f"netsum misses {len({test for _, test in missed})} tests that Gloo passes")
    if not any(outcome.verdict == "passed" for outcome in outcomes["Gloo"].values()):
        sys.exit("Gloo passes none of these tests, so they prove nothing")


if __name__ == "__main__":
    main()
