import subprocess
import sys
import textwrap
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.ranks import ThreadedJob

import netsum

PRELUDE = """
import os, signal, sys
import numpy as np
import netsum
group = netsum.join(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
"""


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    for name in ("NETSUM_CONTROLLER", "NETSUM_JOB", "NETSUM_LAUNCH", "MASTER_ADDR", "MASTER_PORT"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def three():
    with ThreadedJob("", 3) as job:
        yield job


@pytest.fixture
def beside():
    """Joins with a process that runs a script as one rank. Gives it, and the others' groups."""
    processes, groups = [], []

    def start(script, rank=1, size=2):
        job = uuid.uuid4().hex
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), job, rank, size]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        processes.append(subprocess.Popen(list(map(str, command)), text=True, **pipes))
        with ThreadPoolExecutor(size) as threads:
            others = [other for other in range(size) if other != rank]
            groups.extend(threads.map(lambda other: netsum.join(job, other, size), others))
        return processes[-1], *groups

    yield start
    for process in processes:
        with process:
            process.kill()
    for group in groups:
        group.close(warn=False)
