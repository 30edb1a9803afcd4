"""Chooses which of its job's slots a group uses, and lays its ring over them."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product

from netsum_controller.policies import Range, Share
from netsum_controller.policies.base import PAGE
from netsum_controller.state import Group


def slots_of(ranges: Iterable[Range]) -> set[int]:
    return {slot for r in ranges for slot in range(r.first_slot, r.first_slot + r.slots)}


def covered(ranges: Iterable[Range]) -> int:
    """How many slots lie in at least one of the ranges."""
    total = end = 0
    for first, stop in sorted((r.first_slot, r.first_slot + r.slots) for r in ranges):
        total += max(0, stop - max(first, end))
        end = max(end, stop)
    return total


def preference(part: Range) -> int:
    """Groups take the slots with the highest first."""
    return part.priority if part.tier is None else part.tier


def page_blocks(group: Group) -> list[Range | None]:
    """The block for each page of the ring.

    The ring runs over the blocks in laps of nearly equal length. One short lap at the end would
    bring a block round again too soon where the ring wraps.
    """
    pages = len(group.tracker_pages)
    if not group.blocks:
        return [None] * pages
    laps = -(-pages // len(group.blocks))
    lengths = [(pages + lap) // laps for lap in range(laps)]
    return [block for length in lengths for block in group.blocks[:length]]


def fitted_window(group: Group, share: Share) -> int:
    """The group's window. One that its slots could hold is cut to what never meets itself."""
    window = _asked_window(group, share)
    size, count = _shape(group, share)
    if (
        not count
        or min(share.slots, share.span or window) < window
        or _tiered(share)
        or share.hashed
    ):
        return window
    pages = len(group.tracker_pages)
    shortest_lap = pages // -(-pages // count)
    return min(window, size * shortest_lap)


def capped_window(group: Group, share: Share) -> int:
    """A cap changes too often for the group's slots to follow it."""
    return min(fitted_window(group, share), group.cap or group.max_window)


def widened(group: Group, share: Share) -> Share:
    """Joins a busy team's few slots to a loan beside them, if the group needs more than they are.

    A page points at one block, with one priority. That is then the loan's, which is enough on the
    team's own slots, since they are lent to nobody.
    """
    loans = [part for part in share.ranges if part.tier is not None]
    for own, loan in product(share.ranges, loans):
        first = min(own.first_slot, loan.first_slot)
        size = max(own.first_slot + own.slots, loan.first_slot + loan.slots) - first
        beside = size == own.slots + loan.slots and own.tier is None and loan.tier == own.priority
        if beside and own.slots < min(PAGE, _asked_window(group, share), share.span or PAGE):
            rest = (part for part in share.ranges if part is not own and part is not loan)
            return replace(share, ranges=(replace(loan, first_slot=first, slots=size), *rest))
    return share


def _tiered(share: Share) -> bool:
    """Whether some of its slots are better than others, so that even a few are worth a page."""
    return len(set(map(preference, share.ranges))) > 1


def cut_blocks(part: Range, size: int, tails: bool) -> list[tuple[int, int]]:
    """A range as blocks, each (first slot, size). With tails, what is left makes smaller ones."""
    end = part.first_slot + part.slots
    blocks = [(first, size) for first in range(part.first_slot, end - size + 1, size)]
    if tails and (left := part.slots % size):
        small = 1 << (left.bit_length() - 1)
        # A page on a much smaller block would send most of its chunks to their reducers.
        if 2 * small >= size or not (blocks or part.borrowed):
            blocks.append((end - left, small))
    return blocks


def _asked_window(group: Group, share: Share) -> int:
    return min(group.max_window, share.window or group.max_window)


def _shape(group: Group, share: Share) -> tuple[int, int]:
    """The size and number of the group's blocks. A page masks its seq, so size is a power of 2."""
    if not share.slots or not group.tracker_pages:
        return 0, 0
    window = _asked_window(group, share)
    need = 1 << (min(window, share.span or window) - 1).bit_length()
    largest = max(part.slots for part in share.ranges)
    size = min(PAGE, need, 1 << (largest.bit_length() - 1))
    if size < PAGE:
        return size, 1
    return PAGE, min(need // PAGE, sum(part.slots // PAGE for part in share.ranges))


class Placement:
    """Counts the groups on each slot, to keep groups apart while there is room."""

    def __init__(self, slots: int) -> None:
        self._load = [0] * slots

    def add(self, blocks: Iterable[Range], step: int = 1) -> None:
        for block in blocks:
            for slot in range(block.first_slot, block.first_slot + block.slots):
                self._load[slot] += step

    def remove(self, blocks: Iterable[Range]) -> None:
        self.add(blocks, -1)

    def any_unused(self, blocks: Iterable[Range]) -> bool:
        return any(not self._weight(block.first_slot, block.slots) for block in blocks)

    def any_shared(self, blocks: Iterable[Range]) -> bool:
        return any(self._weight(block.first_slot, block.slots) > block.slots for block in blocks)

    def place(self, group: Group, share: Share, blocks: list[Range] | None = None) -> None:
        """Gives the group its blocks and its window. By default it is kept apart from others."""
        self.remove(group.blocks)
        group.blocks = self._apart(group, share) if blocks is None else blocks
        group.window = capped_window(group, share)
        self.add(group.blocks)

    def _apart(self, group: Group, share: Share) -> list[Range]:
        """Takes blocks by priority, then the least loaded, then its team's, then those it has."""
        size, count = _shape(group, share)
        had = {block.first_slot for block in group.blocks}
        tails = _tiered(share)
        candidates = sorted(
            (
                -preference(part),
                -slots,
                self._weight(first, slots),
                part.tier is not None,
                first not in had,
                first,
                index,
            )
            for index, part in enumerate(share.ranges if count else ())
            for first, slots in cut_blocks(part, size, tails)
        )
        if tails and count:
            count = min(-(-_asked_window(group, share) // PAGE), len(group.tracker_pages))
        # A short lap leaves out the last blocks, so the best come first.
        chosen = sorted((c[0], c[-2], c[-1], -c[1]) for c in candidates[:count])
        return [replace(share.ranges[i], first_slot=at, slots=n) for _, at, i, n in chosen]

    def _weight(self, first: int, size: int) -> int:
        return sum(self._load[first : first + size])
