"""How long encoding and decoding take, beside a memcpy of the same float32 tensor.

python benchmarks/codec.py [SIZE]

The codec runs as the engine runs it: a chunk at a time, between the tensor and one packet's words.
Encoding includes the pass that finds the blocks' codes.
"""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cffi
import numpy as np

from netsum.blocks import BLOCK, block_codes
from netsum.native import ffi, lib
from netsum.runs import Run, address
from netsum_cc import Library
from netsum_pipelines import DEFAULT_WORDS
from netsum_protocol.units import parse_size

TARGET = 2.0
RANKS = 4
FORMATS = {"single": lib.NS_SINGLE, "half": lib.NS_HALF}

# A call from Python would cost more than the chunk, so the loops are C.
_LOOPS = """
#include <stdint.h>
typedef int encoder(void *run, uint64_t chunk, uint32_t words, void *out);
typedef void decoder(void *run, uint64_t chunk, uint32_t words, void *in);
void encode_all(void *encode, void *run, uint64_t chunks, uint32_t words, void *packet) {
    for (uint64_t chunk = 0; chunk < chunks; chunk++)
        ((encoder *)encode)(run, chunk, words, packet);
}
void decode_all(void *decode, void *run, uint64_t chunks, uint32_t words, void *packet) {
    for (uint64_t chunk = 0; chunk < chunks; chunk++)
        ((decoder *)decode)(run, chunk, words, packet);
}
"""


@dataclass(frozen=True)
class Timing:
    """Medians, in seconds."""

    step: str
    precision: str
    seconds: float
    memcpy: float

    @property
    def ratio(self) -> float:
        return self.seconds / self.memcpy


def _loops() -> Any:
    loader = cffi.FFI()
    for name in ("encode_all", "decode_all"):
        loader.cdef(f"void {name}(void *, void *, uint64_t, uint32_t, void *);")
    with TemporaryDirectory() as folder:
        return loader.dlopen(str(Library("loops", {"loops.c": _LOOPS}).build(Path(folder))))


def _steps(loops: Any, precision: str, size: int, words: int) -> dict[str, Callable[[], object]]:
    """Encoding, decoding and memcpy on one tensor. Raises RuntimeError for a wrong codec."""
    values = np.random.default_rng(0).standard_normal(size // 4, np.float32)
    output, codes = np.zeros_like(values), block_codes(values)
    blocks = np.arange(-(-values.size // BLOCK), dtype=np.uint32)
    run = Run(
        {"input": values, "output": output, "blocks": blocks, "codes": codes, "seeds": blocks},
        format=FORMATS[precision],
        length=values.size,
        dtype=lib.NS_FLOAT32,
        ranks=RANKS,
        divisor=1,
    )
    chunks, packet = lib.ns_chunks(run.c, words), ffi.new("uint32_t[]", words)
    for chunk in range(chunks):
        lib.ns_encode(run.c, chunk, words, packet)
        lib.ns_decode(run.c, chunk, words, packet)
    if not np.abs(output - values).max() <= np.abs(values).max() * 2.0**-11:
        raise RuntimeError(f"{precision} precision does not decode to what it encoded")

    def encode() -> None:
        block_codes(values)
        loops.encode_all(lib.ns_encode, run.c, chunks, words, packet)

    return {
        "encode": encode,
        "decode": lambda: loops.decode_all(lib.ns_decode, run.c, chunks, words, packet),
        "memcpy": partial(ffi.memmove, address(output), address(values), values.nbytes),
    }


def measure(size: int = 16_000_000, words: int = DEFAULT_WORDS, runs: int = 31) -> list[Timing]:
    """Encoding and decoding at each precision. They take turns with memcpy."""
    loops, timings = _loops(), []
    for precision in FORMATS:
        steps = _steps(loops, precision, size, words)
        times: dict[str, list[float]] = {name: [] for name in steps}
        for _ in range(runs):
            for name, step in steps.items():
                start = time.perf_counter()
                step()
                times[name].append(time.perf_counter() - start)
        memcpy = statistics.median(times.pop("memcpy"))
        timings += [Timing(n, precision, statistics.median(t), memcpy) for n, t in times.items()]
    return timings


def main() -> None:
    for timing in measure(*map(parse_size, sys.argv[1:2])):
        print(
            f"{timing.step}, {timing.precision} precision: {timing.seconds * 1e3:.2f} ms, "
            f"{timing.ratio:.2f} x memcpy's {timing.memcpy * 1e3:.2f} ms (target: {TARGET:g} x)"
        )


if __name__ == "__main__":
    main()
