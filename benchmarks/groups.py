"""What a group costs when a process has hundreds, beside Gloo's.

python benchmarks/groups.py [--groups N] [--idle SECONDS] [--alone] [ROW...]

Four ranks make the groups, sum once in each, and idle. Then one is killed, and the others call.
The default group is left out, since it starts what the others share. Each row of netsum's is
followed by its ratios to Gloo on the same hosts.
"""

import argparse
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
import netsum.torch
from netsum_cli.fabric.embedded import embedded_fabric
from netsum_cli.fabric.options import FabricOptions
from netsum_os import namespaces
from netsum_testbed.lan import Lan, LanHost

RANKS = 4
SETTLING_SECONDS, IDLE_SECONDS = 5, 9
"""An idle group of netsum's sends a heartbeat every 9 seconds."""


class Setting(NamedTuple):
    """Where a row's ranks are, and what they make their groups with."""

    backend: str
    """One of PyTorch's, or "join" for netsum.join."""
    named: bool = False
    """They name a fabric, which is a process of its own."""
    apart: bool = False
    """Each has a host of its own."""

    @property
    def peer(self) -> str:
        return "gloo-hosts" if self.apart else "gloo"


ROWS = {
    "gloo": Setting("gloo"),
    "shared": Setting("netsum"),
    "named": Setting("netsum", named=True),
    "join": Setting("join", named=True),
    "gloo-hosts": Setting("gloo", apart=True),
    "private": Setting("netsum", apart=True),
}


class Costs(NamedTuple):
    """Of one group in one rank, but for the idle shares of a core, which are of all groups."""

    descriptors: float
    threads: float
    made_ms: float
    used_ms: float
    """To make a group and sum in it once."""
    idle_percent: float
    fabric_ms: float
    """CPU time of a named fabric."""
    fabric_idle: float
    error_seconds: float
    """From the death of a rank to the first error."""
    over_gloo: float
    """How many of netsum's groups found no room in the switch."""


COMPARED = 5
"""The costs that Gloo has too."""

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


def _enter(host: LanHost | None) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = host.interface if host else "lo"
    if host:
        namespaces.enter(*host.namespaces)


def _group_maker(
    backend: str, rank: int, address: tuple[str, int], made: list[Any]
) -> Callable[[int], Sum]:
    if backend == "join":
        netsum.join("groups", rank, RANKS)
        return lambda number: netsum.join("groups", rank, RANKS, group=str(number)).all_reduce
    dist.init_process_group(backend, store=TCPStore(*address), rank=rank, world_size=RANKS)

    def make(_: int) -> Sum:
        made.append(group := dist.new_group())
        return lambda array: dist.all_reduce(torch.from_numpy(array), group=group)

    return make


def _store(parent: Connection, host: LanHost | None) -> None:
    """Left to itself, the store would listen on every address."""
    _enter(host)
    listener = socket.create_server((host.ip if host else "127.0.0.1", 0))
    ip, port = listener.getsockname()
    store = TCPStore(ip, port, is_master=True, master_listen_fd=listener.detach())
    parent.send((ip, store.port))
    parent.recv()


def _rank(
    parent: Connection,
    host: LanHost | None,
    backend: str,
    rank: int,
    store: tuple[str, int],
    count: int,
) -> None:
    def report() -> None:
        parent.recv()
        parent.send(Reading.now())

    _enter(host)
    groups: list[Any] = []
    make = _group_maker(backend, rank, store, groups)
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
    ours = groups if backend == "netsum" else []
    over_gloo = sum(bool(netsum.torch.stats(group).gloo_calls) for group in ours)
    if rank == RANKS - 1:
        os.kill(os.getpid(), signal.SIGKILL)
    began = time.monotonic()
    try:
        sums[0](np.arange(1000))
    except (netsum.Error, RuntimeError) as error:
        if backend == "gloo" or f"rank {RANKS - 1} stopped answering" in str(error):
            parent.send((time.monotonic() - began, over_gloo))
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


def measure(setting: Setting, count: int, idle_seconds: float) -> Costs:
    with ExitStack() as stack:
        hosts = stack.enter_context(Lan(RANKS)).hosts if setting.apart else [None] * RANKS
        fabric = [stack.enter_context(_child(_fabric))] if setting.named else []
        os.environ["NETSUM_CONTROLLER"] = fabric[0].recv() if fabric else ""
        store = stack.enter_context(_child(_store, hosts[0])).recv()
        ranks = [
            stack.enter_context(_child(_rank, host, setting.backend, rank, store, count))
            for rank, host in enumerate(hosts)
        ]
        _read(ranks)
        fabric_began, began = _read(fabric), _read(ranks)
        made = _read(ranks)
        used, fabric_used = _read(ranks), _read(fabric)
        rested = _read(ranks + fabric, min(SETTLING_SECONDS, idle_seconds))
        ended = _read(ranks + fabric, idle_seconds)
        for rank in ranks:
            rank.send(False)
        noticed, over_gloo = min(rank.recv() for rank in ranks[:-1])
    held = list(map(Reading.since, ended, began))
    idle = [100 * each.cpu_seconds / each.seconds for each in map(Reading.since, ended, rested)]
    fabric_work = map(Reading.since, fabric_used, fabric_began)
    return Costs(
        descriptors=mean(each.descriptors for each in held) / count,
        threads=mean(each.threads for each in held) / count,
        made_ms=1000 * max(each.seconds for each in map(Reading.since, made, began)) / count,
        used_ms=1000 * max(each.seconds for each in map(Reading.since, used, began)) / count,
        idle_percent=mean(idle[:RANKS]),
        fabric_ms=1000 * sum(each.cpu_seconds for each in fabric_work) / count,
        fabric_idle=sum(idle[RANKS:]),
        error_seconds=noticed,
        over_gloo=over_gloo,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="What a further group costs, beside Gloo's.")
    parser.add_argument("--groups", type=int, default=200)
    parser.add_argument("--idle", type=float, default=IDLE_SECONDS, metavar="SECONDS")
    parser.add_argument("--alone", action="store_true", help="add no row of Gloo's")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}")
    asked = parser.parse_args()
    if unknown := set(asked.rows) - ROWS.keys():
        parser.error(f"no row is named {min(unknown)!r}")
    wanted = set(asked.rows or ROWS)
    if not asked.alone:
        wanted |= {ROWS[row].peer for row in wanted}
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    print(f"{asked.groups} groups of {RANKS} ranks")
    print(" " * 10 + "".join(f"{name.replace('_', ' '):>14}" for name in Costs._fields))
    found: dict[str, Costs] = {}
    for name, setting in ROWS.items():
        if name in wanted:
            found[name] = costs = measure(setting, asked.groups, asked.idle)
            print(f"{name:10}" + "".join(f"{value:14.2f}" for value in costs), flush=True)
            if name != setting.peer and setting.peer in found:
                pairs = zip(costs[:COMPARED], found[setting.peer], strict=False)
                print("  / Gloo  " + "".join(f"{a / b:14.2f}" for a, b in pairs), flush=True)


if __name__ == "__main__":
    main()
