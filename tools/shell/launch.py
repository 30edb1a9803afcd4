"""Finds the switch, in netsum's environment, then becomes attach.py in the shell's own."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

from netsum_cli.arguments import whole_number
from netsum_cli.errors import UsageError, say
from netsum_cli.fabric import registry
from netsum_cli.operator.connection import add_controller_option, find_controller


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tools/p4runtime-shell",
        description="Attach p4runtime-shell, read-only, to a running switch. "
        "Input that is not a terminal is run as a Python script.",
    )
    add_controller_option(parser)
    parser.add_argument(
        "--switch", metavar="HOST:PORT", help="the P4Runtime server of a switch that is not listed"
    )
    parser.add_argument(
        "--device-id", type=whole_number(0, 2**64 - 1), metavar="N", help="its id (default: 0)"
    )
    parser.add_argument(
        "--write",
        action="append",
        default=[],
        metavar="TABLE",
        help="allow writes to a table that you added to the P4 program (may be repeated)",
    )
    return parser


def _switch(args: argparse.Namespace) -> tuple[str, int]:
    if args.switch:
        return args.switch, args.device_id or 0
    if args.device_id is not None:
        raise UsageError("--device-id goes with --switch")
    controller = find_controller(args)
    for entry in registry.running():
        if entry.address == controller and entry.switch:
            return entry.switch, entry.device_id
    raise UsageError(
        f"none of your fabrics lists a switch for the controller at {controller}. "
        "Name the switch with --switch HOST:PORT"
    )


def _rights(tables: list[str]) -> dict[str, Any]:
    if not tables:
        return {}
    from netsum_controller.switches.pipeline import WRITE_STEP

    if taken := [name for name in tables if name in WRITE_STEP]:
        raise UsageError(f"the table {taken[0]} is the controller's. --write is for your own")
    return {"writable": tables}


def main() -> int:
    python, *arguments = sys.argv[1:]
    args = _parser().parse_args(arguments)
    try:
        rights = _rights(args.write)
        address, device_id = _switch(args)
    except (UsageError, OSError) as error:
        say(str(error))
        return UsageError.status
    target = json.dumps({"address": address, "device_id": device_id, **rights})
    # Isolated, so that PYTHONPATH cannot bring in another protobuf.
    os.execv(python, [python, "-I", str(Path(__file__).with_name("attach.py")), target])


if __name__ == "__main__":
    sys.exit(main())
