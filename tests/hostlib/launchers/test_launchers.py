"""Scripts that srun and mpirun start, with no wrapper."""

import re
from importlib.util import find_spec

import pytest
from support.waiting import until
from tools.conftest import Terminals

TASK, BATCH = Terminals.examples("launchers.md", "PyTorch")[:2]
ON_TWO_HOSTS = [f"rank {rank} of 3 on h{1 + rank // 2}: 6" for rank in range(3)]
TORCH = """
import os, torch, torch.distributed as dist, netsum.torch

dist.init_process_group("netsum")
dist.all_reduce(total := torch.full((5000,), 1 + dist.get_rank()))
assert netsum.torch.stats().switch_chunks
os.write(1, f"rank {dist.get_rank()}: {total.unique().item()}\\n".encode())
"""
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")


@pytest.fixture(params=["srun", "mpirun"])
def launcher(request):
    return request.getfixturevalue(request.param)


def said(status, output):
    assert status == 0, output
    return sorted(re.findall(r"^rank .*", output, re.MULTILINE))


def sbatch(cluster, flags, script, before=""):
    """It polls for the job's end, which `sbatch --wait` does only every few seconds."""
    (cluster.folder / "job.sh").write_text(script)
    (cluster.folder / "outer.sh").write_text('#!/bin/sh\nsh -e job.sh\necho "status $?"\n')
    (log := cluster.folder / "job.log").write_text("")
    assert cluster.launch(f"{before} sbatch {flags} --output {log} outer.sh")[0] == 0
    until(lambda: re.search(r"^status \d+\n", log.read_text(), re.MULTILINE))
    output, _, status = log.read_text().rpartition("status ")
    return int(status), output


def test_a_lone_task_needs_no_name(cluster, launcher):
    assert said(*cluster.launch(f"{launcher(1)} python train.py")) == ["rank 0 of 1 on h1: 1"]


def test_unequal_hosts_sum_through_the_controller(cluster, launcher, controller):
    lines = said(*cluster.launch(f"{controller} {launcher(2, 1)} python train.py"))
    assert [line.removesuffix(" by switch") for line in lines] == ON_TWO_HOSTS
    assert lines[0].endswith("by switch") and lines[2].endswith("by switch")


def test_several_hosts_are_told_at_once_to_name_a_controller(cluster, launcher):
    status, output = cluster.launch(f"{launcher(1, 1)} python train.py")
    assert status and re.search("several machines.*NETSUM_CONTROLLER", output), output


@pytest.mark.parametrize("tasks", [(2,), (1, 1)], ids=["one host", "two hosts"])
def test_two_launches_at_once_do_not_mix(cluster, launcher, controller, tasks, tmp_path):
    before, how = (f"{controller} NETSUM_LEND=0", " by switch") if tasks[1:] else ("", "")
    launches = {
        value: cluster.start(
            f"{before} {launcher(*tasks)} python train.py {value} {late} {tmp_path}"
        )
        for late, value in enumerate((10, 500))
    }
    for value, process in launches.items():
        output = process.communicate()[0]
        sums = [line.partition(": ")[2] for line in said(process.returncode, output)]
        assert sums == [f"{2 * value + 1}{how}"] * 2


def test_a_batch_script_without_srun_does_not_wait_for_tasks_that_never_start(cluster, srun):
    status, output = sbatch(cluster, "-n 2", "python train.py")
    assert status and re.search("RANK is not set.*srun", output), output


def test_mpirun_in_a_batch_script_wins_over_the_step_of_its_daemons(
    cluster, srun, mpirun, controller
):
    before = f"{controller} NETSUM_LEND=0"
    done = sbatch(cluster, "-N 2 --ntasks-per-node 1", "mpirun python train.py", before)
    assert said(*done) == [f"rank {rank} of 2 on h{rank + 1}: 3 by switch" for rank in (0, 1)]


@needs_torch
def test_torchrun_wins_over_the_srun_that_started_it(cluster, srun):
    """Each task is a launch of its own, with as many ranks as the step has tasks."""
    torchrun = "python -m torch.distributed.run --standalone --nproc-per-node 2"
    lines = said(*cluster.launch(f"{srun(1, 1)} {torchrun} train.py"))
    assert lines == [f"rank {rank} of 2 on h{host}: 3" for rank in (0, 1) for host in (1, 2)]


@needs_torch
def test_the_manuals_batch_script_trains_on_a_private_fabric(cluster, srun):
    (cluster.folder / "torch_train.py").write_text(TORCH)
    (cluster.folder / "task.sh").write_text(TASK.replace("train.py", "torch_train.py"))
    assert said(*sbatch(cluster, "--nodes 2", BATCH)) == ["rank 0: 3", "rank 1: 3"]
