"""Real workers under the baselines, with so few slots that chunks are split."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.ranks import ThreadedJob, fabric
from support.waiting import until

import netsum

BASELINES = [
    ("fcfs", {"atp": True}),
    ("fcfs", {"tracker": False}),
    *(("preempt", {"tracker": False, "contest": c}) for c in ("always", "half", "halving")),
]
DATA = np.arange(32 * 6, dtype=np.int32)


@pytest.fixture(scope="module")
def client():
    with fabric(slots=2, words=32) as address, netsum.Client(address) as client:
        yield client


def sums_exactly(group):
    time.sleep(0.002 * group.rank)
    total = group.all_reduce(DATA * (group.rank + 1))
    assert (total == DATA * sum(range(group.world_size + 1))).all()
    return group.stats().reminders


@contextlib.contextmanager
def rivals(client, **options):
    """Gives a function that runs two jobs at once, and returns their reminders so far."""
    with (
        ThreadedJob(client.address, 3, timeout=20, **options) as one,
        ThreadedJob(client.address, 2, timeout=20, **options) as other,
        ThreadPoolExecutor(2) as threads,
    ):
        yield lambda: sum(map(sum, threads.map(lambda job: job(sums_exactly), (one, other))))


@pytest.mark.parametrize(
    ("engine", "policy", "parameters"),
    [*(("native", *each) for each in BASELINES), ("scapy", *BASELINES[-1])],
)
def test_reducers_remind_the_switch_of_split_chunks(client, engine, policy, parameters):
    client.set_policy(policy, parameters)
    with rivals(client, engine=engine) as run:
        until(run)


@pytest.mark.parametrize("engine", ["native", "scapy"])
def test_reminders_start_when_the_policy_changes_under_running_jobs(client, engine):
    client.set_policy("preempt")
    with rivals(client, engine=engine) as run:
        assert run() == 0
        client.set_policy("fcfs", {"atp": True})
        until(run)
        client.set_policy("preempt")
        run()


def test_a_fixed_window_becomes_the_groups_limit(client):
    client.set_policy("preempt")
    with ThreadedJob(client.address, 2, window=3) as job:
        assert client.job(job.name).job.window == 3
        job(sums_exactly)


def test_real_ranks_report_a_path_by_which_the_policy_cuts_their_window(client):
    # However long the path is on a busy machine, this leaves only the job's part of the slots.
    client.set_policy("preempt", {"least_window": 0.001})
    with ThreadedJob(client.address, 2) as job:
        assert client.job(job.name).job.window > 2

        def is_cut():
            job(lambda group: group.all_reduce(np.ones(32 * 2000, np.int32)))
            return client.job(job.name).job.window <= 2

        until(is_cut)
