import contextlib
import time

import numpy as np
import pytest
from cli.conftest import cli, dead_address  # noqa: F401
from controller.web.stage import CHROMIUM, chromium, served
from support.ranks import ThreadedJob
from support.terminal import Terminal
from support.waiting import until

import netsum

ODD_NAME = '<b id="odd">[b]é\\'
"""Markup to a browser, to rich and to Prometheus."""


class Scene:
    """Two jobs on 64 slots. `urgent` may use the first 32, where it outranks the odd one."""

    odd_name = ODD_NAME

    def __init__(self, stack, folder):
        self.cli = stack.enter_context(contextlib.closing(Terminal(folder, forked=True)))
        fabric = stack.enter_context(served(64))
        self.url, self.address = fabric.web_url, fabric.address
        self.cli.env["NETSUM_CONTROLLER"] = self.address
        self.client = stack.enter_context(netsum.Client(self.address))
        self.odd = stack.enter_context(ThreadedJob(self.address, 2, ODD_NAME))
        self.urgent = stack.enter_context(ThreadedJob(self.address, 2, "urgent"))
        self.client.update_job(ODD_NAME, {"priority": 10})
        self.client.update_job("urgent", {"priority": 100, "max_slots": 32})
        self.sum(self.urgent)
        self.sum(self.odd)

    def straggle(self):
        """Has the odd job's rank 1 come late until it is blamed. A verdict soon forgets that."""

        def blamed():
            self.sum(self.odd, late=1)
            return self.job(self.odd_name).straggler == 1

        until(blamed)

    def sum(self, job, late=None):
        def step(group):
            time.sleep(0.3 * (group.rank == late))
            group.all_reduce(np.arange(50_000, dtype=np.int32) + group.rank)

        job(step)

    def job(self, name):
        return next(job for job in self.client.status().jobs if job.name == name)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Scene(stack, tmp_path_factory.mktemp("scene"))


@pytest.fixture(scope="module")
def browser():
    """For one module only: Playwright keeps an event loop running in this thread."""
    if not CHROMIUM:
        pytest.skip("chromium is not on PATH")
    with chromium() as browser:
        yield browser
