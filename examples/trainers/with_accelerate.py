"""Accelerate. The script names no backend: the launcher's `-m netsum.torch` does.

torchrun --nproc-per-node 2 -m netsum.torch examples/trainers/with_accelerate.py
"""

import task
from accelerate import Accelerator
from torch.utils.data import DataLoader


def main() -> None:
    accelerator = Accelerator()
    model, losses = task.Classifier(), []
    loader = DataLoader(task.Points(), task.batch_size(accelerator.num_processes))
    model, optimizer, loader = accelerator.prepare(model, task.sgd(model), loader)
    for _ in range(task.EPOCHS):
        for batch in loader:
            optimizer.zero_grad()
            loss = model(**batch)["loss"]
            accelerator.backward(loss)
            optimizer.step()
            losses.append(accelerator.gather(loss.detach()).mean().item())
    task.report(losses)
    accelerator.end_training()


if __name__ == "__main__":
    main()
