"""Runs a scenario under each of its policies, and reports as netsum sim does."""

import argparse
import importlib.util
import json
from dataclasses import replace
from typing import TYPE_CHECKING

from netsum_cli.arguments import engine_environment
from netsum_cli.display.comparison import comparison_table
from netsum_cli.errors import CommandError, UsageError, say
from netsum_cli.fabric.options import FabricOptions

if TYPE_CHECKING:
    from netsum_testbed.plan import SwitchKind


def _check_flags(args: argparse.Namespace, positional: bool) -> None:
    flags = [
        f for f in FabricOptions.from_args(args).flags_given() if f not in ("--policy", "--seed")
    ]
    flags += [f"--no-{name.replace('_', '-')}" for name in args.without or ()]
    flags += ["--pcap"] * bool(args.pcap) + ["a topology or a command"] * positional
    if flags:
        raise UsageError(f"{', '.join(flags)} cannot go with --scenario, which describes the run")
    if args.policy is not None and not all(name.strip() for name in args.policy.split(",")):
        raise UsageError("--policy takes names with commas between them, such as static,none")
    if args.record and args.switch == "bmv2":
        raise UsageError("--record needs the embedded switch, as BMv2's links count no losses")


def execute(args: argparse.Namespace, positional: bool) -> int:
    """Runs a scenario on a testbed.

    The simulator goes first: it settles each contender's settings, and bounds the waits.

    positional says whether a topology or a command was given too.
    """
    _check_flags(args, positional)
    if importlib.util.find_spec("simpy") is None:
        raise UsageError("a scenario needs simpy: pip install 'netsum[sim]'")
    from netsum import settings
    from netsum_cli.launch.testbeds import require
    from netsum_cli.scenario import limits, run
    from netsum_controller.server.service import TICK_SECONDS
    from netsum_sim import report, scenario, study, tuning
    from netsum_sim.errors import ScenarioError, SimulationError

    seed = args.seed or 0
    switch: SwitchKind = args.switch or "embedded"
    try:
        engine = settings.engine(args.engine)
    except ValueError as error:
        raise UsageError(f"NETSUM_ENGINE: {error}") from None
    try:
        chosen = scenario.load(args.scenario)
        names = (
            [name.strip() for name in args.policy.split(",")] if args.policy else chosen.policies
        )
        limits.check(chosen, names, engine)
        require(switch)
        if args.record:
            args.record.mkdir(parents=True, exist_ok=True)
        store = tuning.Store(args.tune) if args.tune else None
        chosen = chosen.model_copy(update={"tick": TICK_SECONDS})
        rows = study.run(chosen, names, seeds=[seed], tune=store, ceiling=True, processes=1)
    except ScenarioError as error:
        raise UsageError(str(error)) from None
    except SimulationError as error:
        raise CommandError(str(error)) from None

    measured, environment = [], {"OPENBLAS_NUM_THREADS": "1", **engine_environment(args)}
    for row in rows:
        [predicted] = row.outcomes
        outcome = run.run(
            chosen,
            row.contender,
            seed,
            predicted=predicted,
            switch=switch,
            environment=environment,
            record=bool(args.record),
        )
        say(f"{row.policy}: a mean of {outcome.mean:.2f} s, and {predicted.mean:.2f} s simulated")
        measured.append(replace(row, outcomes=[outcome]))
    found = report.records(measured)
    for record, row in zip(found, rows, strict=True):
        record["predicted"] = row.outcomes[0].mean
        record["runs"][0]["frames"] = None
    asked = [record for record, row in zip(found, rows, strict=True) if row.asked]
    print(json.dumps(asked, indent=2) if args.json else comparison_table(found), flush=True)
    if args.record:
        report.write_series(measured, [seed], args.record)
        say(f"the time series are in {args.record}")
    return 0
