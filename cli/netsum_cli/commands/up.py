"""Runs the embedded switch and the controller until it is stopped. Prints
NETSUM_CONTROLLER=host:port once they are ready."""

import argparse
import contextlib
import time

from netsum_cli.errors import Interrupted, say
from netsum_cli.fabric_options import FabricOptions, add_fabric_options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--listen",
        default="127.0.0.1:0",
        metavar="HOST:PORT",
        help="the controller's address (default: a free port on loopback)",
    )
    add_fabric_options(parser)


def execute(args: argparse.Namespace) -> int:
    from netsum_cli.embedded import embedded_fabric

    options = FabricOptions.from_args(args)
    with (
        embedded_fabric(options, args.listen, listed_as="up", private=False) as address,
        contextlib.suppress(Interrupted),
    ):
        print(f"NETSUM_CONTROLLER={address}", flush=True)
        say("ready. Export that variable where you start jobs. Ctrl-C stops the fabric")
        while True:
            # Python runs handlers in the main thread, but a signal may wake only another thread.
            time.sleep(1)
    return 0
