"""Tells each group's scene of its switches: which they are, how busy, and which are down."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from netsum_controller.diagnosis.evidence import WINDOW_SECONDS, Ratio, fade
from netsum_controller.diagnosis.scene import GroupScene, Outage, Switch
from netsum_controller.pool.lent import LOAD_CELLS, LentSwitch
from netsum_controller.pool.planes import Plane
from netsum_controller.pool.striping import BACK_OFF_SECONDS, TRIAL_SECONDS
from netsum_controller.routing.network import Network
from netsum_controller.switches.nodes import Node

_SILENT_SECONDS = 2.0
"""Ranks that have had no heartbeat back for so long hear no switch."""
_STRAINED, _LEAST_STRAIN = 0.7, 0.15
"""The part of its demand, and of the time, from which load explains why a pool shuns a switch."""

_Device = Node | LentSwitch


@dataclass
class _Meter:
    """One switch's load."""

    microseconds: int
    starved_microseconds: int
    read_at: float
    load: Ratio = field(default_factory=Ratio)
    starved: Ratio = field(default_factory=Ratio)
    strain: tuple[float, float] = (0.0, 0.0)
    """Its load and its demand when the one was last near the other."""
    strained_at: float = -math.inf

    def read(self, microseconds: int, starved: int, now: float, demand: float) -> None:
        if (seconds := now - self.read_at) > 0:
            busy = min(max(0, microseconds - self.microseconds) / 1e6, 2 * seconds)
            self.load.add(busy, seconds, fade(seconds))
            held = min(max(0, starved - self.starved_microseconds) / 1e6, busy)
            self.starved.add(held, seconds, fade(seconds))
            self.microseconds, self.starved_microseconds, self.read_at = microseconds, starved, now
            if busy >= seconds * max(_LEAST_STRAIN, _STRAINED * demand) and demand:
                self.strain, self.strained_at = (busy / seconds, demand), now


class FabricWatch:
    """The switches of the groups that have reported of late."""

    def __init__(self, network: Network) -> None:
        self._network, self._pool = network, network.pool
        self._meters: dict[_Device, _Meter] = {}
        self._demands: dict[_Device, float] = {}
        self._relied_on: WeakKeyDictionary[GroupScene, dict[_Device, float]] = WeakKeyDictionary()
        """The part of its chunks that each switch had when it last worked."""

    def read_loads(self, groups: Iterable[GroupScene], now: float) -> None:
        wanted: defaultdict[_Device, list[float]] = defaultdict(list)
        for scene in groups:
            for device in {
                d for _, plane, _ in self._listed(scene) for d in self._of(scene, plane)
            }:
                wanted[device].append(scene.in_calls)
        self._demands = demands = {device: _demand(each) for device, each in wanted.items()}
        self._meters = {d: m for d, m in self._meters.items() if m.read_at > now - WINDOW_SECONDS}
        for device in demands:
            if reading := self._reading(device, now):
                self._meters.setdefault(device, _Meter(*reading)).read(*reading, demands[device])

    def describe(self, scene: GroupScene, now: float) -> None:
        """A group that has gone keeps its last description."""
        if not (listed := self._listed(scene)):
            return
        whole = sum(share for *_, share in listed) or 1
        devices = {number: self._of(scene, plane) for number, plane, _ in listed}
        scene.shares = {number: share / whole for number, _, share in listed}
        scene.planes = {n: [self._switch(d) for d in each] for n, each in devices.items()}
        recent = {number for known in scene.ranks.values() for number in known.ways}
        scene.far_ends = {n: host for n, host in scene.far_ends.items() if n in recent} | {
            n: plane[0].host if len(plane) == 1 else "" for n, plane in scene.planes.items()
        }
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
        self._note_strain(scene, now)
        scene.described_at = now

    def _note_strain(self, scene: GroupScene, now: float) -> None:
        """A switch's load falls once it is shunned, so the cause is kept for as long as it is."""
        striping = self._pool.stripings[scene.group.id]
        silent = [p.plane for p in striping.all_places if p.silent_until > now - 2 * TRIAL_SECONDS]
        unheard = {device for plane in silent for device in self._of(scene, plane)}
        lately = (p for p in striping.all_places if p.silent_until > now - WINDOW_SECONDS)
        devices = {device for place in lately for device in self._of(scene, place.plane)}
        scene.unheard_hosts = frozenset(self._switch(d).host for d in devices if not _problem(d))
        before, scene.strained = scene.strained, {}
        for device in self._relied_on[scene] if silent or scene.slow_hosts else ():
            switch, meter = self._switch(device), self._meters.get(device)
            if _problem(device) or not (device in unheard or switch.host in scene.slow_hosts):
                continue
            if meter and meter.strained_at > now - WINDOW_SECONDS:
                scene.strained[switch.name] = Switch(switch.name, switch.host, *meter.strain)
            elif switch.name in before:
                scene.strained[switch.name] = before[switch.name]

    def _down(self, scene: GroupScene, listed: set[_Device], now: float) -> Iterator[_Device]:
        relied_on, striping = self._relied_on[scene], self._pool.stripings[scene.group.id]
        # A long queue can silence a switch once.
        relapsed = (p for p in striping.all_places if p.back_off > BACK_OFF_SECONDS[0])
        silent = (place.plane for place in relapsed if place.silent_until > now)
        unheard = {device for plane in silent for device in self._of(scene, plane)}
        hosts = {device.offer.host for device in listed if isinstance(device, LentSwitch)}
        unreached = any(device.error for device in listed if isinstance(device, Node))
        deaf = set() if unreached else _deaf_leaves(scene, now)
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
        meter, demand = self._meters.get(device), self._demands.get(device, 0.0)
        load, starved = (meter.load.value, meter.starved.value) if meter else (0.0, 0.0)
        if isinstance(device, LentSwitch):
            return Switch(device.name, device.offer.host, load, demand, starved)
        wiring = device.wiring
        return Switch(wiring.name, "" if wiring.cabled else wiring.host, load, demand, starved)

    def _reading(self, device: _Device, now: float) -> tuple[int, int, float] | None:
        if isinstance(device, LentSwitch):
            return device.load
        if device.wiring.reports_load and not device.error:
            with device.attempt(now):
                found = device.counters.read(LOAD_CELLS)
                return found[LOAD_CELLS[0]], found[LOAD_CELLS[1]], now
        return None


def _demand(parts: list[float]) -> float:
    """Halfway between groups whose calls overlap by chance, and groups that take turns."""
    return (1 - math.prod(1 - part for part in parts) + min(1.0, sum(parts))) / 2


def _problem(device: _Device) -> bool:
    return bool(device.problem if isinstance(device, LentSwitch) else device.error)


def _deaf_leaves(scene: GroupScene, now: float) -> set[str]:
    """The one leaf, if there is one, on which ranks stand in a call and none hears a switch."""
    deaf: defaultdict[str, list[bool]] = defaultdict(list)
    for rank, known in scene.ranks.items():
        if stall := known.stall(now):
            deaf[scene.workers[rank].switch].append(stall.switch_silence >= _SILENT_SECONDS)
    leaves = {leaf for leaf, each in deaf.items() if all(each) and len(each) > 1}
    return leaves if len(leaves) == 1 else set()
