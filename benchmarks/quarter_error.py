"""The error of quarter precision by the number of ranks: `python -m benchmarks.quarter_error`.

It calls the codec alone. The sums of its words are exact, so no switch can change the figures.
"""

import argparse
from collections.abc import Callable, Sequence

import numpy as np

from netsum.codec.dtypes import Array, float_type
from netsum.native import ffi, lib

_BLOCKS, _BATCHES, _STEPS = 2048, 64, 12
_POINTER = ffi.typeof("void *")
Draw = Callable[[int], Array]
"""Returns one step's inputs for so many ranks."""


def quarter_sum(rows: Array, seed: int, feedback: Array | None = None, divisor: int = 1) -> Array:
    """What a call returns whose ranks have these finite rows, and these rows of feedback."""
    ranks, size = rows.shape
    blocks = -(-size // lib.NS_BLOCK)
    codes = np.empty((ranks, blocks), np.uint16)
    words = np.zeros((ranks, blocks * lib.ns_quarter_block_words(ranks)), np.uint32)
    codec = ffi.new("ns_quarter *", (float_type(rows.dtype), ranks, 0, divisor, seed, 0, size))
    owed = [ffi.NULL] * ranks if feedback is None else _rows(feedback)
    inputs = list(zip(_rows(rows), owed, strict=True))
    for given, mine in zip(inputs, _rows(codes), strict=True):
        lib.ns_quarter_scales(codec, *given, mine)
    agreed, result = codes.max(axis=0), np.empty(size, rows.dtype)
    (scales,) = _rows(agreed)
    for codec.rank, (given, mine) in enumerate(zip(inputs, _rows(words), strict=True)):
        lib.ns_quarter_encode(codec, scales, *given, mine)
    sums = words.sum(axis=0, dtype=np.uint32)
    lib.ns_quarter_decode(codec, scales, *_rows(sums), 0, size, *_rows(result))
    return result


def _rows(array: Array) -> list[object]:
    """A pointer to each row."""
    table = np.atleast_2d(array)
    first, step = table.ctypes.data, table.strides[0]
    return [ffi.cast(_POINTER, first + row * step) for row in range(len(table))]


def error(steps: Sequence[Array], with_feedback: bool) -> float:
    """What each step's rounding left unsent, as a share of the true sums, in root mean squares."""
    feedback = np.zeros_like(steps[0]) if with_feedback else None
    lacking, squares = np.zeros(steps[0].shape[1]), np.zeros(2)
    for seed, rows in enumerate(steps):
        true = rows.sum(axis=0, dtype=np.float64)
        lacking = lacking * with_feedback + true - quarter_sum(rows, seed, feedback)
        squares += np.square([lacking, true]).sum(axis=1)
    return float(np.sqrt(squares[0] / squares[1]))


def _sources() -> dict[str, Draw]:
    from benchmarks.refinement import gradients, tasks  # It loads PyTorch, which tests do without.

    random = np.random.default_rng(0)

    def deal(rows: Array) -> Draw:
        return lambda ranks: rows[random.permutation(_BATCHES)[:ranks]]

    sources: dict[str, Draw] = {
        "Normal": lambda n: random.standard_normal((n, 1 << 14), np.float32)
    }
    for name, task in tasks():
        blocks = sum(p.numel() for p in task.model.parameters()) // lib.NS_BLOCK
        starts = random.choice(blocks, _BLOCKS, replace=False) * lib.NS_BLOCK
        kept = (starts[:, None] + np.arange(lib.NS_BLOCK)).reshape(-1)
        sources[name] = deal(gradients(task, _BATCHES, kept))
    return sources


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4, 8, 16, 32, 42, 64, 1024])
    sizes, sources = parser.parse_args().ranks, _sources()
    print(f"| Ranks | {' | '.join(sources)} |\n|{'--:|' * (1 + len(sources))}")
    for ranks in sizes:
        cells = []
        for draw in sources.values():
            steps = [draw(ranks) for _ in range(_STEPS)]
            both = (f"{error(steps, with_feedback):.1%}" for with_feedback in (False, True))
            cells.append(" / ".join(both) if len(steps[0]) == ranks else "")
        print(f"| {ranks} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
