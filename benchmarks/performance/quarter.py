"""Seconds to turn float32 into quarter precision's lanes and back, with feedback, on one core."""

import time
from collections.abc import Callable

import numpy as np

from benchmarks.performance.cases import duration
from benchmarks.performance.codec import RANKS
from benchmarks.performance.results import Results
from netsum.codec.runs import address
from netsum.collectives.plans import BLOCK
from netsum.native import ffi, lib
from netsum_cli.errors import CommandError

SIZE = 16_000_000
_STEPS = ("scales", "encode", "decode")
_ROUNDING, _MOST_REMAINDER = 1e-4, 0.2
"""For data of unit variance: float32's error in a rotation, and the feedback's deviation."""


def measure(size: int, runs: int) -> dict[str, list[float]]:
    """By step, with memcpy beside them."""
    count = size // 4 // BLOCK * BLOCK
    values = np.random.default_rng(0).standard_normal(count, np.float32)
    feedback, decoded, copied = (np.zeros_like(values) for _ in range(3))
    fields = {"dtype": lib.NS_FLOAT32, "ranks": RANKS, "divisor": 1, "count": count}
    codec, given = ffi.new("ns_quarter *", fields), address(values)
    codes, words = ffi.new("uint16_t[]", count // BLOCK), ffi.new("uint32_t[]", count // 4)
    kept = ffi.from_buffer("float[]", feedback)
    steps: dict[str, Callable[[], object]] = {
        "scales": lambda: lib.ns_quarter_scales(codec, given, kept, codes),
        "encode": lambda: lib.ns_quarter_encode(codec, codes, given, kept, words),
        "decode": lambda: lib.ns_quarter_decode(codec, codes, words, 0, count, address(decoded)),
        "memcpy": lambda: ffi.memmove(address(copied), given, values.nbytes),
    }
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for seed in range(runs + 1):
        codec.seed, whole = seed, values + feedback
        for name, step in steps.items():
            start = time.perf_counter()
            step()
            seconds[name].append(time.perf_counter() - start)
        lost = np.abs(whole - decoded - feedback).max()
        if not (lost <= _ROUNDING and feedback.std() <= _MOST_REMAINDER):
            raise CommandError("quarter precision did not decode to what it encoded")
    return {name: times[1:] for name, times in seconds.items()}


def rate(results: Results) -> tuple[float, str]:
    """In GB/s, for all the steps together."""
    seconds = {step: results["quarter-codec"].median(step) for step in _STEPS}
    readings = ", ".join(f"{step} {duration(each)}" for step, each in seconds.items())
    return SIZE / sum(seconds.values()) / 1e9, readings


def beside_memcpy(results: Results) -> tuple[float, str]:
    median = results["quarter-codec"].median
    ours, copy = sum(map(median, _STEPS)), median("memcpy")
    return ours / copy, f"{duration(ours)} against {duration(copy)}"
