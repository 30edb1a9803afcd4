"""An all-reduce with and without hierarchy, on two rate-limited hosts with two ranks each.

python benchmarks/hierarchy.py
"""

import contextlib
import statistics
import subprocess
import sys
import time

import numpy as np

import netsum
from netsum_testbed import Plan, Testbed, star

RATE = "50mbit"
ELEMENTS = 1 << 20
ROUNDS = 5
HOSTS = ("h1", "h1", "h2", "h2")


def work(rank: int) -> None:
    medians = []
    for hierarchy in ("off", "auto"):
        with netsum.join(f"hierarchy-{hierarchy}", rank, len(HOSTS), hierarchy=hierarchy) as group:
            seconds = []
            for _ in range(ROUNDS):
                tensor = np.ones(ELEMENTS, np.float32)
                group.barrier()
                began = time.perf_counter()
                group.all_reduce(tensor)
                seconds.append(time.perf_counter() - began)
                assert (tensor == len(HOSTS)).all()
            medians.append(statistics.median(seconds))
            if rank == 0:
                print(f"{group.stats().path} path, median of {ROUNDS}: {medians[-1]:.2f} s")
    if rank == 0:
        print(f"{ELEMENTS >> 18} MiB at {RATE}: {medians[0] / medians[1]:.2f} times as fast")


def main() -> None:
    plan = Plan(topology=star(2, rate=RATE), switch="embedded")
    with Testbed(plan) as testbed, contextlib.ExitStack() as stack:
        ranks: list[subprocess.Popen[str]] = []
        for rank, host in enumerate(HOSTS):
            command = [sys.executable, __file__, str(rank)]
            ranks.append(stack.enter_context(testbed.hosts[host].popen(command)))
            stack.callback(ranks[-1].kill)
        if any(process.wait() for process in ranks):
            sys.exit("a rank failed")


if __name__ == "__main__":
    work(int(sys.argv[1])) if sys.argv[1:] else main()
