"""Conversions between a bitmap of a rack's ranks, as the wire has it, and one of the group's."""

from collections.abc import Sequence


def _members(racks: Sequence[int], rack: int) -> list[int]:
    return [rank for rank, its in enumerate(racks) if its == rack]


def in_group(racks: Sequence[int], rack: int, bitmap: int) -> int:
    return sum(1 << rank for bit, rank in enumerate(_members(racks, rack)) if bitmap >> bit & 1)


def in_rack(racks: Sequence[int], bitmap: int) -> tuple[int, int]:
    """The rack of the lowest of these ranks, and those of them that it holds."""
    rack = racks[(bitmap & -bitmap).bit_length() - 1]
    members = enumerate(_members(racks, rack))
    return rack, sum(1 << bit for bit, rank in members if bitmap >> rank & 1)
