"""Writes the simulator's models from the real architectures: python -m benchmarks.simulator.models

Nothing is downloaded, and no weight is allocated. A layer is a module that has parameters, in the
order that a forward pass first uses them. Its operations are counted for one sample.
"""

import csv
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import torch
import transformers
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from netsum_sim.models import FOLDER

_IMAGE = (1, 3, 224, 224)
_SAMPLES = {
    "gpt-2": ((1, 1024), torch.long),
    "bert-base": ((1, 384), torch.long),
    "resnet-18": ((1, 3, 32, 32), torch.float),
}
_VGG_16_STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))


def _vgg_16() -> nn.Module:
    layers: list[nn.Module] = []
    channels = _IMAGE[1]
    for width, depth in _VGG_16_STAGES:
        for _ in range(depth):
            layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU()]
            channels = width
        layers.append(nn.MaxPool2d(2))
    layers += [nn.Flatten(), nn.Linear(channels * 7 * 7, 4096), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(4096, 4096), nn.ReLU(), nn.Linear(4096, 1000))


def _pretrained_shape(model: str, config: str, **settings: Any) -> Any:
    return getattr(transformers, model)(getattr(transformers, config)(**settings))


def _resnet_18() -> nn.Module:
    """As it is cut down for CIFAR-10: a small first convolution, and no pooling after it."""
    shape = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    model = _pretrained_shape(
        "ResNetForImageClassification", "ResNetConfig", num_labels=10, **shape
    )
    model.resnet.embedder.embedder.convolution = nn.Conv2d(3, 64, 3, padding=1, bias=False)
    model.resnet.embedder.pooler = nn.Identity()
    return cast(nn.Module, model)


def _layers(model: nn.Module, sample: torch.Tensor) -> list[tuple[str, int, int]]:
    """Operations outside any such module, as attention's are, go to the layer before."""
    counter = FlopCounterMode(display=False)
    starts: list[tuple[str, int, int]] = []
    seen: set[int] = set()

    def enter(name: str, module: nn.Module, _inputs: object) -> None:
        fresh = [p for p in module.parameters(recurse=False) if id(p) not in seen]
        seen.update(map(id, fresh))
        if fresh:
            starts.append((name, sum(p.numel() for p in fresh), counter.get_total_flops()))

    for name, module in model.named_modules():
        module.register_forward_pre_hook(partial(enter, name))
    with counter:
        model(sample)
    ends = [before for *_, before in starts[1:]] + [counter.get_total_flops()]
    return [(name, size, end - at) for (name, size, at), end in zip(starts, ends, strict=True)]


def main() -> None:
    models: dict[str, Callable[[], nn.Module]] = {
        "resnet-50": partial(
            _pretrained_shape, "ResNetForImageClassification", "ResNetConfig", num_labels=1000
        ),
        "vgg-16": _vgg_16,
        "bert-base": partial(_pretrained_shape, "BertForQuestionAnswering", "BertConfig"),
        "resnet-18": _resnet_18,
        "gpt-2": partial(_pretrained_shape, "GPT2LMHeadModel", "GPT2Config"),
    }
    for name, build in models.items():
        with torch.device("meta"):
            shape, dtype = _SAMPLES.get(name, (_IMAGE, torch.float))
            rows = _layers(build().eval(), torch.zeros(shape, dtype=dtype))
        with (FOLDER / f"{name}.csv").open("w", newline="") as file:
            header = ("layer", "parameters", "operations")
            csv.writer(file, lineterminator="\n").writerows([header, *rows])
        print(name, len(rows), *(f"{sum(row[i] for row in rows):,}" for i in (1, 2)))  # type: ignore[misc]


if __name__ == "__main__":
    main()
