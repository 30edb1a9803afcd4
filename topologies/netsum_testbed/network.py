"""Builds the Mininet network: hosts, data links, and a management link from each host.

The switches and the controller share the testbed's own network namespace. Nothing here is ever
taken down, as the namespaces end with the testbed.
"""

import contextlib
import json
import os
import shlex
import subprocess
import threading
from typing import Any

from mininet.net import Mininet
from mininet.node import Host, Switch

from netsum_protocol import wire
from netsum_testbed import commands
from netsum_testbed.errors import TestbedError
from netsum_testbed.hosts import host_environment
from netsum_testbed.plan import (
    CONTROLLER_IP,
    DATA_PREFIX,
    SWITCH_IP,
    Plan,
    addresses,
    cables,
)

_SHELL_PROMPT = b"\x7f"
"""Tells Mininet that a node's command is over."""


def run(*lines: str, node: Any = None) -> str:
    """The output of shell commands on a node, or else beside the switches. Raises TestbedError."""
    return commands.run(["mnexec", "-a", str(node.pid)] if node else [], *lines)


class Queues:
    """Reads the counts of a node's queues. One tc serves all readings, which may be frequent."""

    def __init__(self, node: Any, stack: contextlib.ExitStack) -> None:
        tc = subprocess.Popen(
            ["mnexec", "-a", str(node.pid), "tc", "-s", "-j", "-batch", "-"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._tc = stack.enter_context(tc)

    def drops(self, interface: str) -> int:
        assert self._tc.stdin
        assert self._tc.stdout
        print("qdisc show dev", interface, file=self._tc.stdin, flush=True)
        return int(json.loads(self._tc.stdout.readline())[0]["drops"])


def set_interface(interface: str, up: bool, node: Any = None) -> None:
    run(f"ip link set dev {interface} {'up' if up else 'down'}", node=node)


def _configure_host(plan: Plan, host: Any) -> None:
    own, data = addresses(plan.topology, host.name), host.defaultIntf()
    run(
        f"ip link add {host.name}-mgmt type veth peer name mgmt netns {host.pid}",
        f"ip link set dev {host.name}-mgmt up",
        f"ip route add {own.management_ip} dev {host.name}-mgmt",
    )
    run(
        "ip link set dev lo up",
        "ip link set dev mgmt up",
        f"ip address add {own.management_ip} peer {CONTROLLER_IP} dev mgmt",
        f"ip address add {own.ip}/{DATA_PREFIX} dev {data}",
        node=host,
    )
    data.ip, data.prefixLen = own.ip, DATA_PREFIX
    pin_switch(host)
    export(host, host_environment(data.name))


def export(host: Any, variables: dict[str, str]) -> None:
    """Sets variables in the shell that runs a host's commands at the prompt."""
    for name, value in variables.items():
        host.cmd("export", shlex.quote(f"{name}={value}"))


def pin_switch(host: Any) -> None:
    """The switch does not answer ARP. Linux forgets this entry when the link goes down."""
    entry = f"{SWITCH_IP} lladdr {wire.SWITCH_MAC} dev {host.defaultIntf()} nud permanent"
    run(f"ip neighbour replace {entry}", node=host)


def build(plan: Plan) -> Any:
    """The Mininet object."""
    topology = plan.topology
    # Otherwise Mininet raises limits for the whole machine.
    Mininet.inited = True
    net = Mininet(controller=None, host=_Host, switch=_Switch, build=False)
    run(
        commands.NO_IPV6,
        "ip link set dev lo up",
        f"ip address add {CONTROLLER_IP} dev lo",
    )
    for number, name in enumerate((*topology.switches, *topology.bridges), start=1):
        net.addSwitch(name, dpid=f"{number:x}")
    for name in topology.hosts:
        net.addHost(name).cmd(commands.NO_IPV6)
    for cable in cables(topology):
        near, far = cable.near, cable.far
        mac = {"addr1": addresses(topology, near.node).mac} if near.node in topology.hosts else {}
        net.addLink(near.node, far.node, near.port, far.port, **mac)
        for end in (near, far):
            up = commands.prepare(end.interface, cable.mtu, offloads=plan.switch == "embedded")
            # switches.py gives a P4 switch's ports priority queues instead.
            limits = [] if end.node in topology.switches else commands.shape(end.interface, cable)
            run(*up, *limits, node=net[end.node])
    for host in net.hosts:
        _configure_host(plan, host)
    return net


class _ShellMayExit:
    """A node whose shell may end, as by `h1 exit`. Mininet alone would wait for it for ever."""

    name: str
    shell: "subprocess.Popen[bytes]"
    slave: int

    def startShell(self, *args: Any, **options: Any) -> None:
        super().startShell(*args, **options)  # type: ignore[misc]
        threading.Thread(target=self._watch, name="netsum-shell", daemon=True).start()

    def _watch(self) -> None:
        self.shell.wait()
        os.write(self.slave, _SHELL_PROMPT)

    def sendCmd(self, *args: Any, **options: Any) -> None:
        if self.shell.returncode is not None:
            raise TestbedError(f"{self.name}'s shell has ended: restart the testbed to get it back")
        super().sendCmd(*args, **options)  # type: ignore[misc]


class _Host(_ShellMayExit, Host):  # type: ignore[misc]
    pass


class _Switch(_ShellMayExit, Switch):  # type: ignore[misc]
    """Holds a switch's interfaces. equipment.py runs what is attached to them."""

    def dpctl(self, *_: str) -> str:
        return "a P4 switch has no dpctl: `make shell` shows its tables\n"
