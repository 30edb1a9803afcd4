"""Hugging Face's Trainer. The script names no backend: the launcher's `-m netsum.torch` does.

torchrun --nproc-per-node 2 -m netsum.torch examples/trainers/with_trainer.py
"""

import os
import tempfile

import task
from transformers import Trainer, TrainingArguments


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            per_device_train_batch_size=task.batch_size(int(os.environ["WORLD_SIZE"])),
            num_train_epochs=task.EPOCHS,
            optim="sgd",
            learning_rate=task.RATE,
            lr_scheduler_type="constant",
            max_grad_norm=0,
            logging_steps=1,
            save_strategy="no",
            dataloader_pin_memory=False,
            ddp_find_unused_parameters=False,
        )
        trainer = Trainer(task.Classifier(), arguments, train_dataset=task.Points())
        trainer.train()
    task.report([entry["loss"] for entry in trainer.state.log_history if "loss" in entry])


if __name__ == "__main__":
    main()
