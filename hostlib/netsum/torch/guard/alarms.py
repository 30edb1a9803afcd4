"""How the ranks agree on an alarm, and on who caused it.

The ranks agree by one 8-byte all-reduce a batch. A rank is named if its statistics, history or
weights stand out from the others', or else if its own gradients did before DDP summed them.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.distributed as dist

from netsum.torch.errors import CorruptionError
from netsum.torch.guard.bounds import KINDS, Finding

_TEXT_CHARACTERS = 200
_REPORT_BYTES = 12 * _TEXT_CHARACTERS * len(KINDS) + 512
"""JSON takes up to 12 bytes for a character."""
# How far a rank must stand out to be named. Sound ranks' gradients differ with their batches.
_STATE_GAP, _GRADIENT_GAP = 2.0, 20.0


@dataclass(frozen=True)
class Alarm:
    """A report that the training state broke its bounds. It is the same on every rank."""

    step: int
    """The iteration in which it was raised, from 0."""
    ranks: tuple[int, ...]
    """The global ranks where the fault began. Empty if that cannot be told."""
    cause: str
    excess: float
    """The value over its bound."""
    gross: bool
    """Not finite, or too far over the bound for training to explain."""

    def __str__(self) -> str:
        ranks = ", ".join(map(str, self.ranks))
        where = f"rank{'s' * (len(self.ranks) > 1)} {ranks}" if ranks else "rank unknown"
        return f"step {self.step}, {where}: {self.cause}"


class FaultError(CorruptionError):
    """The training state is corrupt, and a replay cannot repair it. Every rank raises it."""

    def __init__(self, message: str, ranks: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.ranks = ranks


class Ranks:
    """The ranks that train together, or this process alone."""

    def __init__(self, group: dist.ProcessGroup | None) -> None:
        self._group, self._device = group, "cpu"
        self.members = [0]
        if dist.is_available() and dist.is_initialized():
            self.members = dist.get_process_group_ranks(group or dist.group.WORLD)
            if dist.get_backend(group) == "nccl":
                self._device = "cuda"

    def any(self, *flags: bool) -> list[bool]:
        """Whether each flag is set on any rank."""
        if len(self.members) == 1:
            return list(flags)
        counts = torch.tensor(flags, dtype=torch.int32, device=self._device)
        dist.all_reduce(counts, group=self._group)
        return [count > 0 for count in counts.tolist()]

    def alarm(self, step: int, findings: dict[str, Finding], gradient: float) -> Alarm:
        """Gathers every rank's findings, and returns the alarm that they make.

        gradient is the largest that this rank has computed, before any sum.
        """
        mine = [findings[k]._replace(text=findings[k].text[-_TEXT_CHARACTERS:]) for k in KINDS]
        reports = [json.loads(text) for text in self._gather(json.dumps([gradient, *mine]))]
        gradients, *columns = zip(*reports, strict=True)
        kinds = [[Finding(*fields) for fields in column] for column in columns]
        worst = max((found for kind in kinds for found in kind), key=lambda found: found.excess)
        # A sum spreads a bad gradient to every rank's history, but statistics stay where they were
        # computed until DDP's next forward pass.
        suspects = [_outliers([found.excess for found in kind], _STATE_GAP, 1) for kind in kinds]
        suspects.append(_outliers(gradients, _GRADIENT_GAP, 0))
        named = next(filter(None, suspects), [0] if len(reports) == 1 else [])
        gross = any(found.gross for kind in kinds for found in kind)
        return Alarm(step, tuple(self.members[i] for i in named), worst.text, worst.excess, gross)

    def _gather(self, text: str) -> list[str]:
        if len(self.members) == 1:
            return [text]
        padded = list(text.encode().ljust(_REPORT_BYTES))
        mine = torch.tensor(padded, dtype=torch.uint8, device=self._device)
        everyone = [torch.empty_like(mine) for _ in self.members]
        dist.all_gather(everyone, mine, group=self._group)
        return [bytes(part.tolist()).decode() for part in everyone]


def _outliers(values: Sequence[float], gap: float, floor: float) -> list[int]:
    """Those over the floor that stand well above the middle one."""
    middle = sorted(values)[(len(values) - 1) // 2]
    if math.isinf(middle):
        middle = min(values)
    return [index for index, value in enumerate(values) if value > max(gap * middle, floor)]
