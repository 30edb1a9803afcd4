"""Flips bits in packets and in the switch's registers, and counts the wrong sums that come back.

`make flips` runs it. It lives here because it stands on the property tests' harness: the real
engine, the compiled P4 and the controller's core, in simulated time.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from random import Random

from support.simulated.gradients import Gradients
from support.simulated.network import SECOND
from support.simulated.scenario import Scenario, Trial
from support.simulated.switch import shipped_build

from netsum import native
from netsum.native.build import library
from netsum_p4runtime import p4runtime
from netsum_protocol.wire import FRAMING_BYTES, HEADER_BYTES

RACKS = {"leaves": (0, 1, 0), "spines": 2}
SETTINGS = (
    {"jobs": (3,)},
    {"jobs": (3, 2), "slots": 8},
    {"jobs": (4,), **RACKS},
    {"jobs": (3,), "workload": Gradients},
    {"jobs": (4,), "workload": partial(Gradients, bound=0.3), **RACKS},
    {"jobs": (2,), "words": 360},
)
PLACES = ("words on a link", "a header", "a slot's words", "a slot's name or tag", "the tracker")
_NAMES = ("tag_seq", "tag_priority", "slot_seq", "slot_bitmap", "slot_owner")
_TRACKER = ("tracker_seq", "tracker_seen")
_CHANCES = (0.12, 0.06, 0.12, 0.04, 0.02, 0.64)
"""That a packet on a link sets off an attempt at each place, or at none."""


@dataclass
class Outcome:
    flips: Counter = field(default_factory=Counter)
    """Damaged packets, and flipped bits in a register's cell that is in use, by place."""
    caught: int = 0
    jobs: int = 0
    wrong: list = field(default_factory=list)
    unfinished: list = field(default_factory=list)


class Flipper:
    """Any chunk may be damaged any number of times, and a packet's words in several ways."""

    def __init__(self, trial: Trial, flips: Counter):
        cluster, self._scenario = trial.cluster, trial.scenario
        self._random, self._flips = Random(trial.scenario.seed), flips
        self._devices = [switch.device for switch in cluster.switches.values()]
        info = shipped_build(trial.scenario.words).pipeline.info
        self._registers = {register.preamble.alias: register for register in info.registers}
        self._words = ["slot_check", *(name for name in self._registers if name[0] == "w")]
        cables = [(link, 0) for host in cluster.hosts for link in (host.uplink, host.downlink)]
        for link, skip in (*cables, *((link, FRAMING_BYTES) for link in cluster.trunks.values())):
            link.deliver = partial(self._carry, link.deliver, skip)

    def _carry(self, deliver, skip, packet):
        (place,) = self._random.choices((*PLACES, None), _CHANCES)
        if place in ("words on a link", "a header"):
            packet = packet[:skip] + self._in_packet(packet[skip:], place)
        elif place:
            self._in_register(self._random.choice(self._devices), place)
        deliver(packet)

    def _in_packet(self, datagram, place):
        random, damaged = self._random, bytearray(datagram)
        words = range(HEADER_BYTES, len(datagram), 4)
        if place == "a header":
            bits = [random.randrange(8 * HEADER_BYTES)]
        elif not words:
            return datagram
        elif random.random() < 0.5:
            bits = random.sample(range(8 * words.start, 8 * words.stop), random.choice((1, 2, 40)))
        else:
            # One bad line of a bus, which is the worst case for a check that a switch can add.
            line = random.choice((7, 7, random.randrange(32)))
            bits = [8 * at + line for at in random.sample(words, random.choice((2, 2, 4, 16)))]
        for bit in bits:
            damaged[bit // 8] ^= 1 << bit % 8
        self._flips[place] += 1
        return bytes(damaged)

    def _in_register(self, device, place):
        random, s = self._random, self._scenario
        if place == "the tracker":
            name, index = random.choice(_TRACKER), random.randrange(s.ring * len(s.jobs))
            in_use = self._cell(device, "tracker_seen", index)
        else:
            name = random.choice(self._words if place == "a slot's words" else _NAMES)
            index = random.randrange(s.slots)
            in_use = self._cell(device, "slot_bitmap", index)
        if in_use:
            width = self._registers[name].type_spec.bitstring.bit.bitwidth
            device.flip(name, index, random.randrange(width))
            self._flips[place] += 1

    def _cell(self, device, name, index):
        entry = {"register_id": self._registers[name].preamble.id, "index": {"index": index}}
        (found,) = device.read([p4runtime.Entity(register_entry=entry)])
        return int.from_bytes(found.register_entry.data.bitstring, "big")


def is_right(workload, ranks) -> bool:
    """Whether the ranks that finished all have NumPy's answer."""
    results = {rank.result for rank in ranks} - {None}
    try:
        for result in results:
            workload.check(result)
    except AssertionError:
        return False
    return len(results) <= 1


def campaign(flips, seed=0, chunks=1000, lib=native.lib) -> Outcome:
    """Goes round the settings until so many packets and cells have been damaged."""
    outcome = Outcome()
    for number, setting in enumerate(itertools.cycle(SETTINGS), seed << 20):
        if outcome.flips.total() >= flips:
            return outcome
        scenario = replace(Scenario(number, chunks=chunks, slots=32, ring=32), **setting)
        trial = Trial(scenario, lib=lib)
        Flipper(trial, outcome.flips)
        trial.cluster.finish(trial.ranks, limit=300 * SECOND)
        outcome.caught += trial.total("corrupt")
        for ranks, workload in zip(trial.jobs, trial.workloads, strict=True):
            outcome.jobs += 1
            if any(rank.result is None for rank in ranks):
                outcome.unfinished.append(scenario)
            if not is_right(workload, ranks):
                outcome.wrong.append(scenario)


def engine_without_check(folder: Path):
    shipped = library()
    source, comparison = shipped.sources["engine/packets.c"], "check_holds(h->check, check)"
    assert source.count(comparison) == 1, "the engine's check has moved"
    sources = {**shipped.sources, "engine/packets.c": source.replace(comparison, "check || h")}
    mutant = replace(shipped, sources=sources, flags=(*shipped.flags, "-O0"))
    return native.ffi.dlopen(str(mutant.build(folder)))


def main():
    parser = argparse.ArgumentParser(prog="make flips", description=__doc__.splitlines()[0])
    parser.add_argument("--flips", type=int, default=100_000, help="at least (default: 100000)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-check", action="store_true", help="with an engine that ignores it")
    args = parser.parse_args()
    if args.flips < 1 or args.seed < 0:
        parser.error("--flips must be at least 1, and --seed at least 0")
    with tempfile.TemporaryDirectory() as folder:
        lib = engine_without_check(Path(folder)) if args.no_check else native.lib
        outcome = campaign(args.flips, args.seed, lib=lib)
    rows = {f"Damage to {place}": outcome.flips[place] for place in PLACES} | {
        "Damage in all": outcome.flips.total(),
        "Packets that failed their check": outcome.caught,
        "Jobs": outcome.jobs,
        "Jobs that did not finish": len(outcome.unfinished),
        "Jobs with a wrong sum": len(outcome.wrong),
        "Seconds of CPU": round(time.process_time()),
    }
    print(f"| Seed {args.seed} | |\n|---|--:|")
    for name, count in rows.items():
        print(f"| {name} | {count:,} |")
    if failed := outcome.wrong + outcome.unfinished:
        sys.exit(f"the first to fail: {failed[0]}")


if __name__ == "__main__":
    main()
