"""Lightning's Trainer. It starts its own ranks, unless a launcher has started them.

python examples/trainers/with_lightning.py --devices 2
"""

import task
import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor
from torch.utils.data import DataLoader


class Module(LightningModule):  # type: ignore[misc]
    """Its losses are those of a validation before each step, which Lightning averages."""

    def __init__(self) -> None:
        super().__init__()
        self.model = task.Classifier()
        self.losses: list[float] = []

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return task.sgd(self.model)

    def training_step(self, batch: dict[str, Tensor]) -> Tensor:
        loss: Tensor = self.model(**batch)["loss"]
        return loss

    def validation_step(self, batch: dict[str, Tensor]) -> None:
        self.log("loss", self.model(**batch)["loss"], sync_dist=True)

    def on_validation_end(self) -> None:
        self.losses.append(self.trainer.callback_metrics["loss"].item())

    def on_train_end(self) -> None:
        task.report(self.losses[: task.EPOCHS])


def main() -> None:
    parser = task.options(__doc__)
    parser.add_argument("--devices", type=int, default=2, help="the number of ranks")
    parser.add_argument("--start-method", choices=("popen", "spawn", "fork"), default="popen")
    args = parser.parse_args()
    trainer = Trainer(
        accelerator="cpu",
        devices=args.devices,
        strategy=DDPStrategy(process_group_backend=args.backend, start_method=args.start_method),
        max_epochs=task.EPOCHS,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    loader = DataLoader(task.Points(), task.batch_size(args.devices))
    trainer.fit(Module(), loader, loader)


if __name__ == "__main__":
    main()
