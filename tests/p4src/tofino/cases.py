"""Seeded input for a switch, as lines of STF. Each case takes the words in a packet, and a seed.

Most are what a simulated cluster gave its switch: real engines, the real codec and the controller's
core, whose jobs must end with NumPy's answers. The rest are packets made by hand.
"""

import struct
from dataclasses import replace
from functools import partial
from random import Random
from unittest.mock import patch

import numpy as np
from p4src.dataplane.rig import DOWNLINKS, EPOCH, OWN_MAC, UPLINKS, Peer, Rig, frame
from p4src.parity.tour import RELAYED
from p4src.tofino import stf
from support.simulated import disturbances
from support.simulated.collectives import Collectives
from support.simulated.network import Faults
from support.simulated.rooted import Rooted
from support.simulated.scenario import Scenario, Trial
from support.simulated.switch import SWITCH_IP, shipped_build, sums_only_build
from support.simulated.workloads import random_words

from netsum_controller.switches.entries import MODE_HOLD, mac_number
from netsum_controller.switches.pipeline import MULTICAST, action, key, replicas
from netsum_controller.switches.queues import queue_entries
from netsum_controller.switches.sweeper import sweep_frame
from netsum_p4runtime import p4runtime
from netsum_protocol import wire
from netsum_protocol.wire import Header, Kind, TrafficClass
from netsum_softswitch import Device

_TRUNK_PORT = 32


