"""Policies switched under running jobs: every sum is right, and no slot leaks."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle

import pytest
from controller.core import switching
from support.ranks import ThreadedJob, fabric
from support.waiting import until

import netsum
from netsum_testbed.plan import Plan
from netsum_testbed.testbed import Testbed
from netsum_testbed.topology import Topology

JOBS = ("a", "b", "c")
CHANGES = 40


def switch_policies(client, run_job):
    """run_job(name) runs a job on two ranks, while the policy changes every 50 ms."""

    def chunks():
        for job in jobs:
            assert not job.done(), job.result()
        return {job.name: job.switch_chunks + job.reducer_chunks for job in client.status().jobs}

    wait = partial(until, timeout=switching.TIMEOUT, pause=0.05)
    policies, changes = cycle(info.name for info in client.policies()), []

    def change():
        changes.append(client.set_policy(next(policies)))
        return len(changes) >= CHANGES and all(
            n > before[name] + 100 for name, n in chunks().items()
        )

    with ThreadPoolExecutor(len(JOBS)) as threads:
        jobs = [threads.submit(run_job, name) for name in JOBS]
        try:
            wait(lambda: len(chunks()) == len(JOBS))
            before = chunks()
            wait(change)
        finally:
            for job in client.status().jobs:
                client.update_job(job.name, weight=2)
        for job in jobs:
            job.result()
    wait(lambda: client.status().slots.in_use == 0)
    status = client.status()
    assert (status.jobs, status.slots.allocated, status.warnings) == ([], 0, [])
    assert [(job.failure, job.switch_chunks > 0) for job in status.recent] == [("", True)] * 3


def test_on_the_embedded_switch(monkeypatch):
    def run_job(name):
        with ThreadedJob(address, 2, name) as job:
            job(switching.work)

    with fabric(slots=48, words=32) as address, netsum.Client(address) as client:
        monkeypatch.setenv("NETSUM_CONTROLLER", address)
        switch_policies(client, run_job)


@pytest.mark.usefixtures("bmv2")
def test_on_bmv2():
    def run_job(name):
        first = 2 * JOBS.index(name) + 1
        hosts = [f"h{first}", f"h{first + 1}"]
        testbed.run([sys.executable, switching.__file__], hosts=hosts, job=name, timeout=300)

    plan = Plan(topology=Topology(hosts=6), switch="bmv2", slots=48)
    with Testbed(plan) as testbed, netsum.Client(testbed.controller, timeout=60) as client:
        switch_policies(client, run_job)
