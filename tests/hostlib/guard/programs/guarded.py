"""A training loop with what real ones have, for one process or for each rank of a job."""

import contextlib
import random
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

from netsum.torch.guard import Guard, Injector
from netsum.torch.lars import LARS

OPTIMIZERS = {
    "plain": lambda model: torch.optim.SGD(model.parameters(), 0.05),
    "sgd": lambda model: torch.optim.SGD(model.parameters(), 0.05, momentum=0.9),
    "adamw": lambda model: torch.optim.AdamW(model.parameters(), 0.01),
    "lars": lambda model: LARS(model, 0.1, trust_coefficient=0.02),
}
EPOCHS, STEPS = 2, 8


class Noisy(Dataset):
    """Its augmentation draws from the generator that dropout uses."""

    def __init__(self, size, rank):
        self.inputs = torch.randn(size, 6, generator=torch.Generator().manual_seed(rank))

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        return {"x": self.inputs[index] + torch.randn(6) / 10, "y": index % 3}


def train(
    faults=(),
    optimizer="sgd",
    *,
    epochs=EPOCHS,
    guarded=True,
    accumulate=1,
    amp=False,
    rank=None,
    **options,
):
    """Returns all the state that a replay must reproduce, and the alarms."""
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(0)
    own = np.random.default_rng(0)
    layers = nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 3)
    model = nn.Sequential(*layers)
    forward = model if rank is None else DistributedDataParallel(model, **options.pop("ddp", {}))
    optimizer = OPTIMIZERS[optimizer](model)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.8)
    # So large a scale overflows at first.
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**20, growth_interval=2, enabled=amp)
    data = Noisy(8 * accumulate * STEPS // EPOCHS, rank or 0)
    loader, totals = DataLoader(data, 8, shuffle=True), {"loss": 0.0}

    with contextlib.ExitStack() as stack:
        guard = Guard(forward, optimizer, schedule, scaler, own, totals, **options)
        stack.enter_context(guard)
        injectors = [stack.enter_context(Injector(forward, optimizer, fault)) for fault in faults]
        for _ in range(epochs):
            for number, batch in (guard.steps if guarded else iter)(enumerate(loader, 1)):
                inputs = batch.pop("x").add_(
                    (random.random() + np.random.rand() + own.random()) / 9
                )
                syncs = rank is None or number % accumulate == 0
                with contextlib.nullcontext() if syncs else forward.no_sync():
                    with torch.autocast("cpu", torch.float16, enabled=amp):
                        loss = nn.functional.cross_entropy(forward(inputs), batch["y"])
                    scaler.scale(loss / accumulate).backward()
                totals["loss"] += loss.item()
                if number % accumulate == 0:
                    scaler.step(optimizer)
                    scaler.update()
                    optimizer.zero_grad(set_to_none=accumulate == 1)
                    schedule.step()
    assert all(injector.strikes for injector in injectors)
    history = [value for state in optimizer.state.values() for value in state.values()]
    tensors = [*model.state_dict().values(), *history, torch.get_rng_state()]
    state = [tensor.numpy().tobytes() for tensor in tensors]
    state += [schedule.state_dict(), scaler.state_dict(), totals]
    return SimpleNamespace(state=state, alarms=guard.alarms)
