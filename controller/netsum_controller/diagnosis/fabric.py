"""Tells each group's scene of its switches: which they are, how busy, and which are down."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from netsum_controller.diagnosis.evidence import Ratio, fade
from netsum_controller.diagnosis.scene import GroupScene, Outage, Switch
from netsum_controller.pool.lent import LOAD_CELL, LentSwitch
from netsum_controller.pool.planes import Plane
from netsum_controller.routing.network import Network
from netsum_controller.switches.nodes import Node

_SILENT_SECONDS = 2.0
"""Ranks that have had no heartbeat back for so long hear no switch."""

_Device = Node | LentSwitch


@dataclass
class _Meter:
    """One switch's load."""

    microseconds: int
    read_at: float
    load: Ratio = field(default_factory=Ratio)

    def read(self, microseconds: int, now: float) -> None:
        if (seconds := now - self.read_at) > 0:
            busy = min(max(0, microseconds - self.microseconds) / 1e6, 2 * seconds)
            self.load.add(busy, seconds, fade(seconds))
            self.microseconds, self.read_at = microseconds, now


class FabricWatch:
    """The switches of the groups that have reported of late."""

    def __init__(self, network: Network) -> None:
        self._network, self._pool = network, network.pool
        self._meters: dict[_Device, _Meter] = {}
        self._demands: dict[_Device, float] = {}
        self._relied_on: WeakKeyDictionary[GroupScene, dict[_Device, float]] = WeakKeyDictionary()
        """The part of its chunks that each switch had when it last worked."""

    def read_loads(self, groups: Iterable[GroupScene], now: float) -> None:
        demands: defaultdict[_Device, float] = defaultdict(float)
        for scene in groups:
            for device in {
                d for _, plane, _ in self._listed(scene) for d in self._of(scene, plane)
            }:
                demands[device] += scene.in_calls
        self._demands = demands
        self._meters = {d: meter for d, meter in self._meters.items() if d in demands}
        for device in demands:
            if reading := self._reading(device, now):
                self._meters.setdefault(device, _Meter(*reading)).read(*reading)

    def describe(self, scene: GroupScene, now: float) -> None:
        """A group that has gone keeps its last description."""
        if not (listed := self._listed(scene)):
            return
        whole = sum(share for *_, share in listed) or 1
        devices = {number: self._of(scene, plane) for number, plane, _ in listed}
        scene.shares = {number: share / whole for number, _, share in listed}
        scene.planes = {n: [self._switch(d) for d in each] for n, each in devices.items()}
        scene.slow_hosts = frozenset(self._pool.stripings[scene.group.id].balancer.slow)
        # A rank that leaves takes its host's switch along.
        if any(member.left for member in scene.workers):
            return
        relied_on = self._relied_on.setdefault(scene, {})
        for number, each in devices.items():
            spines = sum(isinstance(d, Node) and not d.wiring.ports for d in each)
            for device in each:
                part = 1 / spines if isinstance(device, Node) and not device.wiring.ports else 1
                if device not in relied_on or not _problem(device):
                    relied_on[device] = part * scene.shares[number]
        for device in list(self._down(scene, {d for each in devices.values() for d in each}, now)):
            switch, share = self._switch(device), relied_on[device]
            outage = scene.outages.get(switch.name)
            if not outage or outage.seen_at < scene.described_at:
                stalls = (known.stall(now) for known in scene.ranks.values())
                silence = max((s.switch_silence for s in stalls if s), default=0.0)
                since = now - (silence if 0 < silence < now - scene.described_at + 5 else 0)
                outage = scene.outages[switch.name] = Outage(switch.host, since, now, share)
            outage.seen_at = now
        scene.described_at = now

    def _down(self, scene: GroupScene, listed: set[_Device], now: float) -> Iterator[_Device]:
        relied_on, striping = self._relied_on[scene], self._pool.stripings[scene.group.id]
        silent = (place.plane for place in striping.all_places if place.silent_until > now)
        unheard = {device for plane in silent for device in self._of(scene, plane)}
        hosts = {device.offer.host for device in listed if isinstance(device, LentSwitch)}
        deaf = _deaf_leaves(scene, now)
        for device, share in list(relied_on.items()):
            if device in unheard:
                yield device
            elif isinstance(device, Node):
                # Running jobs do not need the controller to reach their switch.
                stopped = scene.moved_at < scene.described_at or share < 1 or device not in listed
                if (device.error and stopped) or (device.label in deaf and share == 1):
                    yield device
            elif device not in listed:
                lost = device.problem or device not in self._pool.roster
                if lost and not device.leaving and device.offer.host not in hosts:
                    yield device
                else:
                    del relied_on[device]

    def _listed(self, scene: GroupScene) -> tuple[tuple[int, Plane, int], ...]:
        listing = self._pool.listing(scene.group)
        return listing.shares if listing else ()

    def _of(self, scene: GroupScene, plane: Plane) -> list[_Device]:
        return [*plane.entries] or [*self._network.nodes_of(scene.group)]

    def _switch(self, device: _Device) -> Switch:
        meter, demand = self._meters.get(device), min(1.0, self._demands.get(device, 0.0))
        load = meter.load.value if meter else 0.0
        if isinstance(device, LentSwitch):
            return Switch(device.name, device.offer.host, load, demand)
        wiring = device.wiring
        return Switch(wiring.name, "" if wiring.cabled else wiring.host, load, demand)

    def _reading(self, device: _Device, now: float) -> tuple[int, float] | None:
        if isinstance(device, LentSwitch):
            return device.load
        if device.wiring.reports_load and not device.error:
            with device.attempt(now):
                return device.counters.read([LOAD_CELL])[LOAD_CELL], now
        return None


def _problem(device: _Device) -> bool:
    return bool(device.problem if isinstance(device, LentSwitch) else device.error)


def _deaf_leaves(scene: GroupScene, now: float) -> set[str]:
    """The leaves on which ranks stand in a call, and none of them hears a switch."""
    deaf: defaultdict[str, list[bool]] = defaultdict(list)
    for rank, known in scene.ranks.items():
        if stall := known.stall(now):
            deaf[scene.workers[rank].switch].append(stall.switch_silence >= _SILENT_SECONDS)
    return {leaf for leaf, each in deaf.items() if all(each) and len(each) > 1}
