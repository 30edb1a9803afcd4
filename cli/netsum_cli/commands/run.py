"""Runs a command as N workers of one job. Uses the controller in NETSUM_CONTROLLER, or else starts
a private fabric and removes it afterwards.

A .py file that is not executable runs with netsum's own Python. Rank 0 gets the standard input.
OMP_NUM_THREADS is 1 if it is unset and there are several workers. Ctrl-C and SIGTERM are passed on
to the workers, and a second Ctrl-C kills them.
"""

import argparse

from netsum_cli.arguments import add_engine, checked, engine_environment, whole_number, worker_count
from netsum_cli.errors import UsageError
from netsum_cli.fabric.options import FabricOptions, add_fabric_options
from netsum_cli.launch.job import controller_for, run_job
from netsum_cli.launch.workers import Workers, default_name, runnable
from netsum_protocol.launches import MAX_NAME
from netsum_protocol.wire import MAX_RANKS


def _world_size(text: str) -> int:
    if text.strip().isdecimal() and int(text) > MAX_RANKS:
        from netsum import settings  # loads NumPy, which few launches need
        from netsum.local.library import MOST_RANKS

        if checked(lambda _: settings.hierarchy())(text) != "on":
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a whole number from 1 to {MAX_RANKS}: set NETSUM_HIERARCHY=1 for "
                f"up to {MOST_RANKS} workers"
            )
        return whole_number(1, MOST_RANKS)(text)
    return worker_count(text)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s -n N [--job NAME] [--engine ENGINE] [FABRIC] -- CMD..."
    parser.add_argument(
        "-n", "--workers", type=_world_size, required=True, metavar="N", help="the world size"
    )
    parser.add_argument("--job", metavar="NAME", help="default: the script's name and a suffix")
    add_engine(parser)
    add_fabric_options(parser)
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="CMD", help="a program, or a Python script"
    )


def execute(args: argparse.Namespace) -> int:
    words = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not words:
        raise UsageError("name a command to run: netsum run -n 2 -- python train.py")
    command = runnable(words)
    if args.job is not None and not args.job.strip():
        raise UsageError("--job needs a name")
    if args.job and (len(args.job) > MAX_NAME or not args.job.isprintable()):
        raise UsageError(f"--job takes a name of at most {MAX_NAME} printable characters")
    with controller_for(FabricOptions.from_args(args), "run") as controller:
        run_job(
            Workers(
                command,
                args.workers,
                job=args.job.strip() if args.job else default_name(command),
                controller=controller,
                environment=engine_environment(args),
            )
        )
    return 0
