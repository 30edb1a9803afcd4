"""The engine, its driver and the codec, under AddressSanitizer and UndefinedBehaviorSanitizer."""

import os
import subprocess
import sys

from support.needs import libasan
from support.paths import TESTS

from netsum.native.build import library

FLAGS = "-O0 -g -fsanitize=address,undefined -fno-sanitize-recover=all"

# Only the engine is loaded with the flags: the switch stays as shipped.
SCRIPT = """
import os, sys
from unittest.mock import patch

flags, cache, name = sys.argv[1:]
with patch.dict(os.environ, NETSUM_CFLAGS=flags, XDG_CACHE_HOME=cache):
    import netsum.native
assert name in open("/proc/self/maps").read()
del os.environ["LD_PRELOAD"]

from functools import partial
from support.simulated.gradients import Gradients
from support.simulated.pipelined import Pipelined
from support.simulated.quarter import Quarter
from support.simulated.scenario import HARSH, Scenario, Trial
from support.simulated.workloads import Training

for seed in range(*map(int, os.environ.get("NETSUM_SEEDS", "8").split(":"))):
    Trial(Scenario.at_random(seed)).verify()
for more in ({"servers": 2}, {"leaves": (0, 1, 2), "spines": 2}):
    Trial(Scenario(jobs=(5,), slots=8, ring=16, faults=HARSH, workload=Gradients, **more)).verify()
slow = Trial(Scenario(chunks=640, workload=partial(Gradients, tensors=5)))
slow.cluster.hosts[1].uplink.rate = 1e7
assert slow.verify().ranks[0].counters.left_out[1]
for words in (32, 360):
    Trial(Scenario(jobs=(3, 2), words=words, slots=8, faults=HARSH, workload=Training)).verify()
Trial(Scenario(jobs=(3,), words=360, workload=partial(Pipelined, large=33_000))).verify()
Trial(Scenario(jobs=(3,), words=360, chunks=25, workload=Quarter)).verify()

# Real sockets and threads, for the driver. The sizes take each of its ways of waiting.
import numpy as np
from support.ranks import ThreadedJob, fabric

def work(group):
    for size in (8, 8, 2000, 50_000):
        assert (group.all_reduce(np.full(size, group.rank + 1, np.float32)) == 6).all()
    tensors = [np.ones((90, 7), ">f4").T, np.ones(300, "i2")[::-2], np.ones(3)]
    assert all((each == 3).all() for each in group.all_reduce(tensors, async_op=True).wait())

faulty = fabric(loss=0.02, duplicate=0.02, corrupt=0.02, seed=1)
with faulty as address, ThreadedJob(address, 3) as job:
    job(work)
assert all(name in line for line in open("/proc/self/maps") if "libengine-" in line)
"""


def test_no_bad_access_and_no_undefined_behaviour(tmp_path, monkeypatch):
    runtime = libasan()
    with monkeypatch.context() as patch:
        patch.setenv("NETSUM_CFLAGS", FLAGS)
        sanitized = library().build(tmp_path / "netsum")
    environment = {
        **os.environ,
        "LD_PRELOAD": runtime,
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",  # Python never frees all it has
        "PYTHONMALLOC": "malloc",  # small buffers get red zones too
        "PYTHONPATH": str(TESTS),
    }
    command = [sys.executable, "-c", SCRIPT, FLAGS, str(tmp_path), sanitized.name]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
