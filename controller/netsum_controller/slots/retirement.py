"""Finds a slot that keeps spoiling sums, from the seqs whose checksums failed at the ranks."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from netsum_controller.policies import Share
from netsum_controller.policies.base import PAGE
from netsum_controller.slots.placement import page_blocks, slots_of
from netsum_controller.state import Group, Member
from netsum_protocol.v1 import controller_pb2 as pb

MAX_RETIRED = 64
_REPORTED = 64
_REMEMBERED = 1024
# A bad link spoils every slot's sums alike. A bad slot has this many failures, plus this many times
# the average of the group's other slots, which chance all but never gives.
_LEAST, _LEAD = 8, 4
_FADE_AT = 16
"""Counts halve at this average, so that a long run of noise cannot hide a slot that fails later."""


@dataclass
class _Evidence:
    seqs: deque[int] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))
    """Every rank reports a bad result, and it counts once."""
    failures: Counter[int] = field(default_factory=Counter)


class FaultDetector:
    """Finds faulty slots from the ranks' reports."""

    def __init__(self) -> None:
        self._groups: dict[int, _Evidence] = {}

    def record(self, group: Group, member: Member, report: pb.Report) -> list[int]:
        """The slots that this report shows to be bad."""
        fresh = min(report.corrupt - member.corrupt, _REPORTED)
        if fresh <= 0:
            return []
        member.corrupt = report.corrupt
        mapped = slots_of(group.blocks)
        # With one slot there is nothing to tell it from a link by.
        if len(mapped) < 2:
            return []
        evidence = self._groups.setdefault(group.id, _Evidence())
        failures, blocks = evidence.failures, page_blocks(group)
        for seq in report.corrupt_seqs[-fresh:]:
            block = blocks[seq // PAGE % len(blocks)]
            if block and seq not in evidence.seqs:
                evidence.seqs.append(seq)
                failures[block.first_slot + seq % block.slots] += 1
        counts = {slot: count for slot, count in failures.items() if slot in mapped}
        total, others = sum(counts.values()), len(mapped) - 1
        bad = [s for s, n in counts.items() if n >= _LEAST + _LEAD * (total - n) / others]
        if total > _FADE_AT * len(mapped):
            evidence.failures = Counter({slot: count // 2 for slot, count in counts.items()})
        return bad

    def forget(self, group: Group) -> None:
        self._groups.pop(group.id, None)


def without(share: Share, retired: Sequence[int]) -> Share:
    """The share with its ranges cut round these slots, which are in order."""
    if not retired:
        return share
    ranges = []
    for part in share.ranges:
        first, end = part.first_slot, part.first_slot + part.slots
        for stop in (*(slot for slot in retired if part.first_slot <= slot < end), end):
            if stop > first:
                ranges.append(replace(part, first_slot=first, slots=stop - first))
            first = stop + 1
    return replace(share, ranges=tuple(ranges))
