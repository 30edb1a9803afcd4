"""Policies switched under running jobs: every sum is right, and no slot leaks."""

import sys

import pytest
from ranks import Job, fabric
from testbed.conftest import mininet  # noqa: F401

import netsum
from controller import switching
from netsum_testbed import requirements
from netsum_testbed.plan import Plan
from netsum_testbed.testbed import Testbed
from netsum_testbed.topology import Topology


def test_on_the_embedded_switch(monkeypatch):
    def run_job(name):
        with Job(address, 2, name) as job:
            job(switching.work)

    with fabric(slots=48, words=32) as address, netsum.Client(address) as client:
        monkeypatch.setenv("NETSUM_CONTROLLER", address)
        switching.switch_policies(client, run_job)


@pytest.mark.usefixtures("mininet")
def test_on_bmv2():
    if not requirements.bmv2().passed:
        pytest.skip("simple_switch_grpc is not on PATH")

    def run_job(name):
        first = 2 * switching.JOBS.index(name) + 1
        hosts = [f"h{first}", f"h{first + 1}"]
        testbed.run([sys.executable, switching.__file__], hosts=hosts, job=name, timeout=300)

    plan = Plan(topology=Topology(hosts=6), switch="bmv2", slots=48)
    with Testbed(plan) as testbed, netsum.Client(testbed.controller, timeout=60) as client:
        switching.switch_policies(client, run_job)
