"""A second link from each host to a Linux bridge, for traffic that no P4 switch should carry.

It has the rate, burst, queue, MTU and faults of the host's first link. The kernel's token bucket
counts whole Ethernet frames, as a switch's port does. A link with faults passes a relay.
"""

import contextlib
from typing import Any

from netsum_testbed import commands, network, ports
from netsum_testbed.plan import DATA_PREFIX, End, Plan, addresses

_BRIDGE = "bypass-bridge0"
"""No node's bridge can have this name."""


def _connect(plan: Plan, host: Any, plug: ports.Attachment, stack: contextlib.ExitStack) -> str:
    """Returns the interface for the bridge."""
    near, far, cable = End(host.name, 1).interface, f"{host.name}-bypass", plug.cable
    network.run(f"ip link add {far} type veth peer name {near} netns {host.pid}")
    for end, node in ((far, None), (near, host)):
        up = commands.prepare(end, cable.mtu, offloads=True)
        network.run(*up, *commands.shape(end, cable), node=node)
    ip = addresses(plan.topology, host.name).bypass_ip
    network.run(*commands.address(near, f"{ip}/{DATA_PREFIX}", cubic=not plug.faults), node=host)
    return ports.behind_wire(plug._replace(interface=far), None, stack, offloads=True)[0]


def build(plan: Plan, net: Any, stack: contextlib.ExitStack) -> None:
    topology = plan.topology
    members = [
        _connect(plan, net[plug.cable.near.node], plug, stack)
        for node in (*topology.switches, *topology.bridges)
        for plug in ports.plugs(plan, node).values()
        if plug.cable.near.node in topology.hosts
    ]
    network.run(*commands.bridge(_BRIDGE, members))
