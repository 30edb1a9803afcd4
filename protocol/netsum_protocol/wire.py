"""The wire layout. The P4 header, the C struct and the Scapy layers are tested against it.

A packet is a UDP datagram: a 32-byte header, then either a build's full count of 32-bit words or
none, which means zeros. Everything is big-endian. Workers address every packet to the switch, which
delivers it by (group, target).
"""

import struct
from enum import IntEnum, IntFlag
from typing import NamedTuple

VERSION = 1
UDP_PORT = 20051
SWITCH_MAC = "02:4e:53:00:00:01"
"""Hosts send to this. Between switches each has its own: see switch_mac."""
CPU_PORT = 510
TARGET_ALL = 255
MAX_RANKS = 32
MAX_RACKS = 32
MAX_WORLD_SIZE = MAX_RANKS * MAX_RACKS
"""Two levels of bitmaps. The formats' bounds are shown up to it, so it holds with hierarchy too."""
LANES = 64
"""A chunk's lane is seq modulo this. The lane chooses its spine, and each rack's delegate."""
HEARTBEAT_LAYER = 255
"""The layer whose queue heartbeats use, so words never starve them. Pings use their own."""
QUEUES = 8
IP_UDP_BYTES = 28
FRAMING_BYTES = 14 + IP_UDP_BYTES
"""What comes before the header in an Ethernet frame."""
WORD_BYTES = 4
CHECK_PRIME, CHECK_BASE = 16_777_141, 686
"""A packet's check is a sum modulo the prime, in which word i has the weight base ** (i + 1)."""
PRIORITY_STEPS_PER_DOUBLING = 4
"""Priorities, the layer term included, are on a log scale: this many steps for a factor of 2."""


class Kind(IntEnum):
    CONTRIBUTION = 1
    """One rank's words, for the tracker and the slots. The target is the chunk's reducer."""
    PARTIAL = 2
    """The sum of the ranks in the bitmap, on its way to the reducer."""
    RESULT = 3
    """The sum of all ranks."""
    PROBE = 4
    """A worker lacks a result. The switch puts the ranks it has seen in aux."""
    RESEND = 5
    """The switch's answer to a probe from a rank whose contribution it never saw."""
    ASK = 6
    """The reducer wants the target's result if it has one, and otherwise its contribution."""
    HEARTBEAT = 7
    """The source is alive, has every result before seq, and has sent every chunk before aux."""
    ECHO = 8
    """Returned to its sender by the switch, with no tables: a test of the path."""
    FLUSH = 9
    """Empties the named chunk's slot to its reducer."""
    SWEEP = 10
    """From the controller: empties slot number aux to its resident's reducer."""
    HELD = 11
    """The source holds the result. It answers a probe that has the flag REDUCED."""
    FETCH = 12
    """The source still lacks a result that the target holds."""
    FENCE = 13
    """From a reducer to itself. It comes back after what it has sent or set free."""
    MAXIMUM = 14
    """A contribution to a maximum. A switch that takes none delivers it, as a partial sum."""
    AVOID = 15
    """The source cannot reach the pool's switch whose id is aux, and no rank is to use it."""


class Flag(IntFlag):
    REDUCED = 1
    """A result that a reducer finished."""
    EVICTED = 2
    """A partial sum that lost its slot. aux has the winner's group in its top 16 bits."""
    URGENT = 4
    """A probe that goes to the reducer whatever the tracker says, or a heartbeat that wants one."""
    CONGESTED = 8
    OWNED = 64
    """Only the rank in rack_aux needs the result's words. The others may get a receipt."""
    SOURCED = 128
    """Only the rank in rack_aux has words, so its copy of the result may come without them."""


class Op(IntEnum):
    """How words combine. Maxima are unsigned, and a 64-bit one has its low word first."""

    SUM = 0
    MAX32 = 1
    MAX64 = 2


class State(IntEnum):
    """A heartbeat's op. After a failure its bitmap holds the ranks to blame."""

    RUNNING = 0
    LEAVING = 1
    PEER_LOST = 2
    DEADLINE = 3
    CORRUPT = 4
    INTERRUPTED = 5
    ENDED = 6


class TrafficClass(IntEnum):
    """What a frame is to a filling queue: the key of the switch's shedding table."""

    ORDINARY = 0
    CONTROL = 1
    RELIABLE = 2
    """Contributions, partial sums and results."""


class Contest(IntEnum):
    """How a baseline's chunk fares against another in its slot."""

    PRIORITY = 0
    ALWAYS = 1
    HALF = 2
    """It wins half the time, by a hash of its name and its rank."""
    HALVING = 3
    """By priority, and a resident that wins has its priority halved."""


class Header(NamedTuple):
    """The header's fields, in wire order. LAYOUT gives their widths."""

    version: int = VERSION
    kind: int = 0
    flags: int = 0
    layer: int = 0
    """Added to the job's priority, up to the page's cap."""
    group: int = 0
    epoch: int = 0
    target: int = 0
    """The rank to deliver to, or TARGET_ALL."""
    seq: int = 0
    bitmap: int = 0
    """The ranks summed into the words."""
    check: int = 0
    aux: int = 0
    source: int = 0
    """The sender's rank. In a result summed by the switch, the rank that came last."""
    op: int = 0
    global_rank: int = 0
    """Over racks: the source's rank in the whole group. In a failure's heartbeat: the witness.

    In an owned chunk: the header check, which is the low 16 bits of the check's second term.
    """
    level: int = 0
    """0 within a rack. 1 between racks, where source, target and bitmap count racks."""
    rack_aux: int = 0
    """Over racks: a contribution's reducer rack, a ping's sender, or what a heartbeat blames.

    On a star: a chunk's root, which is its owner or its source.
    """
    seq_offset: int = 0
    """In a rack's heartbeat: to be added to seq, which is set back to choose a lane."""

    def pack(self) -> bytes:
        return LAYOUT.pack(*self)

    @classmethod
    def unpack(cls, packet: bytes) -> "Header":
        return cls(*LAYOUT.unpack_from(packet))


LAYOUT = struct.Struct("!BBBB HBB I I I I BBH BBH")
HEADER_BYTES = LAYOUT.size


def switch_mac(number: int) -> str:
    """A switch's own address, for frames between switches. Number 1 would be SWITCH_MAC."""
    if not 2 <= number <= 0xFFFF:
        raise ValueError(f"a switch's number is from 2 to 65,535, not {number}")
    return f"{SWITCH_MAC[:11]}:{number >> 8:02x}:{number & 0xFF:02x}"


def packet_bytes(words: int) -> int:
    """The size of a UDP payload that carries words."""
    return HEADER_BYTES + WORD_BYTES * words


def window_for(receive_buffer: int, words: int) -> int:
    """The chunks that a socket holds, with a quarter left for partial sums and probes.

    Linux charges a lone datagram for its allocation, a power of two, and for its bookkeeping.
    """
    allocation = 1 << (packet_bytes(words) + 512).bit_length()
    return max(1, receive_buffer * 3 // 4 // (allocation + 256))
