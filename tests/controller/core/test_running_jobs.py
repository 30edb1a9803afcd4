"""Operators change and question jobs that are summing through the host library."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.ranks import ThreadedJob, fabric
from support.waiting import until

import netsum
from netsum.control.comm_ratio import CommRatioMeter


@pytest.fixture(scope="module")
def client():
    with fabric(slots=64) as address, netsum.Client(address) as client:
        yield client


def all_reduce(group):
    data = np.arange(20000, dtype=np.int32)
    assert (group.all_reduce(data * (group.rank + 1)) == 3 * data).all()


def test_the_job_command(client):
    def job_command(*args, status=0):
        command = [sys.executable, "-m", "netsum_cli", "job", *args, "--controller", client.address]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert done.returncode == status, done.stderr
        return done

    def switch_chunks():
        job(all_reduce)
        return client.job("naïve").job.switch_chunks

    with ThreadedJob(client.address, 2, "naïve") as job:
        assert "nothing was changed" in job_command("evict", "naïve", "--dry-run").stderr
        summed = switch_chunks()
        assert summed
        assert (
            "weight=2.5 priority=40"
            in job_command("set", "naïve", "weight=2.5", "priority=40").stdout
        )
        assert "weight is a number" in job_command("set", "naïve", "weight=x", status=2).stderr
        job_command("evict", "naïve")
        assert switch_chunks() == summed
        assert "evicted" in job_command("list").stdout
        job_command("restore", "naïve")
        assert switch_chunks() > summed
    shown = job_command("show", "naïve").stdout
    assert all(text in shown for text in ("finished", "retransmits", "restored to the switch"))
    detail = json.loads(job_command("show", "naïve", "--json").stdout)
    assert detail["job"]["settings"]["weight"] == 2.5


def test_a_slow_rank_is_named_and_its_computing_is_measured(client):
    def step(group):
        time.sleep(0.2 * group.rank)
        group.barrier()

    def explained():
        job(step)
        detail = client.job(job.name)
        return detail.job.straggler == 1 and 0 < detail.hints.comm_ratio < 0.5

    with ThreadedJob(client.address, 2) as job:
        until(explained)


def test_the_ratio_follows_the_recent_past():
    meter = CommRatioMeter()
    assert meter.ratio(0.1, 0.1) == 0
    ratios = [meter.ratio(0.2 * second, second) for second in range(1, 101)]
    assert ratios[-1] == pytest.approx(0.25, rel=0.01)
    ratios = [meter.ratio(20 + 0.75 * second, 100 + second) for second in range(1, 101)]
    assert ratios[-1] == pytest.approx(3, rel=0.01)


TORCHRUN = {"TORCHELASTIC_RUN_ID": "none", "MASTER_ADDR": "node1", "MASTER_PORT": "29500"}
SRUN = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}


@pytest.mark.parametrize(
    ("one", "change"),
    [
        (TORCHRUN, {"MASTER_PORT": "29501"}),
        (TORCHRUN, {"MASTER_ADDR": "node2"}),
        (SRUN, {"SLURM_STEP_ID": "1"}),
        ({"PMIX_NAMESPACE": "a"}, {"PMIX_NAMESPACE": "b"}),
    ],
)
def test_two_launches_of_one_name_each_sum_their_own_tensors(client, monkeypatch, one, change):
    def run(rank, value):
        with netsum.join("twice", rank, 2, client.address) as group:
            return group.all_reduce(value)

    def start(variables, rank, value):
        for name, text in variables.items():
            monkeypatch.setenv(name, text)
        return threads.submit(run, rank, value)

    with ThreadPoolExecutor(4) as threads:
        first = start(one, 0, 1)
        until(lambda: client.status().waiting)
        second = start(one | change, 1, 100)
        until(lambda: [each.job for each in client.status().waiting] == ["twice", "twice~2"])
        assert start(one, 1, 2).result() == first.result() == 3
        assert start(one | change, 0, 200).result() == second.result() == 300
