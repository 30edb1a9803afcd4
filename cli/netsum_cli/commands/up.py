"""Runs the embedded switch and the controller until it is stopped. Prints
NETSUM_CONTROLLER=host:port once they are ready."""

import argparse
import contextlib

from netsum_cli.errors import Interrupted
from netsum_cli.fabric.options import FabricOptions, add_fabric_options
from netsum_cli.fabric.serving import ServingOptions, add_serving_options, announce, wait_for_signal


def configure(parser: argparse.ArgumentParser) -> None:
    add_fabric_options(parser)
    add_serving_options(parser)


def execute(args: argparse.Namespace) -> int:
    from netsum_cli.fabric.embedded import served_fabric

    serving = ServingOptions.from_args(args)
    with (
        served_fabric(FabricOptions.from_args(args), serving, "up") as controller,
        contextlib.suppress(Interrupted),
    ):
        announce(controller, serving)
        wait_for_signal("ready. Export that where you start jobs. Ctrl-C stops the fabric")
    return 0
