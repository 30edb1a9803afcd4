"""Trains the network of examples/digits.py over lossy links, with and without a loss bound."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from importlib import import_module
from itertools import repeat
from typing import NamedTuple

import numpy as np

import netsum
from netsum_cli.fabric.embedded import embedded_fabric
from netsum_cli.fabric.options import FabricOptions

# The examples are scripts, not a package that a type checker can follow.
digits = import_module("examples.digits")

BOUNDS = (0.0, 0.01, 0.1)
RANKS, HIDDEN, LOSS = 4, [256], 0.1
WORDS = 64
"""The bound holds for each tensor, so 1% leaves nothing out of one with few chunks."""


class Outcome(NamedTuple):
    accuracy: float
    left_out: float
    weights: bytes


def _rank(controller: str, rank: int, bound: float, seed: int, epochs: int) -> Outcome:
    rng = np.random.default_rng(seed)
    shapes = (matrix.shape for matrix in digits.initial_weights(HIDDEN))
    weights = [rng.normal(0, (n - 1) ** -0.5, (n, m)).astype(np.float32) for n, m in shapes]
    with netsum.join("digits", rank, RANKS, controller, loss_bound=bound) as group:
        list(
            digits.train(weights, epochs, rank, RANKS, lambda g: RANKS * group.all_reduce(g, "avg"))
        )
        share = group.stats().left_out_share
    return Outcome(digits.accuracy(weights), share, b"".join(map(bytes, weights)))


def train(bound: float, seed: int, epochs: int) -> Outcome:
    """The seed chooses the first weights and the links' faults, which change no complete sum."""
    options = FabricOptions(words=WORDS, loss=LOSS if bound else 0.0, seed=seed)
    with embedded_fabric(options) as controller, ThreadPoolExecutor(RANKS) as pool:
        outcomes = set(pool.map(lambda r: _rank(controller, r, bound, seed, epochs), range(RANKS)))
    if len(outcomes) > 1:
        raise RuntimeError(f"with a bound of {bound} and seed {seed}, the ranks' weights differ")
    return outcomes.pop()


def by_bound(seeds: int, epochs: int) -> Iterator[str]:
    yield "| Bound | Left out | Mean accuracy | Range | Largest change in one seed, in points |"
    yield "|---|--:|--:|--:|--:|"
    complete = None
    # A run mostly waits for lost packets, so they run side by side.
    with ProcessPoolExecutor(2 * seeds, multiprocessing.get_context("spawn")) as pool:
        started = [pool.map(train, repeat(b), range(seeds), repeat(epochs)) for b in BOUNDS]
        for bound, runs in zip(BOUNDS, map(list, started), strict=True):
            scores = np.array([run.accuracy for run in runs])
            complete = scores if complete is None else complete
            yield (
                f"| {bound:.0%} | {np.mean([run.left_out for run in runs]):.2%} "
                f"| {scores.mean():.2%} | {scores.min():.1%} to {scores.max():.1%} "
                f"| {100 * np.abs(scores - complete).max():.2f} |"
            )
