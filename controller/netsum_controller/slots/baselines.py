"""What the allocator does for a share that imitates ATP or DSA. No other share needs any of it."""

from dataclasses import replace
from random import Random

from netsum_controller.errors import InvalidError
from netsum_controller.policies import Baseline, Contest, Policy, Range, Share
from netsum_controller.policies.base import PAGE
from netsum_controller.slots.placement import cut_blocks
from netsum_controller.state import Group
from netsum_controller.switches.pipeline import Entries, Pipeline, action, key

_LACKS = "this build of the data plane has no `baselines` table"


class BaselineTable:
    """The data plane's `baselines` table, if the build has one, and each group's mode in it."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._exists = "baselines" in pipeline.sizes
        self._modes: dict[int, Baseline | None] = {}

    def check_policy(self, policy: Policy) -> None:
        """Raises InvalidError if the policy's parameters ask for a mode that the build lacks."""
        if policy.runs_baseline() and not self._exists:
            raise InvalidError(f"policy {policy.name} cannot run with these parameters: {_LACKS}")

    def check_share(self, share: Share) -> None:
        """Raises ValueError for a mode that is malformed, or that the build lacks."""
        if (baseline := share.baseline) is None:
            return
        if not (isinstance(baseline, Baseline) and isinstance(baseline.contest, Contest)):
            raise ValueError(f"expected a Baseline with a Contest, not {baseline!r}")
        if {baseline.untracked, baseline.through_reducer} - {True, False}:
            raise ValueError(f"{baseline} needs True or False for untracked and through_reducer")
        if not 0 <= baseline.reminder <= 60 or (baseline.untracked and not baseline.reminder):
            raise ValueError(f"{baseline} needs a reminder of up to 60 s, above 0 if untracked")
        if not self._exists:
            raise ValueError(_LACKS)

    def supported(self, share: Share) -> Share:
        """A stored share, without a mode that the build lacks."""
        return share if self._exists else replace(share, baseline=None)

    def differs(self, group: Group, share: Share) -> bool:
        """Whether the share asks for another mode than the group has."""
        return self._modes.get(group.id) != share.baseline

    def assign(self, group: Group, share: Share) -> Entries:
        """Gives the group the share's mode, and returns the entries for it."""
        baseline = self._modes[group.id] = share.baseline
        if baseline is None:
            return {}
        mode = action(
            "baseline",
            untracked=int(baseline.untracked),
            through_reducer=int(baseline.through_reducer),
            contest=int(baseline.contest),
        )
        return {key("baselines", group=group.id): mode}

    def forget(self, group: Group) -> None:
        self._modes.pop(group.id, None)


def hashed_blocks(group: Group, share: Share) -> list[Range]:
    """A random block for each page, drawn alike each time."""
    size = min(PAGE, 1 << share.slots.bit_length() >> 1) or 1
    blocks = [
        (part, *block) for part in share.ranges for block in cut_blocks(part, size, tails=True)
    ]
    count = len(group.tracker_pages) if blocks else 0
    drawn = Random(group.id << 32 | group.first_seq).choices(blocks, k=count)
    return [replace(part, first_slot=first, slots=slots) for part, first, slots in drawn]
