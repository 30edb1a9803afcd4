"""1,000 tensors of 1 KB in one call, against one tensor of 1 MB.

netsum run -n 2 -- python benchmarks/fusion.py
"""

import statistics
import time
from typing import Any

import numpy as np

import netsum

TARGET = 2.0
ROUNDS = 100


def main() -> None:
    with netsum.join() as group:
        whole = np.random.default_rng(group.rank).normal(size=(1000, 256)).astype(np.float32)
        cases: dict[str, Any] = {"one": whole, "list": [row.copy() for row in whole]}
        listed = [row.copy() for row in whole]
        alone = [group.all_reduce(row.copy(), "avg") for row in whole]
        seconds: dict[str, list[float]] = {name: [] for name in cases}
        for _ in range(ROUNDS):
            for name, tensors in cases.items():
                group.barrier()
                began = time.perf_counter()
                group.all_reduce(tensors, "avg")
                seconds[name].append(time.perf_counter() - began)
        # A short tensor is summed more finely than a long one, so each is compared with itself.
        assert np.array_equal(group.all_reduce(listed, "avg"), alone)
        one, many = (statistics.median(seconds[name]) for name in cases)
        if group.rank == 0:
            print(
                f"{group.world_size} ranks, {group.stats().path} path, median of {ROUNDS}: "
                f"one of 1 MB {1e3 * one:.2f} ms, 1,000 of 1 KB {1e3 * many:.2f} ms "
                f"({1e3 * seconds['list'][0]:.2f} ms the first time), "
                f"ratio {many / one:.2f} (target: at most {TARGET:g})"
            )


if __name__ == "__main__":
    main()
