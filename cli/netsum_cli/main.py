"""The entry point: picks the subcommand, and turns its failures into messages and exit statuses."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Callable, Sequence

from netsum_cli.commands import COMMANDS
from netsum_cli.errors import BAD_USAGE, CommandError, Interrupted, raise_on_signals, say


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="netsum", description="Shared in-network aggregation for distributed training."
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(f"netsum_cli.commands.{name}")
            subparser.description = module.__doc__
            subparser.set_defaults(execute=module.execute)
            module.configure(subparser)
    return parser


def _execute(argv: Sequence[str]) -> int:
    parser = _parser(argv[0] if argv else None)
    args = parser.parse_args(argv)
    if args.version:
        from importlib.metadata import version

        print(f"netsum {version('netsum')}")
        return 0
    if "execute" not in args:
        parser.print_help(sys.stderr)
        return BAD_USAGE
    status: int = args.execute(args)
    return status


def exit_status(command: Callable[[], int]) -> int:
    """Runs a command in the main thread, and reports its failure or interruption in one line."""
    raise_on_signals()
    # gRPC's own log repeats errors that are reported here in plainer words.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        status = command()
        sys.stdout.flush()
        return status
    except CommandError as error:
        say(str(error))
        return error.status
    except Interrupted as interrupt:
        say(f"stopped by {signal.Signals(interrupt.number).name}")
        return 128 + interrupt.number
    except BrokenPipeError:
        # The reader has gone. Without this, Python fails again when it flushes stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        if not error.filename:
            raise
        say(f"{error.filename}: {error.strerror}")
        return BAD_USAGE


def main() -> int:
    return exit_status(lambda: _execute(sys.argv[1:]))
