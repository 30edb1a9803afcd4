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


def execute(args: argparse.Namespace, positional: bool) -> int:
    """Runs a scenario on a testbed.

    The simulator goes first: it settles each contender's settings, and bounds the waits.

    positional says whether a topology or a command was given too.
    """
    _check_flags(args, positional)
    if importlib.util.find_spec("simpy") is None:
        raise UsageError("a scenario needs simpy: pip install 'netsum[sim]'")
    from netsum_cli.launch.testbeds import require
    from netsum_cli.scenario import limits, run
    from netsum_sim import report, scenario, study
    from netsum_sim.errors import ScenarioError, SimulationError

    seed = args.seed or 0
    switch: SwitchKind = args.switch or "embedded"
    try:
        chosen = scenario.load(args.scenario)
        names = (
            [name.strip() for name in args.policy.split(",")] if args.policy else chosen.policies
        )
        limits.check(chosen, names)
        require(switch)
        rows = study.run(chosen, names, seeds=[seed], processes=1)
    except ScenarioError as error:
        raise UsageError(str(error)) from None
    except SimulationError as error:
        raise CommandError(str(error)) from None

    measured, environment = [], {"OPENBLAS_NUM_THREADS": "1", **engine_environment(args)}
    for row in rows:
        [predicted] = row.outcomes
        outcome = run.run(
            chosen, row.contender, seed, predicted=predicted, switch=switch, environment=environment
        )
        say(f"{row.policy}: a mean of {outcome.mean:.2f} s, and {predicted.mean:.2f} s simulated")
        measured.append(replace(row, outcomes=[outcome]))
    found = report.records(measured)
    for record in found:
        record["runs"][0]["frames"] = None
    print(json.dumps(found, indent=2) if args.json else comparison_table(found))
    return 0
