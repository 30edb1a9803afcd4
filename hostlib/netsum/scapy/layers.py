"""Scapy layers for the wire format. netsum_protocol.wire explains each field.

Importing this module binds them to the UDP port, so that captures dissect as
`Ether / IP / UDP / Netsum / Words`.
"""

from collections.abc import Iterable
from enum import Enum
from functools import cache
from typing import Any

from scapy.fields import (
    ByteEnumField,
    ByteField,
    FieldListField,
    FlagsField,
    IntField,
    MultipleTypeField,
    ShortField,
    XIntField,
)
from scapy.layers.inet import UDP
from scapy.packet import Packet, bind_bottom_up, bind_layers

from netsum_protocol.wire import (
    CHECK_BASE,
    CHECK_PRIME,
    MAX_RANKS,
    UDP_PORT,
    VERSION,
    Flag,
    Kind,
    Op,
    State,
)

WORD = 0xFFFF_FFFF
_SIGNALS = (Kind.HEARTBEAT, Kind.AVOID)
"""The kinds whose check covers their header, and that no switch sums."""


def _names(members: Iterable[Enum]) -> dict[int, str]:
    return {member.value: member.name for member in members}


class Words(Packet):
    """A build's full count of words. A packet without this layer means zeros."""

    name = "Netsum words"
    fields_desc = [FieldListField("words", [], XIntField("word", 0), max_count=1 << 14)]  # noqa: RUF012


class Netsum(Packet):
    """The header. As with Scapy's own checksums, a check left as None is computed when built.

    That is for a group whose key is 0, as it is without TLS.
    """

    name = "Netsum"
    fields_desc = [  # noqa: RUF012
        ByteField("version", VERSION),
        ByteEnumField("kind", Kind.CONTRIBUTION.value, _names(Kind)),
        FlagsField("flags", 0, 8, _names(Flag)),
        ByteField("layer", 0),
        ShortField("group", 0),
        ByteField("epoch", 0),
        ByteField("target", 0),
        IntField("seq", 0),
        XIntField("bitmap", 0),
        XIntField("check", None),
        XIntField("aux", 0),
        ByteField("source", 0),
        MultipleTypeField(
            [(ByteEnumField("op", 0, _names(State)), lambda p: p.kind == Kind.HEARTBEAT)],
            ByteEnumField("op", 0, _names(Op)),
        ),
        ShortField("global_rank", 0),
        ByteField("level", 0),
        ByteField("rack_aux", 0),
        ShortField("seq_offset", 0),
    ]

    def carried(self) -> list[int]:
        """The words, or an empty list if the packet is only a header."""
        return self.payload.words if isinstance(self.payload, Words) else []

    def expected_check(self, rack: tuple[int, int] | None = None, key: int = 0) -> int:
        """Both terms add up over disjoint bitmaps, so the switch keeps a check right by summing.

        Over racks, a packet on its way to a rack's sum needs that rack's number and size. key is
        the group's, which no packet carries.
        """
        name = self._chunk_name(key)
        if self.kind in _SIGNALS:
            sender = self.global_rank << 16 | self.rack_aux << 8 | self.level << 7 | self.source
            check = mix(mix(mix(name ^ self.bitmap) ^ (self.aux + self.seq_offset) & WORD) ^ sender)
            return check ^ WORD if self.kind == Kind.AVOID else check
        words = self.carried()
        salt = sum(_salt(name, member, rack) for member in ranks_in(self.bitmap))
        weighted = zip(_weights(len(words)), map(_signed, words), strict=True)
        return _residue(salt + sum(weight * word for weight, word in weighted)) & WORD

    def check_holds(self, rack: tuple[int, int] | None = None, key: int = 0) -> bool:
        """A check that the switch has summed differs from the expected one by whole primes."""
        if self.kind in _SIGNALS:
            return bool(self.check == self.expected_check(key=key))
        return _residue(_signed(self.check)) == _signed(self.expected_check(rack, key))

    def header_check(self, key: int = 0) -> int:
        """What global_rank holds in an owned chunk. The switch sums it too."""
        name = self._chunk_name(key)
        return sum(_salt(name, rank, None) for rank in ranks_in(self.bitmap)) & 0xFFFF

    def _chunk_name(self, key: int) -> int:
        return mix(mix(self.seq ^ key) ^ (self.group << 16 | self.epoch << 8 | self.op))

    def post_build(self, pkt: bytes, pay: bytes) -> bytes:
        if self.check is None:
            pkt = pkt[:16] + self.expected_check().to_bytes(4, "big") + pkt[20:]
        return pkt + pay

    def mysummary(self) -> Any:
        return self.sprintf(
            "Netsum %kind% group %group% seq %seq% ranks %bitmap% %source% > %target%"
        )


def ranks_in(bitmap: int) -> list[int]:
    return [rank for rank in range(MAX_RANKS) if bitmap >> rank & 1]


def mix(x: int) -> int:
    """MurmurHash3's finalizer."""
    x = (x ^ x >> 16) * 0x85EBCA6B & WORD
    x = (x ^ x >> 13) * 0xC2B2AE35 & WORD
    return x ^ x >> 16


def _salt(name: int, member: int, rack: tuple[int, int] | None) -> int:
    """A rack's salts are differences, which add up to the salt that the rack has at level 1."""
    if rack is None:
        return mix((name + member) & WORD)
    number, size = rack

    def before(count: int) -> int:
        offset = number if count == size else MAX_RANKS * (number + 1) + count
        return mix((name + offset) & WORD) if count else 0

    return before(member + 1) - before(member)


@cache
def _weights(count: int) -> list[int]:
    return [pow(CHECK_BASE, i + 1, CHECK_PRIME) for i in range(count)]


def _signed(word: int) -> int:
    return (word ^ 1 << 31) - (1 << 31)


def _residue(number: int) -> int:
    """The one nearest to zero."""
    return (number + CHECK_PRIME // 2) % CHECK_PRIME - CHECK_PRIME // 2


bind_bottom_up(UDP, Netsum, sport=UDP_PORT)
bind_layers(UDP, Netsum, dport=UDP_PORT)
bind_layers(Netsum, Words)
