"""The set-up in docs/cluster.md, with a network namespace for each host."""

import contextlib
import re
from importlib.util import find_spec

import pytest
from support.lan import inside, lan
from tools.conftest import Terminals

UP, TOKEN = Terminals.examples("cluster.md", "Start the controller")
(LEND,) = Terminals.examples("cluster.md", "Lend a host")
SWITCH, CONTROLLER = Terminals.examples("cluster.md", "Run the home switch apart")
EXPORTS, TORCHRUN = Terminals.examples("cluster.md", "Start the workers")

JOIN = """
import numpy as np
import netsum

with netsum.join() as group:
    total = group.all_reduce(np.arange(50_000) + group.rank)
    assert (total == 2 * np.arange(50_000) + 1).all() and group.stats().switch_chunks
    assert any(address.startswith("10.0.0.5:") for address in group.stats().chunks_by_switch)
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


@contextlib.contextmanager
def cluster(folder, *servers):
    """Runs the servers' commands and a spare. Gives a function that runs a script, with a command
    for each worker."""
    terminals = Terminals(folder)
    with lan(5) as net, contextlib.ExitStack() as stack:
        stack.callback(terminals.stop)
        for host, command in servers:
            with inside(net.hosts[host - 1]):
                terminals.expect(terminals.start(command), "Ctrl-C stops")
        terminals.run(TOKEN)
        pasted = (folder / "tls/lend").read_text()
        assert re.sub(r"netsum_\S+", "netsum_...", pasted) == LEND
        with inside(net.hosts[4]):
            terminals.expect(terminals.start(f"env {pasted}"), "lent 10.0.0.5")

        def run(script, commands):
            (terminals.folder / "train.py").write_text(script)
            workers = []
            for rank, command in enumerate(commands):
                (terminals.folder / f"host{rank}.sh").write_text(EXPORTS + command)
                with inside(net.hosts[2 + rank]):
                    workers.append(terminals.start(f"sh -e host{rank}.sh"))
            for rank, worker in enumerate(workers):
                terminals.expect(worker, f"summed as {rank}")
                assert worker.wait() == 0, worker.stdout.read()

        yield run


def test_a_job_started_by_hand_with_the_home_switch_apart(tmp_path):
    with cluster(tmp_path, (2, SWITCH), (1, CONTROLLER)) as launch:
        launch(JOIN, [f"RANK={rank} WORLD_SIZE=2 python train.py" for rank in range(2)])


@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_a_job_under_torchrun(tmp_path):
    with cluster(tmp_path, (1, UP)) as launch:
        launch(TORCH, [f"NODE={node}\n{TORCHRUN}" for node in range(2)])
