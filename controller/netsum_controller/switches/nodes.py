"""One switch as the core keeps it: what it should hold, and whether it can be reached."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from netsum_controller.errors import SwitchError
from netsum_controller.recorder import Recorder
from netsum_controller.switches.counters import Counters
from netsum_controller.switches.entries import mac_number
from netsum_controller.switches.fabric import Topology, Wiring
from netsum_controller.switches.installer import Installer
from netsum_controller.switches.interface import Switch
from netsum_controller.switches.pipeline import Entries, Pipeline, action, key
from netsum_controller.switches.queues import queue_entries, shedding_entries
from netsum_controller.switches.sweeper import Sweeper
from netsum_controller.switches.tofino import cpu_port_entries
from netsum_protocol import bindings, wire

WATCH_SECONDS = 5.0
"""How often a switch is read when nothing else calls for it. Two keepalive pings fill the gap."""


class Node:
    """One switch, with its installer, its counters and its sweeper."""

    def __init__(
        self,
        pipeline: Pipeline,
        topology: Topology,
        wiring: Wiring,
        switch: Switch,
        recorder: Recorder,
    ) -> None:
        self.wiring = wiring
        self.switch = switch
        self.label = wiring.name if len(topology.switches) > 1 else ""
        """Its name in stored groups. A star's switch has none, so that it may be renamed."""
        self.error: SwitchError | None = None
        """Why it is down, if it is."""
        self.installer = Installer(pipeline)
        self.counters = Counters(pipeline, switch, self.label)
        self.sweeper = Sweeper(switch.packet_out, wiring.host)
        self._recorder = recorder
        self._watch_at = -math.inf
        self._drained = False
        """It has been seen to hold no sum, or been swept in vain, since the last job."""
        self._has_queues = topology.layer_queues and "queues" in pipeline.sizes
        self.installer.want("ports", _port_entries(pipeline, topology, wiring))
        self.order_queues(by_layer=True)

    def order_queues(self, by_layer: bool) -> None:
        self.installer.want("queues", queue_entries(by_layer) if self._has_queues else {})

    @contextmanager
    def attempt(self, now: float) -> Iterator[None]:
        """A context for work on the switch. A failure marks it as down, and goes no further."""
        try:
            yield
        except SwitchError as error:
            self.fail(error, now)

    def fail(self, error: SwitchError, now: float) -> None:
        self.error = SwitchError(f"{self.label}: {error}") if self.label else error
        self.installer.in_sync = False
        self._recorder.warn(now, "switch", str(self.error), self.label)

    def flush(self, now: float) -> None:
        """Writes what is wanted. Once the switch holds all that it should, it is up."""
        if self.installer.behind:
            with self.attempt(now):
                self.installer.flush(self.switch)
                self.error = None
                self._recorder.clear(
                    now, "switch", f"{self.label or 'the switch'} is back", self.label
                )

    def sweep(self, now: float) -> None:
        if self.sweeper.pending and self.installer.in_sync:
            with self.attempt(now):
                self.sweeper.sweep(self.counters.most_in_use())

    def watch(self, now: float, unused: bool) -> None:
        """Finds a silent switch, and once no job is left, the sums that jobs left behind."""
        self._drained &= unused
        draining = unused and not self._drained
        if self.error or not (draining or now >= self._watch_at):
            return
        self._watch_at = now + WATCH_SECONDS
        if self.may_hold_sums(now) and unused:
            self.sweeper.suspect_all()
        self._drained = unused and not self.sweeper.pending

    def in_use(self, now: float) -> int:
        """The slots that hold a partial sum, or zero if the switch cannot say."""
        with self.attempt(now):
            return self.counters.in_use()
        return 0

    def may_hold_sums(self, now: float) -> bool:
        with self.attempt(now):
            return bool(self.counters.most_in_use())
        return False


def _port_entries(pipeline: Pipeline, topology: Topology, wiring: Wiring) -> Entries:
    entries = cpu_port_entries(pipeline, topology, wiring)
    mac = mac_number(topology.mac(wiring.name))
    for link in topology.links:
        if wiring.name == link.leaf:
            entries[key("parents", port=link.leaf_port)] = action("from_parent")
            entries[key("trunks", port=link.leaf_port)] = action("trunk", mac=mac)
        elif wiring.name == link.spine:
            entries[key("trunks", port=link.spine_port)] = action("trunk", mac=mac)
    if not wiring.cabled:
        requests = key("hosts", mac=int.from_bytes(bindings.MAC, "big"))
        entries[requests] = action("forward", port=wire.CPU_PORT)
    if topology.selective_dropping and wiring.queue and "shedding" in pipeline.sizes:
        entries |= shedding_entries(wiring.queue)
    return entries
