"""The public data and pretrained weights, as tensors. benchmarks/README.md credits them."""

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

BERT = "google/bert_uncased_L-2_H-128_A-2"
MOST_TOKENS, HELD_OUT_SENTENCES = 48, 2000


class Data(NamedTuple):
    inputs: Tensor
    labels: Tensor
    held_out_inputs: Tensor
    held_out_labels: Tensor
    pretrained: dict[str, Tensor]


def fashion_mnist(folder: Path) -> Data:
    def read(name: str, header: int) -> Tensor:
        content = gzip.decompress((folder / f"{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header))

    def split(name: str) -> tuple[Tensor, Tensor]:
        images = read(f"{name}-images-idx3", 16).view(-1, 1, 28, 28)
        return images, read(f"{name}-labels-idx1", 8).long()

    return Data(*split("train"), *split("t10k"), {})


def subjectivity(folder: Path) -> Data:
    """Is a sentence from a film's plot, or from a review? Every run holds out the same ones."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from tokenizers import BertWordPieceTokenizer

    plots, reviews = (
        (folder / f"{name}.tok.gt9.5000").read_bytes().splitlines() for name in ("plot", "quote")
    )
    tokenizer = BertWordPieceTokenizer(hf_hub_download(BERT, "vocab.txt"))
    tokenizer.enable_truncation(MOST_TOKENS)
    tokenizer.enable_padding(length=MOST_TOKENS)
    sentences = [line.decode(errors="replace") for line in plots + reviews]
    tokens = torch.tensor([sentence.ids for sentence in tokenizer.encode_batch(sentences)])
    labels = torch.tensor([0] * len(plots) + [1] * len(reviews))
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    kept, held = order[HELD_OUT_SENTENCES:], order[:HELD_OUT_SENTENCES]
    held = held[tokens[held].count_nonzero(1).argsort(stable=True)]  # Batches need less padding.
    weights = load_file(hf_hub_download(BERT, "model.safetensors"))
    return Data(tokens[kept], labels[kept], tokens[held], labels[held], weights)
