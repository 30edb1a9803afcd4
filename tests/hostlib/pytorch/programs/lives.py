"""Jobs that start and end in various ways, with no launcher. It prints one JSON line a rank.

The ranks are forked, so that torch is imported once.
"""

import ctypes
import gc
import json
import multiprocessing
import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
FOLDER = Path(sys.argv[1])


def start(name, rank, size):
    store = dist.FileStore(str(FOLDER / name), -1)
    dist.init_process_group(
        "netsum", store=store, rank=rank, world_size=size, timeout=timedelta(seconds=100)
    )


def children():
    tasks = Path("/proc/self/task").glob("*/children")
    return [int(pid) for task in tasks for pid in task.read_text().split()]


def own_fabrics():
    return [p for p in children() if b"exit_monitor" not in Path(f"/proc/{p}/cmdline").read_bytes()]


def say(scene, rank, **facts):
    os.write(1, (json.dumps({"scene": scene, "rank": rank, **facts}) + "\n").encode())


def killed(rank):
    """Rank 0 dies, although it started the fabric. The others then die too, with no farewell."""
    start("killed", rank, 3)
    model = DistributedDataParallel(torch.nn.Linear(100, 100))
    for step in range(4):
        loss = model(torch.ones(1, 100)).sum()
        if (step, rank) == (3, 0):
            say("killed", rank, fabrics=own_fabrics())
            break
        try:
            loss.backward()
        except RuntimeError as error:
            say("killed", rank, step=step, error=str(error))
    if rank:
        # Neither may go before the other has its error.
        store = dist.FileStore(str(FOLDER / "seen"), -1)
        store.set(str(rank), "")
        store.wait(["1", "2"])
    os.kill(os.getpid(), signal.SIGKILL)


def twice(rank):
    """The second start finds the first one's keys in the store."""
    sums, fabrics = [], []
    for _ in range(2):
        start("twice", rank, 2)
        dist.all_reduce(tensor := torch.full((999,), rank + 1.0))
        sums.append(tensor.mean().item())
        fabrics += own_fabrics()
        dist.destroy_process_group()
        deadline = time.monotonic() + 30
        while children() and time.monotonic() < deadline:
            time.sleep(0.05)
    say("twice", rank, sums=sums, fabrics=fabrics, left=children())


def apart(rank):
    isolated = rank == 0 or ctypes.CDLL(None).unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0
    try:
        start("apart", rank, 2)
    except RuntimeError as error:
        say("apart", rank, isolated=isolated, error=str(error))
    else:
        say("apart", rank, isolated=isolated, error="")
        dist.destroy_process_group()


def bystander():
    """A program that has no use for netsum."""
    dist.init_process_group("cpu:gloo", store=dist.HashStore(), rank=0, world_size=1)
    say("bystander", 0, name=dist.group.WORLD.name())
    dist.destroy_process_group()


def together(calls):
    ranks = [fork.Process(target=function, args=arguments) for function, *arguments in calls]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()


say("import", 0, modules=sorted(name for name in sys.modules if name.startswith("netsum")))
fork = multiprocessing.get_context("fork")
# First, since the imports below register a plug-in of PyTorch's own.
(alone := fork.Process(target=bystander)).start()
alone.join()

gc.disable()

import interrupted  # noqa: E402
import torch._dynamo  # noqa: E402  # DDP would import it in every rank.

import netsum.torch.backend  # noqa: E402, F401

gc.freeze()  # Or each rank's collector would walk, and so copy, all that was imported.
gc.enable()
scenes = {killed: 3, twice: 2, apart: 2}
together([(scene, rank) for scene, size in scenes.items() for rank in range(size)])
together([(interrupted.run, scene, rank) for scene in interrupted.SCENES for rank in (0, 1)])
