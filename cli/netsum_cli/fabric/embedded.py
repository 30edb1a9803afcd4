"""The embedded switch on UDP ports inside this process, alone or with its controller."""

import contextlib
import os
import socket
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from ipaddress import ip_address

from netsum_cli.errors import UsageError, say
from netsum_cli.fabric import registry
from netsum_cli.fabric.builds import pipeline_files
from netsum_cli.fabric.controllers import open_store, start_controller, starting
from netsum_cli.fabric.links import words_for
from netsum_cli.fabric.options import FabricOptions
from netsum_cli.fabric.serving import NO_WEB, ServingOptions
from netsum_controller import Controller, Fabric, Pipeline, Port, SwitchConfig
from netsum_controller.server.access import addresses
from netsum_pipelines import SHIPPED_WORDS
from netsum_protocol import wire
from netsum_softswitch import SoftSwitch, UdpPorts

HOST = "127.0.0.1"


@dataclass(frozen=True)
class _KeptPorts(UdpPorts):
    """Each port takes the UDP port that it had before, to which running jobs still send."""

    earlier: Mapping[int, int] = field(default_factory=dict)

    def open(self, number: int) -> socket.socket:
        fresh = super().open(number)
        if self.earlier.get(number) in (None, fresh.getsockname()[1]):
            return fresh
        kept = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            kept.bind((self.host, self.earlier[number]))
        except OSError:
            say(f"warning: UDP port {self.earlier[number]} is taken; a job that used it will fail")
            kept.close()
            return fresh
        with fresh:
            for option in (socket.SO_RCVBUF, socket.SO_SNDBUF):
                # Linux reports twice what it was asked for.
                size = fresh.getsockopt(socket.SOL_SOCKET, option) // 2
                kept.setsockopt(socket.SOL_SOCKET, option, size)
        return kept


def ports_host(name: str) -> str:
    """The IPv4 address for the UDP ports of a machine that is reached by this name."""
    found = [ip for ip in addresses.resolve(name) if ip_address(ip).version == 4]
    if not (found or addresses.is_loopback(name)):
        raise UsageError(f"the switch needs an IPv4 address, and {name} has none")
    return found[0] if found else HOST


@contextlib.contextmanager
def embedded_switch(
    options: FabricOptions,
    host: str = HOST,
    listen: str = addresses.FREE_LOOPBACK_PORT,
    earlier_ports: Mapping[int, int] | None = None,
    insecure: bool = False,
) -> Iterator[SwitchConfig]:
    """A switch with its UDP ports on host and P4Runtime at listen. It has no program yet."""
    program, p4info = pipeline_files(replace(options, words=options.words or words_for(host)))
    with contextlib.ExitStack() as stack:
        with starting("fabric"):
            words = options.words or Pipeline.load(p4info).words
            ports = _KeptPorts(
                wire.MAX_RANKS, host, wire.SWITCH_MAC, wire.UDP_PORT, earlier=earlier_ports or {}
            )
            faults, threads = options.faults, options.switch_threads or 1
            switch = SoftSwitch(ports, listen, faults=faults, insecure=insecure, threads=threads)
            stack.enter_context(switch)
        yield SwitchConfig(
            address=switch.address,
            program=program,
            p4info=p4info,
            host=host,
            window=wire.window_for(switch.receive_buffer, words),
            ports=tuple(Port(number=n, udp_port=udp) for n, udp in switch.udp_ports.items()),
        )


@contextlib.contextmanager
def served_fabric(
    options: FabricOptions, serving: ServingOptions, listed_as: str | None, private: bool = False
) -> Iterator[Controller]:
    """The switch and its controller. Raises UsageError if they cannot start as described."""
    with contextlib.ExitStack() as stack:
        with starting("fabric"):
            store, serving = open_store(serving, stack)
            # The ports are as exposed as the API, whatever name that is advertised by.
            name, _ = addresses.split(serving.listen or addresses.FREE_LOOPBACK_PORT)
            host = ports_host((serving.advertise or name) if addresses.is_wildcard(name) else name)
            earlier = store.launch.udp_ports if store else None
            if store and store.state.jobs and not options.words:
                # The stored jobs need their build, though a link's MTU may have changed.
                before = store.launch.build.get("words")
                options = replace(options, words=before if before in SHIPPED_WORDS else None)
            switch = stack.enter_context(embedded_switch(options, host, earlier_ports=earlier))
            fabric = Fabric(switches=(switch,))
            controller = stack.enter_context(
                start_controller(
                    fabric, options.policy, options.slots, serving, store, embedded_switch=True
                )
            )
        if listed_as:
            stack.enter_context(
                registry.registered(
                    controller.address, listed_as, private=private, switch=switch.address
                )
            )
        yield controller


@contextlib.contextmanager
def embedded_fabric(
    options: FabricOptions,
    listen: str = addresses.FREE_LOOPBACK_PORT,
    *,
    listed_as: str | None = None,
    private: bool = True,
) -> Iterator[str]:
    """The address of a controller with no TLS, state or page, for this process and its children.

    With listed_as, the name of a subcommand, other terminals find the fabric in the registry.
    """
    serving = ServingOptions(listen=listen, web=NO_WEB)
    # It is another controller's, and would make this one's clients insist on TLS.
    authority = os.environ.pop("NETSUM_CA", None)
    try:
        with served_fabric(options, serving, listed_as, private) as controller:
            yield controller.address
    finally:
        if authority is not None:
            os.environ["NETSUM_CA"] = authority
