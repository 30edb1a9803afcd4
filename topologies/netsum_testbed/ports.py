"""What is plugged into each port of a switch or a bridge, and how the controller is told of it."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from netsum_controller import Port, SwitchConfig, Trunk
from netsum_protocol import wire
from netsum_softswitch import Faults, Shaping, Wire
from netsum_testbed import commands
from netsum_testbed.links import LinkSettings
from netsum_testbed.plan import DEVICE_ID, ETHERNET_BYTES, SWITCH_IP, Cable, Plan, addresses, cables
from netsum_testbed.wiring import beside_hosts, segments

_LONG_QUEUE = 512
"""In frames."""
_HOST_LATENESS, _LEAST_PATH = 0.003, 16
"""The seconds that a worker may wait for a core, and the chunks to allow for on a slow link."""


class Attachment(NamedTuple):
    """What is plugged into one port."""

    interface: str
    cable: Cable
    faults: Faults

    @property
    def shaping(self) -> Shaping | None:
        rate, queue = self.cable.link.rate, self.cable.queue
        return Shaping(rate, int(queue), self.cable.burst) if rate and queue else None


def faults_of(link: LinkSettings, seed: int, index: int) -> Faults:
    """Those of the link with that index, which are independent of the other links'."""
    return Faults(
        loss=link.loss or 0.0,
        duplicate=link.duplicate or 0.0,
        reorder=link.reorder or 0.0,
        corrupt=link.corrupt or 0.0,
        delay=link.delay or 0.0,
        lag=link.lag or 0.0,
        seed=(seed + (index << 32)) % (1 << 64),
    )


def plugs(plan: Plan, name: str) -> dict[int, Attachment]:
    """By port. A link's faults, for both directions, are applied at its far end."""
    found = {}
    for index, cable in enumerate(cables(plan.topology)):
        faults = faults_of(cable.link, plan.seed, index)
        if cable.near.node not in plan.topology.hosts:
            faults = replace(faults, lag=0.0)
        for end, its_faults in ((cable.near, Faults()), (cable.far, faults)):
            if end.node == name:
                found[end.port] = Attachment(end.interface, cable, its_faults)
    return found


def behind_wire(
    plug: Attachment, queues: Shaping | None, stack: contextlib.ExitStack, *, offloads: bool
) -> tuple[str, Wire | None]:
    """The interface to attach to, for a node with no faults or queues of its own.

    If the link needs either, a relay goes between it and the node.
    """
    if not (plug.faults or queues):
        return plug.interface, None
    relayed, attached = f"{plug.interface}w", f"{plug.interface}p"
    commands.run(
        (),
        f"ip link add {relayed} type veth peer name {attached}",
        *commands.prepare(relayed, plug.cable.mtu, offloads=offloads),
        *commands.prepare(attached, plug.cable.mtu, offloads=offloads),
    )
    relay = Wire(plug.interface, relayed, plug.faults, offload=offloads, queues=queues)
    return attached, stack.enter_context(relay)


def device_id(plan: Plan, name: str) -> int:
    return DEVICE_ID + plan.topology.switches.index(name)


def _frame_bytes(words: int) -> int:
    return ETHERNET_BYTES + wire.IP_UDP_BYTES + wire.packet_bytes(words)


def queue_frames(plan: Plan, name: str, words: int) -> int | None:
    """The whole chunks that the switch's shortest queue holds, if it has any."""
    sizes = [plug.shaping.queue for plug in plugs(plan, name).values() if plug.shaping]
    return max(1, min(sizes) // _frame_bytes(words)) if sizes else None


def _link_window(cable: Cable, frame: int) -> int | None:
    """What is in flight on a round trip, and what the queue holds.

    Engines keep to a part of a long queue by themselves. Half of a short one is left for others.
    """
    if cable.link.rate is None or cable.queue is None:
        return None
    in_flight = cable.link.rate / 8 * 2 * (cable.link.delay or 0.0)
    queued = cable.queue if cable.queue >= _LONG_QUEUE * frame else cable.queue / 2
    return max(1, int((in_flight + queued) / frame))


def _path(all_cables: Sequence[Cable], frame: int, hops: int) -> int:
    """The chunks that keep a link busy, if every link has a rate."""
    rates = [cable.link.rate for cable in all_cables if cable.link.rate]
    if len(rates) < len(all_cables):
        return 0
    late = max(_HOST_LATENESS, *(cable.link.lag or 0.0 for cable in all_cables))
    seconds = 2 * hops * max(cable.link.delay or 0.0 for cable in all_cables) + late
    return max(_LEAST_PATH, math.ceil(max(rates) / 8 * seconds / frame) + 2 * hops)


def describe(plan: Plan, name: str, words: int, address: str, window: int) -> SwitchConfig:
    """The switch that serves P4Runtime at address, and whose ports each buffer a window."""
    topology, all_cables = plan.topology, cables(plan.topology)
    numbers = {(end.node, c.link): end.port for c in all_cables for end in (c.near, c.far)}
    found = segments(topology.bridges, [cable.link for cable in all_cables])
    leaves = beside_hosts(topology.hosts, found)
    ports, trunks = [], []
    for segment in found:
        neighbours = {node: numbers[node, link] for node, link in segment}
        if (number := neighbours.pop(name, None)) is None:
            continue
        for node, its_number in neighbours.items():
            if node in topology.hosts:
                host = addresses(topology, node)
                ports.append(Port(number=number, ip=host.ip, mac=host.mac))
            elif (node in leaves) != (name in leaves):
                trunks.append(Trunk(port=number, to=node, to_port=its_number))
    limits = [_link_window(cable, _frame_bytes(words)) for cable in all_cables]
    path = _path(all_cables, _frame_bytes(words), min(2, len(topology.switches)))
    program, p4info = plan.files
    return SwitchConfig(
        name=name,
        address=address,
        device_id=device_id(plan, name),
        program=program,
        p4info=p4info,
        host=SWITCH_IP,
        window=min([window, *filter(None, limits)]),
        queue=queue_frames(plan, name, words),
        path=path if plan.known_path else 0,
        embedded=plan.switch == "embedded",
        ports=tuple(ports),
        trunks=tuple(trunks),
    )
