"""Jobs in which a rank fails, under torch.multiprocessing, which catches exceptions.

lives.py runs them, with its folder and its controller's address as the arguments.
"""

import contextlib
import os
import signal
import sys
from dataclasses import asdict
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

import netsum


def train(rank):
    dist.all_reduce(torch.ones(999))
    dist.all_reduce(torch.ones(999), group=dist.new_group())
    if rank == 1:
        raise ValueError("no data")
    dist.all_reduce(torch.ones(999))


def tidy(rank):
    try:
        train(rank)
    finally:
        dist.destroy_process_group()


def handled(rank):
    dist.all_reduce(torch.ones(999), group=(group := dist.new_group()))
    try:
        raise ValueError("no data")
    except ValueError:
        dist.destroy_process_group(group)
        dist.barrier()
        dist.destroy_process_group()


def killed(rank):
    """Only the sub-group misses rank 2, which is its rank 1."""
    group = dist.new_group([1, 2])
    if rank:
        dist.all_reduce(torch.ones(999), group=group)
    if rank == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    if rank == 1:
        dist.all_reduce(torch.ones(999), group=group)


def main(rank, life, size):
    os.environ.update(NETSUM_JOB=life.__name__, NETSUM_CONTROLLER=sys.argv[2])
    store = dist.FileStore(str(Path(sys.argv[1], life.__name__)), -1)
    dist.init_process_group("netsum", store=store, rank=rank, world_size=size)
    life(rank)


def run():
    """Returns each job's verdict."""
    lives = {train: 2, tidy: 2, handled: 2, killed: 3}
    for life, size in lives.items():
        ranks = mp.start_processes(main, (life, size), size, join=False, start_method="fork")
        for process in ranks.processes:
            process.join()
        with contextlib.suppress(mp.ProcessRaisedException, mp.ProcessExitedException):
            ranks.join()
    with netsum.Client(sys.argv[2]) as client:
        return {life.__name__: asdict(client.job(life.__name__).job.verdict) for life in lives}
