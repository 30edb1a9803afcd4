"""One rank of a real case. Its arguments are the case's seed and its Job as JSON.

It joins at the first line of its input, and takes `slowdown FACTOR` and `pause SECONDS` from there
on, until the input ends. Rank 0 prints the time as it begins, and after each step.
"""

import json
import os
import sys
import threading
import time
from random import Random

import numpy as np

import netsum
from benchmarks.diagnosis.cases import WORDS, Job

_TIMEOUT = 120.0
"""Longer than any case's outage."""


def _obey(orders: dict[str, float]) -> None:
    for name, value in map(str.split, sys.stdin):
        orders[name] = float(value)
    os._exit(0)


def _train(job: Job, group: netsum.Group, random: Random, orders: dict[str, float]) -> None:
    def compute(seconds: float) -> None:
        time.sleep(seconds * orders["slowdown"] + orders.pop("pause", 0.0))

    gradient = np.arange(job.chunks * WORDS, dtype=np.float32) % 1021 + 1021
    while True:
        if group.rank == 0:
            print(time.monotonic(), flush=True)
        compute(random.uniform(0, job.jitter))
        sums = []
        for layer in range(job.layers, 0, -1):
            compute(job.compute)
            data = gradient + group.rank
            if job.overlapped:
                sums.append(group.all_reduce(data, layer=layer, async_op=True))
            else:
                group.all_reduce(data, layer=layer)
        for each in sums:
            each.wait()


def main() -> None:
    seed, job, orders = sys.argv[1], Job(**json.loads(sys.argv[2])), {"slowdown": 1.0}
    if not sys.stdin.readline():
        return
    threading.Thread(target=_obey, args=[orders], daemon=True).start()
    with netsum.join(timeout=_TIMEOUT, hierarchy=False) as group:
        _train(job, group, Random(f"{seed} {job.name} {group.rank}"), orders)


if __name__ == "__main__":
    main()
