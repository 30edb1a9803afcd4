"""Trains a small network on scikit-learn's digits, with each batch split between the workers.

    netsum run -n 4 -- examples/digits.py --hidden 256 256

Every rank starts from the same weights and applies the same summed gradient, so the workers stay
in step, and end where one process would.
"""

import argparse
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import distribution

import numpy as np
from numpy.typing import NDArray

import netsum

Array = NDArray[np.float32]
BATCH = 96
LEARNING_RATE = 0.1

# The file behind load_digits(). Importing scikit-learn would take longer than the training.
_FILE = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
_ROWS = np.loadtxt(str(_FILE), delimiter=",", dtype=np.int64)
IMAGES, LABELS = (_ROWS[:, :-1] / 8 - 1).astype(np.float32), _ROWS[:, -1]
TEST, TRAIN = np.split(np.random.default_rng(0).permutation(len(LABELS)), [357])


def initial_weights(hidden: Sequence[int]) -> list[Array]:
    """A matrix for each layer, whose last row is the bias."""
    rng = np.random.default_rng(1)
    return [
        rng.normal(0, inputs**-0.5, (inputs + 1, outputs)).astype(np.float32)
        for inputs, outputs in itertools.pairwise([64, *hidden, 10])
    ]


def forward(weights: list[Array], images: Array) -> list[Array]:
    """Each layer's input, then the scores."""
    values = [images]
    for matrix in weights:
        output = values[-1] @ matrix[:-1] + matrix[-1]
        values.append(output if matrix is weights[-1] else np.tanh(output))
    return values


def gradients(weights: list[Array], samples: NDArray[np.int64]) -> list[Array]:
    """The gradient of the cross-entropy for each layer, summed over the samples."""
    *inputs, scores = forward(weights, IMAGES[samples])
    error = np.exp(scores - scores.max(axis=1, keepdims=True))
    error /= error.sum(axis=1, keepdims=True)
    error[np.arange(len(samples)), LABELS[samples]] -= 1
    found = []
    for matrix, values in zip(reversed(weights), reversed(inputs), strict=True):
        found.append(np.vstack([values.T @ error, error.sum(axis=0)]))
        error = (error @ matrix[:-1].T) * (1 - values**2)
    return found[::-1]


def accuracy(weights: list[Array]) -> float:
    return float(np.mean(forward(weights, IMAGES[TEST])[-1].argmax(axis=1) == LABELS[TEST]))


def train(
    weights: list[Array],
    epochs: int,
    rank: int = 0,
    world_size: int = 1,
    all_reduce: Callable[[Array], Array] = lambda gradient: gradient,
) -> Iterator[int]:
    """Updates the weights in place, and yields after each epoch. The defaults are one process."""
    rng = np.random.default_rng(2)
    for epoch in range(1, epochs + 1):
        for batch in rng.permutation(TRAIN).reshape(-1, BATCH):
            mine = batch[rank::world_size]
            for matrix, gradient in zip(weights, gradients(weights, mine), strict=True):
                matrix -= LEARNING_RATE / BATCH * all_reduce(gradient)
        yield epoch


def main() -> None:
    parser = argparse.ArgumentParser(description="Data-parallel training on the digits.")
    parser.add_argument("--hidden", type=int, nargs="+", default=[256], help="layer widths")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--remaining-time", type=float, help="a hint for the policy, in seconds")
    parser.add_argument("--save", metavar="FILE.npz", help="where rank 0 writes the weights")
    args = parser.parse_args()

    weights = initial_weights(args.hidden)
    with netsum.join(remaining_time=args.remaining_time) as group:
        for epoch in train(weights, args.epochs, group.rank, group.world_size, group.all_reduce):
            if group.rank == 0 and (epoch % 5 == 0 or epoch == args.epochs):
                progress = f"epoch {epoch:2}/{args.epochs}, accuracy {accuracy(weights):.1%}"
                print(f"{os.environ['NETSUM_JOB']}: {progress}", flush=True)
        if group.rank == 0 and args.save:
            np.savez(args.save, *weights)


if __name__ == "__main__":
    main()
