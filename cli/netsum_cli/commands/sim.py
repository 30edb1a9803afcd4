"""Runs a scenario's jobs on the real engine, P4 and policies in simulated time, and compares the
policies. Every sum is checked."""

import argparse
import importlib.util
import json
import logging
import time

from netsum_cli.arguments import add_json, checked, list_of, path, whole_number
from netsum_cli.display.comparison import comparison_table
from netsum_cli.errors import CommandError, UsageError, say

_QUIET_SECONDS = 3.0


def _sweep(text: str) -> tuple[str, list[str]]:
    key, _, listed = text.partition("=")
    values = [value.strip() for value in listed.split(",")]
    if not (key.strip() and all(values)):
        raise ValueError(f"{text!r} is not KEY=VALUE[,VALUE...], such as jobs=2,4,8")
    return key.strip(), list(dict.fromkeys(values))


def _name(text: str) -> str:
    if not text:
        raise ValueError("a policy needs a name")
    return text


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "scenario",
        metavar="SCENARIO",
        help="a YAML file, or smoke, philly, philly-day, dsa, models, shared, testbed, racks, "
        "racks-shared, pool or pool-wide",
    )
    add(
        "--policy",
        type=list_of(_name),
        action="extend",
        metavar="A[,B...]",
        help="contenders, policies or FILE.py:Class (default: the scenario's)",
    )
    add(
        "--sweep",
        type=checked(_sweep),
        action="append",
        metavar="KEY=V[,V...]",
        help="values for a scenario's key or a policy's parameter, such as memory=1MB,5MB or "
        "netsum.layer_cap=0,32; several make a grid",
    )
    add("--seeds", type=whole_number(1, 1000), default=1, metavar="N", help="seeds (default: 1)")
    add("--seed", type=whole_number(0, 1 << 32), default=0, metavar="S", help="the first seed")
    add(
        "--tune",
        type=path,
        metavar="FILE",
        help="search for the baselines' settings; keep them here",
    )
    add("--plot", type=path, metavar="DIR", help="draw the figures and write their CSV here")
    add("--record", type=path, metavar="DIR", help="write the runs' time series here, as CSV")
    add("--processes", type=whole_number(1, 1024), metavar="N", help="default: one for each core")
    add_json(parser)


class _Progress:
    """A line every few seconds, so a short run says nothing."""

    def __init__(self) -> None:
        self._began = self._said = time.monotonic()

    def __call__(self, what: str, done: int, total: int) -> None:
        if (now := time.monotonic()) - self._said >= _QUIET_SECONDS:
            self._said = now
            say(f"{done:,} of {total:,} {what} done, after {now - self._began:,.0f} s")


def execute(args: argparse.Namespace) -> int:
    for module in ("simpy", "scipy", *(["matplotlib"] if args.plot else [])):
        if importlib.util.find_spec(module) is None:
            raise UsageError(f"the simulator needs {module}: pip install 'netsum[sim]'")
    from netsum_sim import report, scenario, study, tuning
    from netsum_sim.errors import ScenarioError, SimulationError

    # A failure in a simulated controller ends the run, and is said then.
    logging.getLogger("netsum_controller.recorder").addHandler(logging.NullHandler())
    sweep = dict(args.sweep or [])
    if len(sweep) < len(args.sweep or []):
        raise UsageError("--sweep names a key twice")
    try:
        chosen = scenario.load(args.scenario)
        for folder in filter(None, (args.plot, args.record)):
            folder.mkdir(parents=True, exist_ok=True)
        seeds = range(args.seed, args.seed + args.seeds)
        rows = study.run(
            chosen,
            args.policy or (),
            sweep,
            seeds,
            tune=tuning.Store(args.tune) if args.tune else None,
            ceiling=True,
            record=bool(args.record),
            processes=args.processes,
            progress=_Progress(),
        )
        found = report.records(rows)
        asked = [record for record, row in zip(found, rows, strict=True) if row.asked]
        print(json.dumps(asked, indent=2) if args.json else comparison_table(found), flush=True)
        if args.record:
            report.write_series(rows, seeds, args.record)
            say(f"the time series are in {args.record}")
        if args.plot:
            from netsum_sim import plots

            plots.draw(found, args.plot)
            say(f"the figures and their numbers are in {args.plot}")
    except ScenarioError as error:
        raise UsageError(str(error)) from None
    except (SimulationError, MemoryError) as error:
        raise CommandError(str(error)) from None
    if untuned := dict.fromkeys(r.policy for r in rows if r.untuned):
        say(f"{', '.join(untuned)}: not tuned for this scenario; --tune FILE searches")
    for policies in report.ties(rows):
        say(
            f"{', '.join(policies)}: every job took exactly the same time; if they should differ, "
            "try less `memory` or a shorter `tick`, and see what each decided with --record"
        )
    return 0
