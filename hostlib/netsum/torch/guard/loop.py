"""The guard: hands a training loop its batches, and hands them out again after an alarm."""

import contextlib
import logging
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from netsum.torch.compression.registry import states_within
from netsum.torch.guard.alarms import Alarm, FaultError, Ranks
from netsum.torch.guard.bounds import Bounds, extremes, magnitudes
from netsum.torch.guard.snapshots import GENERATORS, RandomState, Snapshot, copied

T = TypeVar("T")
ITERATIONS = 2
"""A fault shows in the iteration that it hits, or in the next."""
MOST_BATCHES = 1024
"""In one iteration, so that a loop that never steps does not keep all its data."""
MOST_REPLAYS = 3

_END: Any = object()
_log = logging.getLogger("netsum.guard")


@dataclass
class _Batch:
    """A batch that is kept for a replay."""

    data: Any
    """_END follows the last batch, and stands for the loop's closing check."""
    random: RandomState
    """As the loader left it: a replay does not repeat the loader's draws."""
    excess: float | None = None
    """Of the last alarm that followed this batch."""


@dataclass
class _Iteration:
    """One optimizer step's batches, and the state before them."""

    snapshot: Snapshot
    progress: dict[str, Any]
    batches: list[_Batch] = field(default_factory=list)


class Guard:
    """Checks the training state after each batch, and replays two iterations if it is corrupt.

    state is all that the loop changes: models, optimizers, anything with a `state_dict` such as a
    scheduler or a GradScaler, random generators, and dicts of counters. group is the ranks that
    train together; by default a DDP model's, or else all of them. A value raises an alarm when it
    is over `growth` times what the run has shown so far. If a replay gives the same value, training
    goes on, unless it is over `tolerance` times that bound.
    """

    def __init__(
        self,
        *state: object,
        group: dist.ProcessGroup | None = None,
        growth: float = 5.0,
        tolerance: float = 100.0,
    ) -> None:
        if not 1 < growth < math.inf:
            raise ValueError(f"growth is {growth}, and must be finite and above 1")
        if not 1 <= tolerance < math.inf:
            raise ValueError(f"tolerance is {tolerance}, and must be finite and at least 1")
        self._models, self._optimizers, self._generators, self._others = _sorted(state)
        for model in self._models:
            if group is None and isinstance(model, DistributedDataParallel):
                group = model.process_group
            self._others += [each for each in states_within(model) if each not in self._others]
        self._ranks = Ranks(group)
        self._bounds = Bounds(self._models, self._optimizers, growth, tolerance)
        self._gradients: list[Tensor] = []
        self._stepped = self._unchecked = False
        self.step = 0
        """The iterations finished. It goes back with a rollback."""
        self.replaying = False
        """Whether the loop has had the current batch before."""
        self.alarms: list[Alarm] = []

    def steps(self, batches: Iterable[T]) -> Iterator[T]:
        """Yields each batch, and some again after an alarm. Every rank must have as many.

        Raises FaultError, on every rank, if a fault returns in the replay.
        """
        if not self._bounds.scales:
            # A pretrained or resumed model starts from its own magnitudes.
            self._bounds.measure(history=True, weights=True)
            self._bounds.accept()
        source = iter(batches)
        window: deque[_Iteration] = deque()
        pending: deque[_Batch] = deque()
        between, replays = True, 0
        with self._hooks():
            while True:
                self.replaying = bool(pending)
                if pending:
                    batch = pending.popleft()
                    batch.random.restore()
                    data = batch.data if batch.data is _END else copied(batch.data)
                else:
                    data, replays = next(source, _END), 0
                    # The loop may change a batch in place, and a loader may reuse its memory.
                    kept = data if data is _END else copied(data)
                    batch = _Batch(kept, RandomState(self._generators))
                last = data is _END
                if last and not window:
                    return
                if between and not last:
                    self._begin(window)
                window[-1].batches.append(batch)
                self._stepped = False
                if not last:
                    self._unchecked = True
                    yield data
                alarm, stepped = self._inspect(last)
                if alarm and not self._explained(alarm, batch, replays):
                    self._roll_back(window, pending)
                    between, replays = True, replays + 1
                    continue
                self._bounds.accept()
                if last:
                    return
                self.step += stepped
                between = stepped or len(window[-1].batches) >= MOST_BATCHES

    def state_dict(self) -> dict[str, Any]:
        """With it, a resumed run has tight bounds from its first step."""
        return {"step": self.step, "scales": dict(self._bounds.scales)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self._bounds.scales = state["step"], dict(state["scales"])

    def __enter__(self) -> "Guard":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Checks the step that a `break` left behind, which can no longer be replayed."""
        if kind is None and self._unchecked:
            alarm = self._inspect(last=True)[0]
            if alarm:
                self.alarms.append(alarm)
                raise FaultError(f"{alarm}; the loop was left before a replay", alarm.ranks)

    def _begin(self, window: deque[_Iteration]) -> None:
        spare = window.popleft().snapshot if len(window) == ITERATIONS else None
        snapshot = Snapshot(self._models, self._optimizers, self._others, spare)
        window.append(_Iteration(snapshot, self.state_dict()))
        self._gradients.clear()

    def _inspect(self, last: bool) -> tuple[Alarm | None, bool]:
        """The alarm, if any rank has one, and whether any rank's optimizer has stepped."""
        self._unchecked = False
        findings = self._bounds.measure(
            history=self._stepped or last, weights=last, first=not self.step
        )
        over = any(finding.excess > 1 for finding in findings.values())
        over, stepped = self._ranks.any(over, self._stepped)
        if not over:
            return None, stepped
        levels = [level for level, _ in magnitudes(self._gradients)]
        if any(isinstance(o, torch.amp.GradScaler) and o.is_enabled() for o in self._others):
            # The scaler's overflows are no fault, and never reach the optimizer.
            levels = list(filter(math.isfinite, levels))
        step = max(self.step - (last and not stepped), 0)
        return self._ranks.alarm(step, findings, max(levels, default=0.0)), stepped

    def _explained(self, alarm: Alarm, batch: _Batch, replays: int) -> bool:
        """A moderate jump that a replay reproduces is training's own. Others need a replay."""
        before, batch.excess = batch.excess, alarm.excess
        if not alarm.gross and before and math.isclose(before, alarm.excess, rel_tol=0.1):
            _log.warning("%s; the replay gave the same, so training goes on", alarm)
            return True
        self.alarms.append(alarm)
        if (replays and alarm.gross) or replays == MOST_REPLAYS:
            reason = (
                "the fault returned in the replay: the hardware is failing or training diverged"
            )
            raise FaultError(f"{alarm}; {reason}", alarm.ranks)
        _log.warning("%s; rolling back to replay", alarm)
        return False

    def _roll_back(self, window: deque[_Iteration], pending: deque[_Batch]) -> None:
        window[0].snapshot.restore()
        self.load_state_dict(window[0].progress)
        while window:
            pending.extendleft(reversed(window.pop().batches))

    @contextlib.contextmanager
    def _hooks(self) -> Iterator[None]:
        def stepped(*_: object) -> None:
            self._stepped = True

        def computed(gradient: Tensor | None) -> None:
            if gradient is not None:
                self._gradients.append(extremes(gradient))

        with contextlib.ExitStack() as hooks:
            for optimizer in self._optimizers:
                hooks.enter_context(optimizer.register_step_post_hook(stepped))
            # Only here, before DDP sums it, does a gradient tell which rank it came from.
            if len(self._ranks.members) > 1:
                for parameter in (p for model in self._models for p in model.parameters()):
                    if parameter.requires_grad:
                        hooks.enter_context(parameter.register_hook(computed))  # type: ignore[no-untyped-call]
            try:
                yield
            except GeneratorExit:
                self.step, self._stepped = self.step + self._stepped, False
                # An error raised here is ignored, and the other ranks may not be here to agree.
                worst = max(self._bounds.measure(history=True, weights=False).values())
                if worst.excess > 1:
                    _log.error("the loop was left with no replay after %s", worst.text)
                raise
            finally:
                self.replaying = False


def _sorted(
    state: Iterable[object],
) -> tuple[list[nn.Module], list[Optimizer], list[object], list[object]]:
    """Models, optimizers, generators and the rest."""
    models, optimizers = list[nn.Module](), list[Optimizer]()
    generators, others = list[object](), list[object]()
    for item in state:
        if isinstance(item, nn.Module):
            models.append(item)
        elif isinstance(item, Optimizer):
            optimizers.append(item)
        elif isinstance(item, GENERATORS):
            generators.append(item)
        elif isinstance(item, dict) or hasattr(item, "load_state_dict"):
            others.append(item)
        elif item is not None:
            raise TypeError(
                f"the guard cannot roll back a {type(item).__name__}: it takes models, optimizers, "
                "random generators, dicts, and objects with state_dict and load_state_dict"
            )
    if not models or not optimizers:
        raise ValueError("the guard needs a model and an optimizer")
    for optimizer in optimizers:
        if isinstance(optimizer, torch.optim.LBFGS) or hasattr(optimizer, "consolidate_state_dict"):
            raise ValueError(f"the guard cannot roll back the state of {type(optimizer).__name__}")
    if any(hasattr(p, "to_local") for model in models for p in model.parameters()):
        raise ValueError("the guard needs whole parameters on each rank, and these are sharded")
    return models, optimizers, generators, others
