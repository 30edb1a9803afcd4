"""The running switches, bridges and links, as the prompt and a Testbed break and measure them."""

import contextlib
from dataclasses import replace
from typing import Any

from netsum_testbed import bypass, commands, network, ports
from netsum_testbed.bmv2 import Bmv2
from netsum_testbed.errors import TestbedError
from netsum_testbed.plan import Cable, End, Plan, cables
from netsum_testbed.switches import Embedded, Switch, kernel_bytes
from netsum_testbed.traffic import LinkCounts, Traffic


def _start_bridge(plan: Plan, name: str, stack: contextlib.ExitStack) -> None:
    plugs, offloads = ports.plugs(plan, name).values(), plan.switch == "embedded"
    members = [ports.behind_wire(plug, None, stack, offloads=offloads)[0] for plug in plugs]
    network.run(*commands.bridge(f"{name}-bridge", members))


class Equipment:
    """A testbed's switches and links, until the stack is closed. Methods raise TestbedError."""

    def __init__(self, plan: Plan, words: int, stack: contextlib.ExitStack) -> None:
        self.topology = plan.topology
        self.net = network.build(plan)
        self._cables = cables(plan.topology)
        self._stack = stack
        self._queues: dict[str, network.Queues] = {}
        for name in self.topology.bridges:
            _start_bridge(plan, name, stack)
        if plan.bypass:
            bypass.build(plan, self.net, stack)
        kind = Bmv2 if plan.switch == "bmv2" else Embedded
        self.switches: dict[str, Switch] = {
            name: kind(plan, name, words, stack) for name in self.topology.switches
        }
        for switch in self.switches.values():
            switch.start()

    def set_link(self, one: str, other: str, up: bool) -> None:
        cable = next((c for c in self._cables if {*c.link.between} == {one, other}), None)
        if cable is None:
            raise TestbedError(f"no link joins {one} and {other}")
        for end in (cable.near, cable.far):
            if end.node in self.switches:
                self.switches[end.node].set_port(end.port, up)
            else:
                network.set_interface(end.interface, up, self.net[end.node])
        if cable.near.node in self.topology.hosts:
            network.pin_switch(self.net[cable.near.node])

    def set_rate(self, host: str, rate: float) -> None:
        cable = self._cable_of(host)
        cable = replace(cable, link=cable.link.model_copy(update={"rate": rate}))
        switch = self._switch(cable.far.node)
        shaping = switch.plugs[cable.far.port]._replace(cable=cable).shaping
        assert shaping
        switch.embedded.shape(cable.far.port, shaping)
        network.run(*commands.shape(cable.near.interface, cable), node=self.net[host])

    def set_loss(self, host: str, up: float, down: float) -> None:
        far = self._cable_of(host).far
        self._switch(far.node).embedded.set_loss(far.port, up, down)

    def set_switch(self, name: str, up: bool) -> None:
        switch = self._switch(name)
        try:
            (switch.start if up else switch.stop)()
        except OSError as error:
            raise TestbedError(f"{name}: {error}") from None

    def damage(self, name: str, fault: str, *arguments: Any) -> None:
        """fault is Device's flip, stick or unstick."""
        device = self._switch(name).device
        try:
            getattr(device, fault)(*arguments)
        except (KeyError, ValueError, TypeError) as error:
            raise TestbedError(str(error.args[0])) from None

    def traffic(self) -> list[tuple[str, str, Traffic]]:
        """From each end of each link to the other. Bytes are counted at the far end."""
        found = []
        for cable in self._cables:
            near, far = cable.near, cable.far
            switch = self.switches.get(far.node)
            counts = switch.byte_counts(far.port) if switch else kernel_bytes(far.interface)
            for sender, receiver, carried in zip((near, far), (far, near), counts, strict=True):
                drops = self._drops(sender) if cable.link.rate else (0, 0)
                found.append((sender.node, receiver.node, Traffic(carried, *drops)))
        return found

    def link_counts(self) -> list[tuple[str, str, LinkCounts]]:
        found = []
        for cable in (cable for cable in self._cables if cable.far.node in self.switches):
            near, far = cable.near.node, cable.far.node
            coming, going = self.switches[far].link_counts(cable.far.port)
            dropped = coming.dropped + (self._drops(cable.near)[0] if cable.link.rate else 0)
            found += [(near, far, coming._replace(dropped=dropped)), (far, near, going)]
        return found

    def _drops(self, end: End) -> tuple[int, int]:
        if switch := self.switches.get(end.node):
            return switch.queue_counts(end.port)[1:]
        if end.node not in self._queues:
            self._queues[end.node] = network.Queues(self.net[end.node], self._stack)
        return self._queues[end.node].drops(end.interface), 0

    def _cable_of(self, host: str) -> Cable:
        if host not in self.topology.hosts:
            raise TestbedError(f"no host is named {host!r}")
        return next(cable for cable in self._cables if cable.near.node == host)

    def _switch(self, name: str) -> Switch:
        if name not in self.switches:
            raise TestbedError(f"no switch is named {name!r}; there are {','.join(self.switches)}")
        return self.switches[name]
