"""Hierarchy with ranks as processes, and hosts as network namespaces."""

import contextlib
import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from netsum_testbed import Plan, Testbed, Topology, requirements

# One process holds several ranks, so that a large job is cheap. It prints a line for each.
WORKER = """
import hashlib, os, signal, sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import netsum

job, size, victim, *ranks = sys.argv[1:]

def work(rank):
    tensor = np.random.default_rng(rank).normal(size=40_000).astype(np.float32)
    with netsum.join(job, rank, int(size)) as group:
        if victim == "none":
            digest = hashlib.sha256(group.all_reduce(tensor)).hexdigest()
            return f"{group.stats().path} {digest}"
        if rank == int(victim):
            group.all_reduce(tensor)
            if not os.fork():  # like a data loader, it outlives its parent
                os.close(1)
                sys.stdin.read()
                os._exit(0)
            os.kill(os.getpid(), signal.SIGKILL)
        try:
            group.all_reduce(tensor)
            group.all_reduce(tensor)
        except netsum.PeerLostError as error:
            return f"lost {error.ranks}"

with ThreadPoolExecutor(len(ranks)) as threads:
    print(*threads.map(work, map(int, ranks)), sep="\\n")
"""


@pytest.fixture(scope="module")
def testbed():
    for check in (*requirements.programs(), *requirements.kernel()):
        if not check.passed:
            (pytest.fail if os.environ.get("NETSUM_REQUIRE_TESTBED") else pytest.skip)(str(check))
    with Testbed(Plan(topology=Topology(hosts=2), switch="embedded")) as testbed:
        yield testbed


def run(testbed, processes, victim="none", hierarchy=""):
    """processes has a host and its ranks for each. Returns the surviving ranks' lines."""
    job, size = uuid.uuid4().hex, sum(len(ranks) for _, ranks in processes)
    env = {"NETSUM_HIERARCHY": hierarchy, "OPENBLAS_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        started = []
        for host, ranks in processes:
            command = [sys.executable, "-c", WORKER, *map(str, (job, size, victim, *ranks))]
            started.append(stack.enter_context(testbed.hosts[host].popen(command, env, **pipes)))
            stack.callback(started[-1].kill)
        return [line for process in started for line in process.stdout.read().splitlines()]


def test_a_namespace_is_a_host_and_the_bytes_are_the_flat_paths(testbed):
    processes = [("h1", [0, 3]), ("h2", [1, 4]), ("h1", [2])]
    flat, shared = run(testbed, processes, hierarchy="off"), run(testbed, processes)
    assert set(flat) == {f"flat {flat[0].split()[1]}"}
    assert shared == [line.replace("flat", "hierarchy") for line in flat]


@pytest.mark.parametrize(("size", "victim"), [(4, 3), (34, 2), (34, 3)])
def test_a_killed_leader_or_follower_is_named_on_every_host(testbed, size, victim):
    others = [rank for rank in range(2, size) if rank != victim]
    lines = run(testbed, [("h1", [0, 1]), ("h2", others), ("h2", [victim])], victim)
    assert lines == [f"lost ({victim},)"] * (size - 1)
    assert not list(Path("/dev/shm").glob("*netsum*"))
