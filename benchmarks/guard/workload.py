"""A small convolutional network that learns the digits, and can restart from any stage."""

import copy
import dataclasses
import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import Optimizer
from torch.utils._pytree import tree_leaves

from netsum.torch.guard import Fault, Guard, Injector
from netsum.torch.lars import LARS

# By name, since mypy knows the file as plain "digits".
digits = import_module("examples.digits")
IMAGES = torch.from_numpy(digits.IMAGES).view(-1, 1, 8, 8)
LABELS, TRAIN, TEST = map(torch.from_numpy, (digits.LABELS, digits.TRAIN, digits.TEST))
BATCH, STAGES, STAGE_STEPS = 48, 6, 10
"""A stage is one guarded loop, over a fresh sample of the training images."""
STEPS = STAGES * STAGE_STEPS

OPTIMIZERS: dict[str, Callable[[nn.Module], Optimizer]] = {
    "SGD": lambda model: torch.optim.SGD(model.parameters(), 0.1, 0.9, weight_decay=5e-4),
    "AdamW": lambda model: torch.optim.AdamW(model.parameters(), 0.02),
    "LARS": lambda model: LARS(model, 0.5, weight_decay=5e-4, trust_coefficient=0.02),
}


def network() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 16, 3, stride=2, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Flatten(), nn.Dropout(0.1), nn.Linear(64, 10)),
    )


class Run:
    """The seed decides the first weights, the order of the batches and the dropout."""

    def __init__(self, optimizer: str, seed: int, stages: int = STAGES) -> None:
        torch.manual_seed(seed)
        self.model = network()
        self.optimizer = OPTIMIZERS[optimizer](self.model)
        self.schedule = torch.optim.lr_scheduler.CosineAnnealingLR(
            self.optimizer, stages * STAGE_STEPS, self.optimizer.defaults["lr"] / 10
        )
        self.guard = Guard(self.model, self.optimizer, self.schedule)
        self._parts: list[Any] = [self.model, self.optimizer, self.schedule, self.guard]

    def stage(self, guarded: bool) -> None:
        batches = TRAIN[torch.randperm(len(TRAIN))].split(BATCH)[:STAGE_STEPS]  # type: ignore[no-untyped-call]
        self.model.train()
        for batch in self.guard.steps(batches) if guarded else batches:
            self.optimizer.zero_grad()
            torch.autograd.backward(cross_entropy(self.model(IMAGES[batch]), LABELS[batch]))
            self.optimizer.step()
            self.schedule.step()

    def checkpoint(self) -> list[Any]:
        return copy.deepcopy(self._state())

    def resume(self, checkpoints: list[list[Any]], fault: Fault, guarded: bool) -> bool:
        """Trains on from the start of the stage that the fault strikes in.

        checkpoints has the clean run before each stage and after the last. Returns True as soon as
        the whole state equals that run's, since training is deterministic from there.
        """
        first, step = divmod(fault.step, STAGE_STEPS)
        random, *states = copy.deepcopy(checkpoints[first])
        torch.set_rng_state(random)
        for part, state in zip(self._parts, states, strict=True):
            part.load_state_dict(state)
        self.guard.alarms.clear()
        shifted = dataclasses.replace(fault, step=step)
        with Injector(self.model, self.optimizer, shifted) as injector:
            for clean in checkpoints[first + 1 :]:
                self.stage(guarded)
                if rejoined := guarded and self._equals(clean):
                    break
                if not guarded and any(p.isnan().any() for p in self.model.parameters()):
                    break
        if injector.strikes != 1:
            raise RuntimeError(f"{fault} struck {injector.strikes} times")
        return rejoined

    def _state(self) -> list[Any]:
        return [torch.get_rng_state(), *(part.state_dict() for part in self._parts)]

    def _equals(self, checkpoint: list[Any]) -> bool:
        pairs = zip(tree_leaves(self._state()), tree_leaves(checkpoint), strict=True)
        return all(torch.equal(a, b) if isinstance(a, Tensor) else a == b for a, b in pairs)

    def weights(self) -> Tensor:
        """With the normalisation statistics."""
        return torch.cat([value.flatten().float() for value in self.model.state_dict().values()])

    @torch.no_grad()
    def score(self) -> tuple[float, float]:
        """Test accuracy in percent, and test loss. The loss is NaN if any state is not finite."""
        scores = self.model.eval()(IMAGES[TEST])
        accuracy = 100 * float((scores.argmax(1) == LABELS[TEST]).double().mean())
        history = [value for state in self.optimizer.state.values() for value in state.values()]
        finite = all(tensor.isfinite().all() for tensor in (self.weights(), *history))
        return accuracy, float(cross_entropy(scores, LABELS[TEST])) if finite else math.nan
