"""Lightning's Fabric. It starts its own ranks, unless a launcher has started them.

python examples/trainers/with_fabric.py --devices 2
"""

import task
from lightning import Fabric
from lightning.fabric.strategies import DDPStrategy
from torch.utils.data import DataLoader


def main() -> None:
    parser = task.options(__doc__)
    parser.add_argument("--devices", type=int, default=2, help="the number of ranks")
    args = parser.parse_args()
    strategy = DDPStrategy(process_group_backend=args.backend)
    fabric = Fabric(accelerator="cpu", devices=args.devices, strategy=strategy)
    fabric.launch()
    model, losses = task.Classifier(), []
    model, optimizer = fabric.setup(model, task.sgd(model))
    loader = fabric.setup_dataloaders(DataLoader(task.Points(), task.batch_size(args.devices)))
    for _ in range(task.EPOCHS):
        for batch in loader:
            optimizer.zero_grad()
            loss = model(**batch)["loss"]
            fabric.backward(loss)
            optimizer.step()
            losses.append(loss.item())
    task.report(losses)


if __name__ == "__main__":
    main()
