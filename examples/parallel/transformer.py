"""The model, the data and the training loop that every example shares.

    python examples/parallel/transformer.py

Run alone, it trains in one process, and prints the losses that the examples must match.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY = 32
WIDTH = 64
HEADS = 4
BLOCKS = 2
BATCH = 16
LENGTH = 16
STEPS = 6


class Block(nn.Module):
    """A transformer block: attention, then an MLP."""

    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH, bias=False),
            nn.GELU(),
            nn.Linear(4 * WIDTH, WIDTH, bias=False),
        )

    def forward(self, x: Tensor) -> Tensor:
        normal = self.norm1(x)
        # The number of heads is left open, since tensor parallelism gives a rank only some.
        query, key, value = (
            layer(normal).unflatten(2, (-1, WIDTH // HEADS)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        heads = functional.scaled_dot_product_attention(query, key, value)
        x = x + self.out(heads.transpose(1, 2).flatten(2))
        output: Tensor = x + self.mlp(self.norm2(x))
        return output


def build() -> nn.Sequential:
    """The same weights in every process."""
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Embedding(VOCABULARY, WIDTH),
        *(Block() for _ in range(BLOCKS)),
        nn.Linear(WIDTH, VOCABULARY, bias=False),
    )


def blocks(model: nn.Module) -> list[Block]:
    return [module for module in model.modules() if isinstance(module, Block)]


def batches(part: int = 0, parts: int = 1, dim: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
    """One part of each step's tokens and labels. dim 0 cuts the batch, and 1 the sequences.

    A token's label is its distance from the smallest in its sequence, so attention is needed.
    """
    generator = torch.Generator().manual_seed(1)
    for _ in range(STEPS):
        tokens = torch.randint(VOCABULARY, (BATCH, LENGTH), generator=generator)
        labels = tokens - tokens.amin(1, keepdim=True)
        yield tokens.chunk(parts, dim)[part], labels.chunk(parts, dim)[part]


def criterion(scores: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(scores.flatten(0, 1), labels.flatten())


def sgd(model: nn.Module) -> torch.optim.SGD:
    """Unlike Adam, SGD shows a gradient of the wrong scale in the next loss."""
    return torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9)


def fit(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    data: Iterator[tuple[Tensor, Tensor]],
    backward: Callable[[Tensor], object] = torch.autograd.backward,
) -> list[float]:
    """Takes a step for each batch, and returns the losses."""
    losses = []
    for tokens, labels in data:
        optimizer.zero_grad()
        loss = criterion(model(tokens), labels)
        backward(loss)
        optimizer.step()
        losses.append(loss.item())
    return losses


def train() -> list[float]:
    model = build()
    return fit(model, sgd(model), batches())


def show(losses: list[float]) -> None:
    print("losses:", *(f"{loss:.5f}" for loss in losses))


if __name__ == "__main__":
    show(train())
