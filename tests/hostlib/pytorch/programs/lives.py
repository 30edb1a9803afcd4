"""Jobs that start and end in various ways, with no launcher. It prints one JSON line a rank.

The ranks are forked, so that torch is imported once.
"""

import gc
import json
import multiprocessing
import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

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


def killed(rank, scene):
    """Rank 0 dies, though it made the meeting place. The others then die with no farewell."""
    if scene == "killed on a private fabric":
        os.environ["NETSUM_HIERARCHY"] = "off"
    start(scene, rank, 3)
    model = DistributedDataParallel(torch.nn.Linear(100, 100))
    for step in range(4):
        loss = model(torch.ones(1, 100)).sum()
        if (step, rank) == (3, 0):
            say(scene, rank, fabrics=own_fabrics())
            break
        try:
            loss.backward()
        except RuntimeError as error:
            say(scene, rank, step=step, error=str(error))
    if rank:
        # Neither may go before the other has its error.
        store = dist.FileStore(str(FOLDER / f"{scene}, seen"), -1)
        store.set(str(rank), "")
        store.wait(["1", "2"])
    os.kill(os.getpid(), signal.SIGKILL)


def twice(rank):
    """The ranks share no memory. The second start finds the first one's keys in the store."""
    sums, fabrics = [], []
    for _ in range(2):
        with mock.patch("netsum.local.host", return_value=f"host {rank}"):
            start("twice", rank, 2)
        dist.all_reduce(tensor := torch.full((999,), rank + 1.0))
        sums.append(tensor.mean().item())
        fabrics += own_fabrics()
        dist.destroy_process_group()
        deadline = time.monotonic() + 30
        while children() and time.monotonic() < deadline:
            time.sleep(0.05)
    say("twice", rank, sums=sums, fabrics=fabrics, left=children())


def one_host(rank):
    """Its last call is left for the exit to finish."""
    start("one host", rank, 2)
    dist.all_reduce(tensor := torch.ones(999), group=dist.new_group())
    heavy = [name for name in ("grpc", "google.protobuf", "cffi") if name in sys.modules]
    facts = {"heavy": heavy, "children": children()}
    future = dist.all_reduce(tensor, async_op=True).get_future()
    future.then(lambda done: say("one host", rank, total=done.value()[0].mean().item(), **facts))


def hosts(rank):
    """Ranks 0 and 1 share a host, and rank 2 is taken to be on another."""
    os.environ["NETSUM_CONTROLLER"] = sys.argv[2]
    with mock.patch("netsum.local.host", return_value=f"host {rank // 2}"):
        start("hosts", rank, 3)
    found = {}
    for ranks in ([0, 1], [1, 2], [0, 1, 2]):
        group = dist.new_group(ranks)
        if rank in ranks:
            dist.all_reduce(tensor := torch.full((9999,), rank + 1.0), group=group)
            found[str(ranks)] = tensor.mean().item(), netsum.torch.stats(group).switch_chunks > 0
    say("hosts", rank, found=found)
    dist.destroy_process_group()


def first_call_at_exit(rank):
    """The exit finishes a sub-group's first calls, and so its join, for which rank 1 is late."""
    os.environ["NETSUM_CONTROLLER"] = sys.argv[2]
    start("first call at exit", rank, 2)
    group, tensor = dist.new_group(), torch.ones(999)
    time.sleep(0.2 * rank)
    works = [dist.all_reduce(tensor, group=group, async_op=True) for _ in range(2)]
    future = works[-1].get_future()
    future.then(lambda done: say("first call at exit", rank, total=done.value()[0].mean().item()))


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
together([(one_host, rank) for rank in (0, 1)])

gc.disable()

import interrupted  # noqa: E402
import raising  # noqa: E402
import torch._dynamo  # noqa: E402  # DDP would import it in every rank.

import netsum.session.session  # noqa: E402
import netsum.torch.backend  # noqa: E402

gc.freeze()  # Or each rank's collector would walk, and so copy, all that was imported.
gc.enable()
deaths = ("killed in shared memory", "killed on a private fabric")
together([(killed, rank, scene) for scene in deaths for rank in range(3)])
scenes = {twice: 2, hosts: 3, first_call_at_exit: 2}
together([(scene, rank) for scene, size in scenes.items() for rank in range(size)])
together([(interrupted.run, *scene, rank) for scene in interrupted.SCENES for rank in (0, 1)])
say("raising", 0, verdicts=raising.run())
