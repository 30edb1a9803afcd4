"""Ordinary hosts: network namespaces that each have one link to a Linux bridge.

No P4 switch, controller or Mininet runs here. Each namespace is held by a process that reads a pipe
from the caller, so all of them end with the caller.
"""

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from netsum_testbed import commands, ports, requirements, sandbox
from netsum_testbed.errors import TestbedError
from netsum_testbed.hosts import Host, entering
from netsum_testbed.links import Link, LinkSettings
from netsum_testbed.plan import DATA_PREFIX, Cable, End

MOST_HOSTS = 250
_HOLD = ("sh", "-c", "echo && exec cat")
# Where it is loaded, this module takes every bridged frame through the firewall's hooks.
_NO_FIREWALL = "echo 0 2>/dev/null >/proc/sys/net/bridge/bridge-nf-call-iptables || :"


@dataclass(frozen=True)
class LanHost(Host):
    """A host whose commands are told of no controller and no interface."""

    @property
    def namespace(self) -> str:
        """The file of its network namespace."""
        return self.namespaces[1]

    @property
    def environment(self) -> dict[str, str]:
        return {"PATH": requirements.search_path()}


def _cable(host: Host, network: int, settings: LinkSettings) -> Cable:
    link = Link(between=(host.name, "bridge"), **settings.given())
    return Cable(link, End(host.name, network), End(host.name, network))


class Lan:
    """Hosts h1, h2 and so on, inside a with block. Methods raise TestbedError.

    Host n has eth0 with 10.0.0.n. A second network gives it eth1 with 10.0.1.n, on another bridge.
    The settings hold for each direction of each link, and the seed is that of their faults.
    """

    hosts: list[LanHost]

    def __init__(
        self, count: int, link: LinkSettings | None = None, networks: int = 1, seed: int = 0
    ) -> None:
        if not 1 <= count <= MOST_HOSTS:
            raise TestbedError(f"a bridge has 1 to {MOST_HOSTS} hosts")
        self._count, self._link, self._networks = count, link or LinkSettings(), networks
        self._seed = seed
        self._faulty = bool(ports.faults_of(self._link, seed, 0))
        self._relays: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> "Lan":
        requirements.require_lan()
        with contextlib.ExitStack() as stack:
            end = [*map(stack.enter_context, socket.socketpair())][1].fileno()
            centre, _ = _hold(stack, sandbox.command_line(end, *_HOLD), pass_fds=[end])
            self._centre = entering(*_namespaces(centre))
            self.hosts = [self._host(stack, number + 1) for number in range(self._count)]
            commands.run(self._centre, commands.NO_IPV6, _NO_FIREWALL)
            members = [self._bridge(stack, network) for network in range(self._networks)]
            self._members: dict[Host, str] = dict(zip(self.hosts, members[0], strict=True))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _host(self, stack: contextlib.ExitStack, number: int) -> LanHost:
        held, _ = _hold(stack, [*self._centre, "unshare", "--net", *_HOLD])
        namespaces = _namespaces(held)
        enter = entering(*namespaces)
        commands.run(enter, commands.NO_IPV6, "ip link set dev lo up")
        return LanHost(f"h{number}", f"10.0.0.{number}", "eth0", enter, namespaces)

    def _bridge(self, stack: contextlib.ExitStack, network: int) -> list[str]:
        """Returns its interface for each host."""
        members = [self._plug(host, network) for host in self.hosts]
        if self._faulty:
            link = _cable(self.hosts[0], network, self._link).link.model_dump_json()
            relay = [sys.executable, "-m", "netsum_testbed.lan_faults", link, str(self._seed)]
            holder, line = _hold(stack, [*self._centre, *relay, *members])
            self._relays.append(holder)
            members = line.split()
        commands.run(self._centre, *commands.bridge(f"bridge{network}", members))
        return members

    def _plug(self, host: LanHost, network: int) -> str:
        """Returns the link's far end."""
        cable, near = _cable(host, network, self._link), f"eth{network}"
        far = cable.far.interface
        commands.run(
            self._centre,
            f"ip link add {far} type veth peer name {near} netns {host.namespace}",
            *commands.prepare(far, cable.mtu, offloads=True),
            *commands.shape(far, cable),
        )
        address = f"10.0.{network}.{self.hosts.index(host) + 1}/{DATA_PREFIX}"
        commands.run(
            host.enter,
            *commands.prepare(near, cable.mtu, offloads=True),
            *commands.shape(near, cable),
            *commands.address(near, address, cubic=not self._faulty),
        )
        return far

    def set_rate(self, host: Host, rate: float | str) -> None:
        """Of eth0's link, whose queues and burst follow as they do on a testbed."""
        cable = _cable(host, 0, LinkSettings.model_validate(self._link.given() | {"rate": rate}))
        commands.run(self._centre, *commands.shape(cable.far.interface, cable))
        commands.run(host.enter, *commands.shape(host.interface, cable))

    def set_loss(self, host: LanHost, up: float, down: float) -> None:
        """The chances that a frame is lost on eth0's link, from the host and to it."""
        if not self._relays:
            raise TestbedError("a link's loss can change only if the links have a fault or a delay")
        relay, losses = self._relays[0], [LinkSettings(loss=loss).loss for loss in (up, down)]
        assert relay.stdin
        assert relay.stdout
        relay.stdin.write(f"{self.hosts.index(host)} {losses[0]} {losses[1]}\n".encode())
        relay.stdin.flush()
        relay.stdout.readline()

    def cut(self, host: Host) -> None:
        """Drops all that crosses eth0's link, with no sign to any host."""
        commands.run(self._centre, f"ip link set dev {self._members[host]} nomaster")

    def mend(self, host: Host) -> None:
        commands.run(self._centre, f"ip link set dev {self._members[host]} master bridge0")


def _namespaces(holder: "subprocess.Popen[bytes]") -> tuple[str, str]:
    return f"/proc/{holder.pid}/ns/user", f"/proc/{holder.pid}/ns/net"


def _hold(
    stack: contextlib.ExitStack, command: Sequence[str], **options: Any
) -> tuple["subprocess.Popen[bytes]", str]:
    """The command's process, and the line that it prints once its namespaces are ready."""
    holder = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PATH": requirements.search_path()},
        start_new_session=True,
        **options,
    )
    stack.enter_context(holder)
    assert holder.stdout
    if not (line := holder.stdout.readline()):
        if holder.wait() == sandbox.REFUSED:
            raise TestbedError(str(requirements.Check(*requirements.RIGHTS, False)))
        raise TestbedError(f"cannot build the network: a process exited with {holder.returncode}")
    return holder, line.decode()
