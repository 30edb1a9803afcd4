"""Builds a Mininet network, starts the switches and the controller, and gives Mininet's prompt.
With -- CMD it runs CMD once on every host, as one job, and then ends."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from netsum_cli.arguments import add_choice, add_engine, add_json, engine_environment, path
from netsum_cli.errors import FAILED, UsageError, say
from netsum_cli.fabric.options import FabricOptions, add_fabric_options

if TYPE_CHECKING:
    from netsum_testbed import Testbed, Topology

_MECHANISMS = {
    "spraying": "send all of a group's chunks to one spine",
    "layer_queues": "put every layer's packets in one queue",
    "selective_dropping": "drop only what finds its queue full",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s [TOPOLOGY] [--switch SWITCH] [OPTIONS] [FABRIC] [-- CMD...]\n"
        "       %(prog)s --scenario FILE [--policy A,B] [--seed S]\n"
        "                      [--tune FILE] [--record DIR] [--json]"
    )
    add_choice(parser, "--switch", ("embedded", "bmv2"), "default: bmv2 where it is installed")
    parser.add_argument("--pcap", type=path, metavar="DIR", help="capture each port's packets")
    for name, instead in _MECHANISMS.items():
        flag = f"--no-{name.replace('_', '-')}"
        parser.add_argument(flag, action="append_const", const=name, dest="without", help=instead)
    parser.add_argument(
        "--scenario", metavar="FILE", help="run a simulator scenario, or a built-in one, for real"
    )
    parser.add_argument(
        "--record", type=path, metavar="DIR", help="write a scenario's time series here, as CSV"
    )
    parser.add_argument(
        "--tune", type=path, metavar="FILE", help="the baselines' settings, as in netsum sim"
    )
    add_json(parser)
    add_engine(parser)
    add_fabric_options(parser)
    parser.add_argument(
        "rest",
        nargs=argparse.REMAINDER,
        metavar="TOPOLOGY",
        help="a YAML file, star:N for N hosts (default: star:4), or leaf-spine:SxLxH for S "
        "spines and L leaves of H hosts",
    )
    parser.set_defaults(parser=parser)


def _topology_and_command(args: argparse.Namespace) -> tuple[str, list[str]]:
    """argparse cannot tell an optional positional from the word after --, so it parses twice."""
    topology = "star"
    if args.rest and args.rest[0] != "--":
        topology = args.rest[0]
        args.parser.parse_args(args.rest[1:], args)
    if args.rest == ["--"] or args.rest[:1] not in ([], ["--"]):
        raise UsageError("a command follows --, as in: netsum testbed star:2 -- python train.py")
    return topology, args.rest[1:]


def _hints(topology: "Topology") -> str:
    first, pair = topology.hosts[0], ",".join(topology.hosts[:2])
    script = "examples/digits.py" if Path("examples/digits.py").exists() else "python train.py"
    listed = {
        f"job {name}": f"start the topology's job on {','.join(job.hosts)}"
        for name, job in topology.jobs.items()
        if job.command and job.start is None
    }
    hints = {
        "pingall": "check that the hosts reach each other",
        **(listed or {f"job a {pair} {script}": "start a job in the background"}),
        f"{first} netsum status": "see the slots and the jobs; also in another terminal",
        f"{first} netsum policy set static": "change how jobs share the slots",
        "traffic": "see the bytes on each link",
        "wait": "wait for the jobs",
        "exit": "stop everything",
    }
    width = max(map(len, hints))
    return "Try:\n" + "".join(f"  {line:{width}}  {does}\n" for line, does in hints.items())


def _prompt(testbed: "Testbed", environment: dict[str, str]) -> int:
    from netsum_cli.launch.testbeds import BackgroundJobs

    say(f"the live page is at {testbed.web_url}")
    print(_hints(testbed.plan.topology), file=sys.stderr, flush=True)
    with BackgroundJobs(testbed, environment) as jobs:
        jobs.schedule()
        understood = testbed.prompt(jobs, environment)
    # Someone at a terminal has seen the failure already. A script has only the status.
    return FAILED if (jobs.failed or not understood) and not sys.stdin.isatty() else 0


def execute(args: argparse.Namespace) -> int:
    described, command = _topology_and_command(args)
    if args.scenario is not None:
        from netsum_cli.scenario import command as scenario

        return scenario.execute(args, described != "star" or bool(command))
    for flag in ("json", "record", "tune"):
        if getattr(args, flag):
            raise UsageError(f"--{flag} goes with --scenario")

    from netsum_cli.launch.job import run_job
    from netsum_cli.launch.testbeds import running_testbed, workers_on
    from netsum_cli.launch.workers import default_name, runnable
    from netsum_testbed import TestbedError, default_switch, load_topology, requirements

    command = command and runnable(command, requirements.search_path())
    environment = engine_environment(args)
    switch = args.switch or default_switch()
    try:
        topology = load_topology(described)
        if command and (timed := ", ".join(topology.timed_jobs)):
            raise UsageError(
                f"a command cannot go with the jobs that have a `start` in {described}: {timed}. "
                "List it among them, or leave it out"
            )
        options = FabricOptions.from_args(args)
        with running_testbed(topology, switch, options, args.pcap, args.without or ()) as testbed:
            print(f"NETSUM_CONTROLLER={testbed.controller}", flush=True)
            if not command:
                return _prompt(testbed, environment)
            job = default_name(command)
            run_job(workers_on(testbed, topology.hosts, command, job=job, environment=environment))
    except TestbedError as error:
        raise UsageError(str(error)) from None
    return 0
