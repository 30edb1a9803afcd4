"""What a group costs when a process has hundreds, beside Gloo's.

python benchmarks/groups.py [GROUPS [BACKEND...]]

Four ranks make the groups, sum once in each, and idle. Then one is killed, and the others call.
The first group is left out, since it starts what the others share. The backends are `gloo` and
`netsum` through torch.distributed, and `join` for netsum.join. The fabric, a switch with its
controller, is a process of its own.
"""

import multiprocessing
import operator
import os
import resource
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from statistics import mean
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch._C._distributed_c10d import TCPStore

import netsum
from netsum_cli.fabric.embedded import embedded_fabric
from netsum_cli.fabric.options import FabricOptions

RANKS = 4
GROUPS = 200
BACKENDS = ("gloo", "join", "netsum")
SETTLING_SECONDS, IDLE_SECONDS = 5, 9
"""An idle group of netsum's sends a heartbeat every 9 seconds."""

Sum = Callable[[Any], object]
"""Sums an array in place, over one group."""


class Reading(NamedTuple):
    """What a process holds and has used, at one moment or between two."""

    seconds: float
    cpu_seconds: float
    descriptors: int
    threads: int

    @classmethod
    def now(cls) -> "Reading":
        held = (len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task"))
        return cls(time.monotonic(), time.process_time(), *held)

    def since(self, before: "Reading") -> "Reading":
        return Reading(*map(operator.sub, self, before))


def _fabric(parent: Connection) -> None:
    with embedded_fabric(FabricOptions()) as address:
        parent.send(address)
        while parent.recv():
            parent.send(Reading.now())


def _group_maker(backend: str, rank: int, store_port: int) -> Callable[[int], Sum]:
    if backend == "join":
        netsum.join("groups", rank, RANKS)
        return lambda number: netsum.join("groups", rank, RANKS, group=str(number)).all_reduce
    store = TCPStore("127.0.0.1", store_port)
    dist.init_process_group(backend, store=store, rank=rank, world_size=RANKS)

    def make(_: int) -> Sum:
        group = dist.new_group()
        return lambda array: dist.all_reduce(torch.from_numpy(array), group=group)

    return make


def _store(parent: Connection) -> None:
    """Left to itself, the store would listen on every address."""
    listener = socket.create_server(("127.0.0.1", 0))
    host, port = listener.getsockname()
    store = TCPStore(host, port, is_master=True, master_listen_fd=listener.detach())
    parent.send(store.port)
    parent.recv()


def _rank(parent: Connection, backend: str, rank: int, store_port: int, count: int) -> None:
    def report() -> None:
        parent.recv()
        parent.send(Reading.now())

    make = _group_maker(backend, rank, store_port)
    report()
    report()
    sums = [make(number) for number in range(count)]
    report()
    for number, all_reduce in enumerate(sums):
        all_reduce(array := np.arange(1000) * rank + number)
        if not np.array_equal(array, np.arange(1000) * sum(range(RANKS)) + RANKS * number):
            sys.exit(f"{backend} gave a wrong sum")
    while parent.recv():
        parent.send(Reading.now())
    if rank == RANKS - 1:
        os.kill(os.getpid(), signal.SIGKILL)
    began = time.monotonic()
    try:
        sums[-1](np.arange(1000))
    except (netsum.Error, RuntimeError) as error:
        if backend == "gloo" or f"rank {RANKS - 1} stopped answering" in str(error):
            parent.send(time.monotonic() - began)
            return
        raise
    sys.exit(f"{backend} summed without a rank")


@contextmanager
def _child(target: Callable[..., None], *arguments: object) -> Iterator[Connection]:
    """It is forked, so that PyTorch is loaded once."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=target, args=(theirs, *arguments))
    with theirs:
        process.start()
    try:
        yield ours
    finally:
        process.kill()
        process.join()


def _read(processes: list[Connection], after: float = 0) -> list[Reading]:
    time.sleep(after)
    for process in processes:
        process.send(True)
    return [process.recv() for process in processes]


def measure(backend: str, count: int) -> str:
    with ExitStack() as stack:
        fabric = [] if backend == "gloo" else [stack.enter_context(_child(_fabric))]
        os.environ["NETSUM_CONTROLLER"] = fabric[0].recv() if fabric else ""
        port = stack.enter_context(_child(_store)).recv()
        ranks = [stack.enter_context(_child(_rank, backend, r, port, count)) for r in range(RANKS)]
        _read(ranks)
        fabric_began, began = _read(fabric), _read(ranks)
        made, fabric_made = _read(ranks), _read(fabric)
        _read(ranks)
        rested = _read(ranks + fabric, SETTLING_SECONDS)
        ended = _read(ranks + fabric, IDLE_SECONDS)
        for rank in ranks:
            rank.send(False)
        noticed = min(rank.recv() for rank in ranks[:-1])
    making = list(map(Reading.since, made + fabric_made, began + fabric_began))
    held = list(map(Reading.since, ended, began))
    idle = [each.cpu_seconds / each.seconds for each in map(Reading.since, ended, rested)]
    return (
        f"{backend:8}{mean(each.descriptors for each in held) / count:12.2f}"
        f"{mean(each.threads for each in held) / count:9.2f}"
        f"{1000 * max(each.seconds for each in making[:RANKS]) / count:12.1f}"
        f"{1000 * mean(each.cpu_seconds for each in making[:RANKS]) / count:10.1f}"
        f"{1000 * sum(each.cpu_seconds for each in making[RANKS:]) / count:12.1f}"
        f"{mean(idle[:RANKS]):11.2%}{sum(idle[RANKS:]):13.2%}{noticed:14.2f}"
    )


def main() -> None:
    count = int(sys.argv[1]) if sys.argv[1:] else GROUPS
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    print(f"{count} groups of {RANKS} ranks. Idle CPU is a share of a core, for all the groups.")
    print(
        "         descriptors  threads  ms to make  rank CPU  fabric CPU  idle rank  idle fabric"
        "  s to an error"
    )
    for backend in sys.argv[2:] or BACKENDS:
        print(measure(backend, count), flush=True)


if __name__ == "__main__":
    main()
