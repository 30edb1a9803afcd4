"""With --controller, lends this host's embedded switch to that controller's pool, until it is
stopped. With --write-fabric, runs it as the switch of a new fabric, and writes the file that
`netsum controller --fabric` reads; if that is there already, it takes the same ports again."""

import argparse
import contextlib
import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from netsum_cli import arguments
from netsum_cli.errors import CommandError, Interrupted, UsageError, say
from netsum_cli.fabric.options import FabricOptions, add_fabric_options
from netsum_cli.fabric.serving import host, wait_for_signal
from netsum_os.addresses import join_address, split_address

if TYPE_CHECKING:
    from netsum_controller import SwitchConfig


@arguments.checked
def _address(text: str) -> str:
    split_address(text.strip())
    return text.strip()


def configure(parser: argparse.ArgumentParser) -> None:
    purpose = parser.add_mutually_exclusive_group(required=True)
    purpose.add_argument(
        "--controller",
        type=_address,
        metavar="HOST:PORT",
        help="join its pool as a spare, with the token in NETSUM_TOKEN if it has TLS",
    )
    purpose.add_argument(
        "--write-fabric",
        type=arguments.path,
        metavar="FILE",
        help="written, whole, once the switch is ready",
    )
    parser.add_argument(
        "--listen", metavar="HOST:PORT", help="P4Runtime's address (default: a free loopback port)"
    )
    parser.add_argument(
        "--advertise",
        type=host,
        metavar="HOST",
        help="the address that workers send to (default: the one that leads to the controller, "
        "or P4Runtime's)",
    )
    parser.add_argument(
        "--insecure",
        action="store_true",
        help="open P4Runtime, which has no TLS, to other users and to any address",
    )
    add_fabric_options(parser)


def _earlier(path: Path) -> "SwitchConfig | None":
    """The switch that wrote the file before. Any other file is left alone."""
    from netsum_cli.fabric import fabric_file

    try:
        earlier = fabric_file.read(path).switches[0] if path.exists() else None
    except UsageError as error:
        raise UsageError(f"will not replace a file that is not a fabric file: {error}") from None
    if earlier and earlier.cabled:
        raise UsageError(f"will not replace {path}, which describes a switch with cables")
    return earlier


def _check_sharing(options: FabricOptions, p4info: Path) -> None:
    """Only the controller uses these, but a mistake is best reported where it was typed."""
    from netsum_controller import Pipeline, policies

    if (options.slots or 0) > (compiled := Pipeline.load(p4info).slots):
        raise UsageError(f"this build has 0 to {compiled} slots, not {options.slots}")
    if options.policy and ":" in options.policy:
        policies.load(options.policy)
    elif options.policy is not None:
        policies.create(options.policy, None, policies.available())


def _start(
    args: argparse.Namespace, options: FabricOptions, stack: contextlib.ExitStack
) -> "SwitchConfig":
    from netsum_cli.fabric.controllers import advertised
    from netsum_cli.fabric.embedded import embedded_switch, ports_host
    from netsum_controller.server.access import addresses

    earlier = _earlier(args.write_fabric)
    listen = addresses.same_again(args.listen, earlier.address if earlier else None)
    name, _ = addresses.split(listen)
    if not (args.insecure or addresses.is_loopback(name)):
        raise UsageError(
            f"{name} is not a loopback address, and anyone who reaches P4Runtime can reprogram "
            "the switch. Accept that with --insecure"
        )
    kept = earlier.host if earlier and not args.listen else None
    public = advertised(name, args.advertise or kept)
    ports = earlier.udp_ports if earlier else None
    switch = stack.enter_context(
        embedded_switch(options, ports_host(public), listen, ports, args.insecure)
    )
    _check_sharing(options, switch.p4info)
    if addresses.is_wildcard(name):
        address = join_address(public, addresses.split(switch.address)[1])
        return switch.model_copy(update={"address": address})
    return switch


def _lend(args: argparse.Namespace) -> int:
    from netsum_cc import BuildError
    from netsum_cli.fabric.lender import Lender, Loan
    from netsum_protocol import pins
    from netsum_protocol.channel import Credentials

    for flag in ("listen", "insecure", "slots", "policy", "words"):
        if getattr(args, flag) is not None and getattr(args, flag) is not False:
            raise UsageError(f"--{flag} goes with --write-fabric, and not with --controller")
    with contextlib.ExitStack() as stack:
        try:
            given = Credentials.from_environment()
            # The printed command must work on the controller's own machine too.
            trusting = replace(given, authority=given.authority or pins.authority_in(given.token))
            options = FabricOptions.from_args(args)
            loan = Loan(args.controller, trusting, args.advertise, spine=True, options=options)
            lender = stack.enter_context(Lender(loan, say))
        except (UsageError, BuildError, OSError, ValueError) as error:
            raise UsageError(f"cannot lend this host: {error}") from None
        with contextlib.suppress(Interrupted):
            print(f"lent {lender.host}", flush=True)
            say(f"in the pool of {args.controller}. Ctrl-C takes the switch out again")
            raise CommandError(f"out of the pool: {lender.wait_for_refusal()}")
    return 0


def execute(args: argparse.Namespace) -> int:
    return _lend(args) if args.controller else _write_fabric(args)


def _write_fabric(args: argparse.Namespace) -> int:
    from netsum_cli.fabric import fabric_file
    from netsum_cli.fabric.controllers import starting

    path, options = args.write_fabric, FabricOptions.from_args(args)
    with contextlib.ExitStack() as stack:
        with starting("switch"):
            switch = _start(args, options, stack)
        fabric_file.write(path, switch, options.slots, options.policy)
        with contextlib.suppress(Interrupted):
            print(path, flush=True)
            command = f"netsum controller --fabric {shlex.quote(str(path))}"
            wait_for_signal(f"ready for `{command}`. Ctrl-C stops the switch")
    return 0