def _recorder(words):
    """A type of device that writes down what it is given, and the list of those made."""
    pipeline, made = shipped_build(words).pipeline, []

    class Recording(Device):
        def __init__(self, *build):
            super().__init__(*build)
            self.lines, self._keys = [], {}
            made.append(self)

        def write(self, updates):
            for update in updates:
                # A deletion has no action, and so cannot be decoded.
                entry = update.entity.table_entry
                name = (entry.table_id, str(entry.match))
                if update.type == update.DELETE and entry.table_id:
                    self.lines.append(stf.entry_line(self._keys[name], None))
                    continue
                self._keys[name], done = pipeline.decode(update.entity)
                done = None if update.type == update.DELETE else done
                self.lines.append(stf.entry_line(self._keys[name], done))
            super().write(updates)

        def process(self, port, frame, now_us=0):
            self.lines.append(stf.packet_line(port, frame))
            return super().process(port, frame, now_us)

        def script(self):
            """It ends by reading the small counters, and the others for each group that sent."""
            events, every = pipeline.events_per_group, {"counter_id": pipeline.counter_id("events")}
            cells = [e.counter_entry for e in self.read([p4runtime.Entity(counter_entry=every)])]
            groups = sorted({c.index.index // events for c in cells if c.data.packet_count})
            indices = {
                "events": [group * events + event for group in groups for event in range(12)],
                "evictions": sorted({0, *groups}),
                "drops": range(1, 7),
                "occupancy": (1, 2),
                "shed_frames": map(int, TrafficClass),
            }
            return self.lines + [stf.counter_line(n, i) for n in indices for i in indices[n]]

    return Recording, made


class Lanes:
    """A sum of floats at half or quarter precision, with neighbours of both signs in a word."""

    def __init__(self, seed, ranks, words, chunks, skew, *, precision):
        self._precision, self._error = precision, {"half": 2e-3, "quarter": 0.2}[precision]
        random = np.random.default_rng(seed)
        self._inputs = _repeating(random.uniform(-1, 1, (ranks, 4100)).astype(np.float32))

    def __call__(self, rank):
        tensor = self._inputs[rank.rank].copy()
        if self._precision == "half":
            yield from Collectives(rank, precision="half").all_reduce(tensor)
        else:
            owed = np.zeros_like(tensor)
            yield from Collectives(rank).all_reduce(tensor, precision="quarter", feedback=owed)
        return tensor.tobytes()

    def check(self, result):
        error = np.abs(np.frombuffer(result, np.float32) - self._inputs.sum(0)).max()
        assert error <= self._error, "wrong sum: too far from NumPy's"
        assert error >= self._error / 100, "the values did not travel in narrow lanes"


def _repeating(rows):
    """Each row repeats its start, so that a trace compresses. No two words of a packet agree."""
    return rows[:, np.arange(rows.shape[1]) % 67]


def _cluster(scenario, words, seed, switch=0):
    recording, made = _recorder(words)
    with (
        patch("support.simulated.switch.Device", recording),
        patch("support.simulated.cluster.FIRST_TRUNK_PORT", _TRUNK_PORT),
        patch("support.simulated.workloads.random_words", lambda *a: _repeating(random_words(*a))),
    ):
        trial = Trial(replace(scenario, words=words, seed=seed), sums_only_build(words)).verify()
    assert trial.total("corrupt") or not scenario.faults.corruption, "no damage was caught"
    return made[switch].script()


class _Hands(Rig):
    def __init__(self, words, seed):
        super().__init__(words, _recorder(words)[0])
        self.random = Random(seed)
        self._words = struct.unpack(f"{words + 7}I", self.random.randbytes(4 * words + 28))

    def data(self, rank):
        """Of all 32 bits, so that sums wrap."""
        return self._words[rank % 8 :][: self.words]

    def remap(self, group, **page):
        entry = key("pages", group=group), action("map_page", mode=MODE_HOLD, **page)
        self.device.write([self.pipeline.update(p4runtime.Update.MODIFY, *entry)])

    def sweep(self):
        self.device.process(wire.CPU_PORT, sweep_frame(SWITCH_IP, 0))

    def round(self, groups, seq, repeats=0, **fields):
        """Every rank of these groups contributes, in any order, and some of them twice."""
        arrivals = [(group, rank) for group in groups for rank in range(len(self.ports[group]))]
        arrivals += self.random.sample(arrivals, repeats)
        self.random.shuffle(arrivals)
        for group, rank in arrivals:
            self.contribute(group, rank, seq(group), **fields)


def contests(words, seed):
    """Groups fight for one slot, in each role. Ranks repeat themselves, probe, flush and relay."""
    rig = _Hands(words, seed)
    random = rig.random
    rig.write(queue_entries())
    rig.group(1, (0, 1, 2), rack=1)
    rig.group(2, DOWNLINKS, priority=12)
    rig.group(3, (3, 4), mode=MODE_HOLD)
    rig.group(4, (5, 6, 7), priority=14)
    for turn, (kind, flags) in enumerate(RELAYED * 3):
        groups = random.sample(sorted(rig.ports), random.choice((1, 2, 3)))
        # Under one seq, two groups spoil the slot.
        apart = 1000 * (turn % 5 != 4)
        fields = {"target": turn % 2, "layer": random.randrange(40), "rack_aux": 1}
        rig.round(groups, lambda g, a=apart, t=turn: 32 * 1000 * t + a * g, turn % 2, **fields)
        for group in groups:
            ending = random.choice((Kind.PROBE, Kind.FLUSH, Kind.FLUSH))
            rig.send(group, 0, ending, seq=32 * 1000 * turn + apart * group, target=turn % 2)
        relayed = {"seq": turn, "level": 1, "flags": flags, "target": 1, "rack_aux": 2}
        rig.send(1, turn % 3, kind, **relayed)
        rig.inject(UPLINKS[turn % 2], kind=kind, group=1, **relayed)
        if turn % 4 == 0:
            rig.sweep()
    # Another page of the tracker does not know a duplicate, which then spoils the slot.
    rig.sweep()
    rig.contribute(4, 0, seq=1 << 20)
    rig.remap(4, tracker_page=5, first_slot=0, slot_mask=0, layer_cap=0, priority=14)
    rig.round([4], lambda _: 1 << 20)
    rig.sweep()
    return rig.device.script()


def limits(words, seed):
    """The last group, with 32 ranks, on the last slots. Then seqs about 2^31 and 2^32."""
    rig = _Hands(words, seed)
    rig.group(1023, tuple(range(13, 45)))
    rig.group(1, (0, 1))
    rig.remap(1023, tracker_page=1023, first_slot=16352, slot_mask=31, layer_cap=5, priority=250)
    rig.round([1023], lambda _: 63, target=31, layer=200)
    for base in 0x7FFFFFE0, 0x80000000, 0xFFFFFFE0, 0:
        for step in 0, -32, 32, -0x20000, 1 << 31, (1 << 31) + 0x10000:
            rig.round([1], lambda _, seq=(base + step) % 2**32: seq)
    return rig.device.script()


def strays(words, seed):
    """Ordinary frames, frames that no worker sends, and frames that are shed."""
    rig = _Hands(words, seed)
    send, host = rig.device.process, Peer.at(1).mac
    rig.group(1, (0, 1))
    rig.write(
        {
            key(MULTICAST, id=1024): replicas([(port, 1) for port in range(4)]),
            key("hosts", mac=2**48 - 1): action("flood", multicast_group=1024),
            key("hosts", mac=mac_number(host)): action("forward", port=1),
        }
    )
    header = Header(kind=Kind.CONTRIBUTION, group=1, epoch=EPOCH, bitmap=1)
    whole = frame(0, header, rig.data(0))
    ordinary = [frame(0, header, to=to) for to in ("ff:" * 5 + "ff", host, Peer.at(2).mac)]
    for port in 1, 2, wire.CPU_PORT:
        for each in (*ordinary, whole, sweep_frame(SWITCH_IP, 0)):
            send(port, each)
    # Ethernet's type, IP's options, fragments and protocol, UDP's port and length, our version.
    for at, value in (12, 9), (14, 0x46), (20, 0x20), (23, 6), (37, 0), (39, 4), (42, 2):
        send(0, whole[:at] + bytes([value]) + whole[at + 1 :])
    for kind in sorted({*range(18)} - {Kind.MAXIMUM}):
        rig.send(1, 0, kind, seq=kind, target=1)
    for wrong in {"epoch": EPOCH + 1}, {"level": 1}, {"target": 9}, {"to": OWN_MAC}:
        rig.send(1, 0, Kind.HEARTBEAT, **wrong)
    rig.inject(0, kind=Kind.ECHO, target=wire.TARGET_ALL)
    send(0, frame(0, header._replace(kind=Kind.HEARTBEAT, target=1)) + b"trailer")
    # No queue ever fills, so each class in turn is shed at any depth.
    for turn, traffic_class in enumerate(TrafficClass):
        rig.write({key("shedding", **{"class": int(traffic_class)}): action("shed")})
        rig.round([1], lambda _, seq=100 + turn: seq)
        rig.send(1, 0, Kind.HEARTBEAT, target=1)
        send(2, ordinary[1])
    return rig.device.script()


_STAR = Scenario(jobs=(3,), chunks=20, slots=32, ring=32, first_seq=0)
_LOSSY = Faults(loss=0.03, duplication=0.05, reordering=0.1)
_RACKS = replace(_STAR, jobs=(4,), chunks=12, leaves=(0, 1), spines=1, faults=_LOSSY)
_CROWD = replace(
    _STAR,
    jobs=(3, 2),
    slots=4,
    ring=8,
    faults=_LOSSY,
    disturbances=(disturbances.reallocate,),
)
CASES = {
    "sums": partial(_cluster, _STAR),
    "duplicates": partial(_cluster, replace(_STAR, faults=replace(_LOSSY, duplication=0.3))),
    "preemption": partial(_cluster, _CROWD),
    "damage": partial(_cluster, replace(_STAR, faults=Faults(corruption=0.08))),
    "half": partial(_cluster, replace(_STAR, workload=partial(Lanes, precision="half"))),
    "quarter": partial(_cluster, replace(_STAR, workload=partial(Lanes, precision="quarter"))),
    "roots": partial(_cluster, replace(_STAR, workload=Rooted)),
    "leaf": partial(_cluster, _RACKS),
    "spine": partial(_cluster, _RACKS, switch=-1),
    "contests": contests,
    "limits": limits,
    "strays": strays,
}
