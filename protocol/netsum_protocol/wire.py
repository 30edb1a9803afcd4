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
CPU_PORT = 510
TARGET_ALL = 255
MAX_RANKS = 32
MAX_WORLD_SIZE = 256
"""With hierarchy. Past it, two words an element no longer keep float64's bound."""
IP_UDP_BYTES = 28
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


class Flag(IntFlag):
    REDUCED = 1
    """A result that a reducer finished."""
    EVICTED = 2
    """A partial sum that lost its slot. aux has the winner's group in its top 16 bits."""
    URGENT = 4
    """A probe that goes to the reducer whatever the tracker says, or a heartbeat that wants one."""
    CONGESTED = 8
    DROPPABLE = 16


class Op(IntEnum):
    """How words combine. The switch only sums; the others go straight to the reducer."""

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
    ranks: int = 0
    """Zero. Reserved for the number of ranks behind a bitmap that names switches."""
    level: int = 0
    """Zero. Reserved for the level in a tree of switches."""
    reserved: int = 0
    ack: int = 0
    """Zero. Reserved for acknowledging results."""

    def pack(self) -> bytes:
        return LAYOUT.pack(*self)

    @classmethod
    def unpack(cls, packet: bytes) -> "Header":
        return cls(*LAYOUT.unpack_from(packet))


LAYOUT = struct.Struct("!BBBB HBB I I I I BBH BBH")
HEADER_BYTES = LAYOUT.size


def packet_bytes(words: int) -> int:
    """The size of a UDP payload that carries words."""
    return HEADER_BYTES + 4 * words


def window_for(receive_buffer: int, words: int) -> int:
    """The chunks that a socket holds, with a quarter left for partial sums and probes.

    Linux charges a lone datagram for its allocation, a power of two, and for its bookkeeping.
    """
    allocation = 1 << (packet_bytes(words) + 512).bit_length()
    return max(1, receive_buffer * 3 // 4 // (allocation + 256))
