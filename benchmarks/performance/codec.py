"""Seconds to turn float32 into words and back, and to copy as many bytes with memcpy."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cffi
import numpy as np

from netsum.codec.dtypes import Array
from netsum.codec.runs import Run, address
from netsum.native import ffi, lib
from netsum_cc import Library, read_sources
from netsum_cli.errors import CommandError

RANKS = 8
_FORMATS = {"single": (lib.NS_SINGLE, RANKS * 2.0**-27), "half": (lib.NS_HALF, RANKS * 2.0**-14)}
"""Each precision's format, and the error that it may leave in data within ±1."""
_LOOPS = """
void encode_all(void *encode, void *run, uint64_t chunks, uint32_t words, void *out);
void decode_all(void *decode, void *run, uint64_t chunks, uint32_t words, void *in);
void copy_all(void *out, void *in, size_t bytes);
"""


def _loops() -> Any:
    folder, loader = Path(__file__).parent, cffi.FFI()
    loader.cdef(_LOOPS)
    return loader.dlopen(str(Library("loops", read_sources(folder)).find(folder)))


def block_codes(values: Array) -> Array:
    codes = np.empty(-(-values.size // lib.NS_BLOCK), np.uint16)
    pointer = ffi.from_buffer("uint16_t[]", codes)
    lib.ns_block_codes(lib.NS_FLOAT32, address(values), values.size, pointer)
    return codes


def _time(loops: Any, precision: str, words: int, size: int, runs: int) -> dict[str, list[float]]:
    values = np.random.default_rng(0).random(size // 4, np.float32) * 2 - 1
    decoded, copied, codes = np.empty_like(values), np.empty_like(values), block_codes(values)
    blocks = np.arange(codes.size, dtype=np.uint32)
    format, tolerance = _FORMATS[precision]
    run = Run(
        {"input": values, "output": decoded, "blocks": blocks, "codes": codes, "seeds": blocks},
        format=format,
        length=values.size,
        dtype=lib.NS_FLOAT32,
        ranks=RANKS,
        divisor=1,
    )
    chunks = lib.ns_chunks(run.c, words)
    walk = run.c, chunks, words, address(np.empty(chunks * words, np.uint32))
    steps: dict[str, Callable[[], object]] = {
        "scan": lambda: block_codes(values),
        "convert": lambda: loops.encode_all(ffi.cast("void *", lib.ns_encode), *walk),
        "memcpy": lambda: loops.copy_all(address(copied), address(values), values.nbytes),
        "decode": lambda: loops.decode_all(ffi.cast("void *", lib.ns_decode), *walk),
    }
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(runs + 1):
        decoded.fill(np.nan)
        for name, step in steps.items():
            start = time.perf_counter()
            step()
            seconds[name].append(time.perf_counter() - start)
        if not np.abs(decoded - values).max() <= tolerance:
            raise CommandError(f"{precision} precision did not decode to what it encoded")
    seconds["encode"] = list(map(sum, zip(seconds["scan"], seconds["convert"], strict=True)))
    return {name: times[1:] for name, times in seconds.items()}


def measure(words: int, size: int, runs: int) -> dict[str, list[float]]:
    """By precision and step. Encoding is the scan for each block's exponent plus the conversion."""
    loops = _loops()
    return {
        f"{precision} {step}": seconds
        for precision in _FORMATS
        for step, seconds in _time(loops, precision, words, size, runs).items()
    }
