"""The set-up in docs/cluster.md, with a network namespace for each host."""

import contextlib
from importlib.util import find_spec

import pytest
from support.namespaces import star
from tools.conftest import Terminals

SWITCH, CONTROLLER, TOKEN = Terminals.examples("cluster.md", "Start the switch and the controller")
EXPORTS, TORCHRUN, TASK, _ = Terminals.examples("cluster.md", "Start the workers")

JOIN = """
import numpy as np
import netsum

with netsum.join() as group:
    total = group.all_reduce(np.arange(50_000) + group.rank)
    assert (total == 2 * np.arange(50_000) + 1).all() and group.stats().switch_chunks
    print("summed as", group.rank)
"""

TORCH = """
import torch
import torch.distributed as dist
import netsum.torch

dist.init_process_group("netsum")
total = torch.arange(50_000) + dist.get_rank()
dist.all_reduce(total)
assert total.equal(2 * torch.arange(50_000) + 1) and netsum.torch.stats().switch_chunks
print("summed as", dist.get_rank())
dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    """Starts the fabric. Gives a function that runs a script, with a command for each worker."""
    terminals = Terminals(tmp_path_factory.mktemp("machines"))
    with star(4, addressed=False) as (centre, hosts), contextlib.ExitStack() as stack:
        stack.callback(terminals.stop)
        centre.ip("link add lan type bridge", "link set lan up")
        for n, host in hosts.items():
            centre.ip(f"link set p{n} master lan")
            host.ip("link set eth0 arp on", "link set lo up", f"addr add 10.0.0.{n}/24 dev eth0")
        for n, command in enumerate((SWITCH, CONTROLLER), 1):
            with hosts[n].entered():
                terminals.expect(terminals.start(command), "Ctrl-C stops")
        terminals.run(TOKEN)

        def run(script, commands):
            (terminals.folder / "train.py").write_text(script)
            workers = []
            for rank, command in enumerate(commands):
                (terminals.folder / f"host{rank}.sh").write_text(EXPORTS + command)
                with hosts[3 + rank].entered():
                    workers.append(terminals.start(f"sh -e host{rank}.sh"))
            for rank, worker in enumerate(workers):
                terminals.expect(worker, f"summed as {rank}")
                assert worker.wait() == 0, worker.stdout.read()

        yield run


def test_a_job_with_the_variables_of_slurm(launch):
    slurm = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_NTASKS=2 SLURM_LOCALID=0"
    launch(JOIN, [f"{slurm} SLURM_PROCID={rank}\n{TASK}" for rank in range(2)])


@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_a_job_under_torchrun(launch):
    launch(TORCH, [f"NODE={node}\n{TORCHRUN}" for node in range(2)])
