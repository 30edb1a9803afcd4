"""Runs the controller alone, for a switch that is already running. Prints
NETSUM_CONTROLLER=host:port once it is ready. Running jobs go on when it stops."""

import argparse
import contextlib

from netsum_cli.arguments import path
from netsum_cli.errors import Interrupted
from netsum_cli.fabric import registry
from netsum_cli.fabric.options import add_sharing_options
from netsum_cli.fabric.serving import ServingOptions, add_serving_options, announce, wait_for_signal


def configure(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("fabric")
    group.add_argument(
        "--fabric", type=path, required=True, metavar="FILE", help="describes the switch"
    )
    add_sharing_options(group)
    add_serving_options(parser)


def execute(args: argparse.Namespace) -> int:
    from netsum_cli.fabric import fabric_file
    from netsum_cli.fabric.controllers import open_store, start_controller, starting

    fabric = fabric_file.read(args.fabric)
    policy = fabric.policy if args.policy is None else args.policy
    slots = fabric.slots if args.slots is None else args.slots
    switch = fabric.switches[0]
    with contextlib.ExitStack() as stack:
        with starting("controller"):
            store, serving = open_store(ServingOptions.from_args(args), stack)
            served = stack.enter_context(start_controller(fabric, policy, slots, serving, store))
        stack.enter_context(
            registry.registered(
                served.address,
                "controller",
                private=False,
                switch=switch.address,
                device_id=switch.device_id,
            )
        )
        with contextlib.suppress(Interrupted):
            announce(served, serving)
            wait_for_signal("ready. Export that where you start jobs. Ctrl-C stops the controller")
    return 0
