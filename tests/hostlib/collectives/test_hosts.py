"""Hierarchy with ranks as processes, and hosts as network namespaces."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from netsum_testbed import Plan, Testbed, Topology

# Starting Python is most of the cost, so one process holds several ranks, of several jobs at once.
WORKER = """
import hashlib, json, os, signal, sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import netsum

def work(job, rank, size, victim, hierarchy):
    tensor = np.random.default_rng(rank).normal(size=40_000).astype(np.float32)
    with netsum.join(job, rank, size, hierarchy=hierarchy) as group:
        if victim is None:
            digest = hashlib.sha256(group.all_reduce(tensor)).hexdigest()
            return f"{group.stats().path} {digest}"
        if rank == victim:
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

ranks = json.loads(sys.argv[1])
with ThreadPoolExecutor(len(ranks)) as threads:
    print(*threads.map(lambda rank: f"{rank[0]} {work(*rank)}", ranks), sep="\\n")
"""


@pytest.fixture(scope="module")
def testbed(mininet):
    with Testbed(Plan(topology=Topology(hosts=2), switch="embedded")) as testbed:
        yield testbed


def run(testbed, processes):
    """Each process is a host and its ranks' arguments. Returns the survivors' lines, by job."""
    env = {"NETSUM_HIERARCHY": "", "OPENBLAS_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    started, lines = [], {}
    with contextlib.ExitStack() as stack:
        for host, ranks in processes:
            command = [sys.executable, "-c", WORKER, json.dumps(ranks)]
            started.append(stack.enter_context(testbed.hosts[host].popen(command, env, **pipes)))
            stack.callback(started[-1].kill)
        for process in started:
            for line in process.stdout.read().splitlines():
                job, outcome = line.split(" ", 1)
                lines.setdefault(job, []).append(outcome)
    return lines


def test_a_namespace_is_a_host_and_a_rerun_gets_the_same_bytes(testbed):
    jobs = {"off": False, "default": None, "on": True}
    processes = [
        (host, [(job, rank, 5, None, wish) for job, wish in jobs.items() for rank in ranks])
        for host, ranks in [("h1", [0, 3]), ("h2", [1, 4]), ("h1", [2])]
    ]
    lines = run(testbed, processes)
    flat, shared = (lines[job][0].split()[1] for job in ("off", "on"))
    assert lines["off"] == [f"flat {flat}"] * 5
    assert lines["default"] == lines["on"] == [f"hierarchy {shared}"] * 5


def test_a_killed_leader_or_follower_is_named_on_every_host(testbed):
    jobs = {"small": (4, 3), "large-leader": (34, 2), "large-follower": (34, 3)}
    survivors, victims = {"h1": [], "h2": []}, []
    for job, (size, victim) in jobs.items():
        ranks = [(job, rank, size, victim, None) for rank in range(size)]
        victims.append(("h2", [ranks.pop(victim)]))
        survivors["h1"] += ranks[:2]
        survivors["h2"] += ranks[2:]
    assert run(testbed, [*survivors.items(), *victims]) == {
        job: [f"lost ({victim},)"] * (size - 1) for job, (size, victim) in jobs.items()
    }
    assert not list(Path("/dev/shm").glob("*netsum*"))
