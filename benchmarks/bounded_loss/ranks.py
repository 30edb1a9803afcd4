"""What the hosts of tail.py run: `python -m benchmarks.bounded_loss.ranks CALL...`.

With no CALL it is the background job. Otherwise it makes the call named on each line of its input,
and answers with when that began and ended, and how many contributions the sum lacks.
"""

import contextlib
import os
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import netsum
from netsum.codec.dtypes import Array
from netsum_pipelines import DEFAULT_WORDS

CHUNKS = 32
"""An engine's first window."""
ELEMENTS = CHUNKS * DEFAULT_WORDS
GLOO = "gloo"
_LAYERS = 16
_BACKGROUND_ELEMENTS = 1 << 20


def _gradient(elements: int) -> Array:
    """Powers of two, in stretches of small and of large ones, so that sums are exact."""
    return np.exp2(np.arange(elements) // 1024 % 8, dtype=np.float32)


def _background() -> None:
    with netsum.join() as group:
        print(flush=True)
        while True:
            group.all_reduce(_gradient(_BACKGROUND_ELEMENTS))


def _connect(call: str, stack: contextlib.ExitStack) -> Callable[[Array], object]:
    """call is a loss bound, or GLOO."""
    if call != GLOO:
        group = netsum.join(group=call, loss_bound=float(call), layers=_LAYERS, timeout=300)
        return partial(stack.enter_context(group).all_reduce, layer=1)
    import torch
    import torch.distributed as dist

    dist.init_process_group(GLOO)
    stack.callback(dist.destroy_process_group)
    return lambda tensor: dist.all_reduce(torch.from_numpy(tensor))


def _serve(calls: list[str]) -> None:
    rank, size, values = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), _gradient(ELEMENTS)
    with contextlib.ExitStack() as stack:
        sums = {call: _connect(call, stack) for call in calls}
        print(flush=True)
        for call in map(str.strip, sys.stdin):
            tensor = values * (1 << rank)
            began = time.monotonic()
            sums[call](tensor)
            ended = time.monotonic()
            bitmaps = (tensor / values).astype(np.uint8)
            missing = 1 - np.unpackbits(bitmaps).sum() / (size * ELEMENTS)
            allowed = 0.0 if call == GLOO else float(call)
            if not np.array_equal(bitmaps * values, tensor) or not 0 <= missing <= allowed:
                sys.exit(f"a sum with {call} is wrong")
            print(began, ended, missing, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1:]) if sys.argv[1:] else _background()
