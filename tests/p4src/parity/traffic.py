"""Seeded input for a switch: what a simulated cluster gave its own, then a tour, with strays.

A step is {"write": [Update as hex, ...]} or {"frames": [[port, frame as hex], ...]}.
"""

from random import Random
from unittest.mock import patch

from p4src.dataplane.rig import NEIGHBOURS
from p4src.parity import tour
from support.simulated import disturbances
from support.simulated.network import Faults
from support.simulated.rooted import Rooted
from support.simulated.scenario import Scenario, Trial
from support.simulated.switch import cable
from support.simulated.workloads import Words

from netsum_controller.switches.sweeper import sweep_frame
from netsum_protocol import wire
from netsum_protocol.wire import FRAMING_BYTES
from netsum_softswitch import Device

JOBS = (3, 2, 4)
HOSTS = range(sum(JOBS))
PORTS = (*HOSTS, *NEIGHBOURS, wire.CPU_PORT)
SLOTS = 4
BATCH = 48
"""Frames in a step. BMv2 drops what passes 64 in a port's queue."""
MARK = b"done"
"""In the aux of the echoes that end each step, one for each port."""

_HEADERS = FRAMING_BYTES + wire.HEADER_BYTES
_IP_LENGTH, _UDP_LENGTH = slice(16, 18), slice(38, 40)
_BMV2_GROWTH = 512
_MAY_GROW = (wire.Kind.CONTRIBUTION, wire.Kind.MAXIMUM, wire.Kind.FLUSH, wire.Kind.SWEEP)


def steps(words, chunks, policy, seed, period=None):
    """With a period, each payload repeats its first so many words, and so compresses."""
    random, found = Random(seed), []

    def add(port, frame):
        if not found or "write" in found[-1] or len(found[-1]["frames"]) == BATCH:
            found.append({"frames": []})
        found[-1]["frames"].append([port, _with_room(frame, words).hex()])

    class Recording(Device):
        def write(self, updates):
            found.append({"write": [update.SerializeToString().hex() for update in updates]})
            super().write(updates)

        def process(self, port, frame, now_us=0):
            kept = _repeating(frame, period) if period else frame
            if random.random() < 0.3:
                add(*_stray(random, port, kept))
            add(port, kept)
            return super().process(port, frame, now_us)

    scenario = Scenario(
        seed=seed,
        jobs=JOBS,
        chunks=chunks,
        words=words,
        slots=SLOTS,
        policy=policy,
        ring=8,
        first_seq=0,
        faults=Faults(loss=0.02, duplication=0.05, reordering=0.1),
        disturbances=(disturbances.reallocate,),
        workload=_workload,
    )
    # With several queues, BMv2's threads would decide the order. The tour fills that table.
    with (
        patch("support.simulated.switch.Device", Recording),
        patch("netsum_controller.switches.nodes.queue_entries", lambda by_layer: {}),
    ):
        Trial(scenario).verify()
    tour.run(words, Recording, random, rounds=chunks)
    # P4Runtime cannot read BMv2's registers, so packets bring out what the strays left in them.
    for slot in range(SLOTS):
        add(wire.CPU_PORT, sweep_frame(cable(0, 0).ip, slot))
    echo = wire.Header(kind=wire.Kind.ECHO, aux=int.from_bytes(MARK, "big")).pack()
    echo = sweep_frame(cable(0, 0).ip, 0)[:FRAMING_BYTES] + echo
    for step in found:
        if "frames" in step:
            step["frames"] += [[port, echo.hex()] for port in PORTS]
    return found


def _workload(seed, *shape):
    """The last job, which is the most urgent, has owners, sources and 64-bit maxima."""
    return (Rooted if seed[1] == len(JOBS) - 1 else Words)(seed, *shape)


def _with_room(frame, words):
    """BMv2 aborts when a frame grows by over 512 bytes, so one that might has its zeros written."""
    if 4 * words <= _BMV2_GROWTH or len(frame) < _HEADERS:
        return frame
    empty = int.from_bytes(frame[_UDP_LENGTH], "big") == 8 + wire.HEADER_BYTES
    if not empty or wire.Header.unpack(frame[FRAMING_BYTES:]).kind not in _MAY_GROW:
        return frame
    full = bytearray(frame[:_HEADERS] + bytes(4 * words) + frame[_HEADERS:])
    full[_IP_LENGTH] = (wire.IP_UDP_BYTES + wire.packet_bytes(words)).to_bytes(2, "big")
    full[_UDP_LENGTH] = (8 + wire.packet_bytes(words)).to_bytes(2, "big")
    return full


def _repeating(frame, period):
    payload = frame[_HEADERS:]
    return frame[:_HEADERS] + (payload[: 4 * period] * len(payload))[: len(payload)]


def _stray(random, port, frame):
    """A frame that no worker sends, made from one that a worker did."""

    def replaced(at, value):
        return port, frame[:at] + value + frame[at + len(value) :]

    number = random.choice(HOSTS)
    host = bytes.fromhex(cable(number, number).mac.replace(":", ""))
    header = wire.Header.unpack(frame[FRAMING_BYTES:])
    at = random.randrange(_HEADERS)
    return random.choice(
        [
            (port, frame[: random.randint(1, _HEADERS)]),
            (port, frame[: random.randint(_HEADERS, len(frame))]),
            (port, frame + random.randbytes(random.randint(1, 9))),
            (port, random.randbytes(random.randint(1, 60))),
            (random.choice(PORTS), frame),
            (wire.CPU_PORT, sweep_frame(cable(0, 0).ip, random.randrange(SLOTS + 1))),
            replaced(0, random.choice([host, b"\xff" * 6, random.randbytes(6)])),
            replaced(at, bytes([frame[at] ^ 1 << random.randrange(8)])),
            replaced(at, random.randbytes(1)),
            replaced(FRAMING_BYTES, header._replace(kind=random.randrange(18)).pack()),
            replaced(FRAMING_BYTES, header._replace(op=random.randrange(4)).pack()),
            replaced(FRAMING_BYTES, header._replace(flags=random.randrange(256)).pack()),
            replaced(FRAMING_BYTES, header._replace(level=random.randrange(3)).pack()),
            replaced(FRAMING_BYTES, header._replace(target=random.randrange(256)).pack()),
        ]
    )
