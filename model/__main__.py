"""The model checker's command, which fails unless each instance gives the expected verdict."""

import argparse
import shutil
import sys
from pathlib import Path

from model import calls, instances
from model.instances import Case
from model.verifier import PROTOCOL, Verifier

BUILD = Path(__file__).parents[1] / "build/model"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m model", description=__doc__)
    parser.add_argument("text", nargs="?", default="", help="only cases with this in their name")
    parser.add_argument("--trail", action="store_true", help="print the steps to each violation")
    arguments = parser.parse_args()
    suites = [
        (model, [case for case in cases if arguments.text in case.name])
        for model, cases in (
            (PROTOCOL, (*instances.SMALL, *instances.LARGE)),
            (calls.QUEUE, (*calls.SMALL, *calls.LARGE)),
        )
    ]
    if not any(cases for _, cases in suites):
        parser.error(f"no case has {arguments.text!r} in its name")
    if not shutil.which("spin"):
        parser.error("spin is not on PATH (Debian and Ubuntu: apt install spin)")

    failures = sum(
        _search(Verifier(BUILD, model=model), cases, arguments.trail)
        for model, cases in suites
        if cases
    )
    return int(failures > 0)


def _search(verifier: Verifier, cases: list[Case], trail: bool) -> int:
    failures = 0
    for case in cases:
        search = verifier.search(case.instance)
        extent = "holds, exhaustive" if search.exhaustive else "not finished"
        verdict = f"breaks {search.violated}" if search.violated else extent
        failed = not search.shows(case.violated)
        failures += failed
        mark = "FAIL" if failed else "ok"
        print(f"{mark:4} {search.states:>10,} states  {verdict:19}  {case.name}", flush=True)
        if search.violated and trail:
            print(verifier.replay(case.instance))
    return failures


if __name__ == "__main__":
    sys.exit(main())
