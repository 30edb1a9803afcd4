"""Two pretrained models from Hugging Face, each with real data to fine-tune it on.

Run alone, this fills the cache, for hosts that cannot download.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pydoc_data.topics import topics

import digits
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import GPT2LMHeadModel, ResNetConfig, ResNetForImageClassification
from transformers.utils import logging

RESNET18, DISTILGPT2 = "timm/resnet18.a1_in1k", "distilbert/distilgpt2"
PIXELS, TOKENS = 32, 32

# timm needs torchvision, so its weights go into the same network as transformers names it.
_RENAMES: tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...] = (
    (r"^conv1\.", "embedder.embedder.convolution."),
    (r"^bn1\.", "embedder.embedder.normalization."),
    (r"^layer(\d)\.", lambda found: f"encoder.stages.{int(found[1]) - 1}.layers."),
    (r"\.conv(\d)\.", lambda found: f".layer.{int(found[1]) - 1}.convolution."),
    (r"\.bn(\d)\.", lambda found: f".layer.{int(found[1]) - 1}.normalization."),
    (r"\.downsample\.0\.", ".shortcut.convolution."),
    (r"\.downsample\.1\.", ".shortcut.normalization."),
)


@dataclass(frozen=True)
class Task:
    """A model, its data and its training settings."""

    model: nn.Module
    """Called with a batch's inputs and `labels=`, it returns an object with a `loss`."""
    inputs: Tensor
    labels: Tensor
    batch: int
    """Samples a step, on each rank."""
    learning_rate: float


def resnet18() -> Task:
    """With a new head, on scikit-learn's digits enlarged to colour images."""
    config = ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    config.num_labels = 10
    model = ResNetForImageClassification(config)
    weights = {}
    for name, tensor in load_file(hf_hub_download(RESNET18, "model.safetensors")).items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        if not name.startswith("fc."):
            weights[name] = tensor
    model.resnet.load_state_dict(weights)
    # BatchNorm keeps its pretrained statistics. With those of so small a batch, training is
    # chaotic: one rounding in the last bit moves the loss by 0.1 in six steps, even in one process.
    nn.Module.eval(model)
    images = torch.from_numpy(digits.IMAGES).view(-1, 1, 8, 8)
    images = nn.functional.interpolate(images, PIXELS, mode="bilinear").expand(-1, 3, -1, -1)
    return Task(model, images, torch.from_numpy(digits.LABELS), batch=16, learning_rate=3e-3)


def distilgpt2() -> Task:
    """On the language reference that Python ships for help()."""
    logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    model = GPT2LMHeadModel.from_pretrained(DISTILGPT2)
    nn.Module.train(model)
    tokenizer = Tokenizer.from_file(hf_hub_download(DISTILGPT2, "tokenizer.json"))
    text = " ".join(" ".join(topics.values()).split())
    rows = torch.tensor(tokenizer.encode(text).ids).unfold(0, TOKENS, TOKENS)
    return Task(model, rows, rows, batch=1, learning_rate=3e-4)


TASKS = {"resnet18": resnet18, "distilgpt2": distilgpt2}

if __name__ == "__main__":
    for load in TASKS.values():
        load()
