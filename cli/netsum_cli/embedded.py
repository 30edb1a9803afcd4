"""A fabric inside this process: the embedded switch on loopback UDP ports, and its controller."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from netsum_cc import BuildError
from netsum_cli import registry
from netsum_cli.errors import UsageError
from netsum_cli.fabric_options import DEFAULT_POLICY, FabricOptions
from netsum_controller import Controller, Fabric, Pipeline, Port, RefusedError, SwitchConfig
from netsum_pipelines import DEFAULT_WORDS, P4INFO, PROGRAM, shipped
from netsum_protocol import wire
from netsum_softswitch import Faults, SoftSwitch, UdpPorts

HOST = "127.0.0.1"


def _find(folder: Path, usual: str, what: str, *patterns: str) -> Path:
    """The file with the usual name, or else the only one of its kind."""
    if (folder / usual).is_file():
        return folder / usual
    found = sorted({path for pattern in patterns for path in folder.glob(pattern)})
    if len(found) != 1:
        raise UsageError(f"{folder} must hold one {what}, such as {usual}; it has {len(found)}")
    return found[0]


def pipeline_files(options: FabricOptions) -> tuple[Path, Path]:
    """p4c's program and its P4Info."""
    folder = options.pipeline or shipped(options.words or DEFAULT_WORDS)
    if not folder.is_dir():
        raise UsageError(f"{folder}: not a folder of p4c's output")
    return (
        _find(folder, PROGRAM, "BMv2 JSON file", "*.json"),
        _find(folder, P4INFO, "text P4Info", "*.txtpb", "*p4info*.txt"),
    )


def _describe(switch: SoftSwitch, program: Path, p4info: Path) -> Fabric:
    config = SwitchConfig(
        address=switch.address,
        program=program,
        p4info=p4info,
        host=HOST,
        window=wire.window_for(switch.receive_buffer, Pipeline.load(p4info).words),
        ports=tuple(Port(number=number, udp_port=udp) for number, udp in switch.udp_ports.items()),
    )
    return Fabric(switches=(config,))


@contextlib.contextmanager
def embedded_fabric(
    options: FabricOptions,
    listen: str = f"{HOST}:0",
    *,
    listed_as: str | None = None,
    private: bool = True,
) -> Iterator[str]:
    """The controller's address. Raises UsageError if the fabric cannot start as described.

    With listed_as, the name of a subcommand, other terminals find the fabric in the registry.
    """
    program, p4info = pipeline_files(options)
    ports = UdpPorts(count=wire.MAX_RANKS, host=HOST, mac=wire.SWITCH_MAC, udp_port=wire.UDP_PORT)
    with contextlib.ExitStack() as stack:
        try:
            faults = Faults(
                loss=options.loss or 0.0,
                duplicate=options.duplicate or 0.0,
                reorder=options.reorder or 0.0,
                corrupt=options.corrupt or 0.0,
                seed=options.seed or 0,
            )
            switch = stack.enter_context(SoftSwitch(ports, faults=faults))
            controller = stack.enter_context(
                Controller(
                    _describe(switch, program, p4info),
                    policy=DEFAULT_POLICY if options.policy is None else options.policy,
                    slots=options.slots,
                    listen=listen,
                )
            )
        except (RefusedError, BuildError, OSError, ValueError) as error:
            raise UsageError(f"cannot start the fabric: {error}") from None
        if listed_as:
            stack.enter_context(
                registry.registered(
                    controller.address, listed_as, private=private, switch=switch.address
                )
            )
        yield controller.address
