"""Times init_process_group and a first small sum. Its arguments are the plan and the world size.

Each run has new ranks, forked from this process when it has imported PyTorch and nothing of
netsum's, so they pay for all that a backend loads. It hosts their store, as torchrun's agent does.
"""

import json
import multiprocessing
import os
import socket
import statistics
import sys
import time
from dataclasses import asdict
from datetime import timedelta
from multiprocessing.connection import Connection
from pathlib import Path

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import TCPStore

from netsum_cli.bench.meters import processes_in
from netsum_cli.bench.plan import ELEMENT_BYTES, ROWS, STARTUP, Plan, Row
from netsum_cli.errors import FAILED, say
from netsum_os import namespaces
from netsum_protocol.launches import rank_variables

_TIMEOUT = timedelta(seconds=120)
_ENDING_SECONDS = 30.0


def _rank(plan: Plan, backend: str, ip: str, variables: dict[str, str], agent: Connection) -> None:
    if plan.namespaces:
        namespaces.enter(plan.namespaces[ip])
    if backend == "gloo":
        os.environ["GLOO_SOCKET_IFNAME"] = plan.interfaces[0] if plan.interfaces else "lo"
    os.environ.update(variables, TORCHELASTIC_USE_AGENT_STORE="True", MASTER_PORT=agent.recv())
    del os.environ["NETSUM_JOB"], os.environ["NETSUM_LAUNCH"]
    start = time.monotonic()
    dist.init_process_group(backend, timeout=_TIMEOUT)
    total = torch.tensor([dist.get_rank() + 1.0])
    dist.all_reduce(total)
    end = time.monotonic()
    if total.item() != sum(range(dist.get_world_size() + 1)):
        sys.exit(f"{backend} gave a wrong sum")
    agent.send((start, end, _path(backend)))
    agent.recv()
    dist.destroy_process_group()


def _path(backend: str) -> str:
    if backend != "netsum":
        return "tcp"
    import netsum.torch

    path: str = netsum.torch.stats().path
    return path


def _wait_for_quiet(plan: Plan, residents: set[int]) -> None:
    """What a run started must end by itself, and must not slow the next."""
    deadline = time.monotonic() + _ENDING_SECONDS
    while left := processes_in(plan.namespaces.values()) - residents:
        if time.monotonic() > deadline:
            sys.exit(f"process {min(left)} still runs {_ENDING_SECONDS:g} s after its ranks ended")
        time.sleep(0.05)


def _run(plan: Plan, backend: str, world_size: int) -> tuple[float, str]:
    """From the first rank's start to the last's end, and the path. Raises EOFError if one fails."""
    context = multiprocessing.get_context("fork")
    links, ranks = [], []
    ips = [ip for ip in plan.namespaces for _ in range(plan.ranks_per_host)][:world_size]
    ips = ips or ["127.0.0.1"] * world_size
    residents = processes_in(plan.namespaces.values())
    for ip, variables in zip(ips, rank_variables("", "", ips), strict=True):
        ours, theirs = context.Pipe()
        with theirs:
            ranks.append(context.Process(target=_rank, args=(plan, backend, ip, variables, theirs)))
            ranks[-1].start()
        links.append(ours)
    listener = socket.create_server((ips[0], 0))  # The store's own would take any address.
    host, port = listener.getsockname()
    store = TCPStore(
        host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    for link in links:
        link.send(str(store.port))
    starts, ends, paths = zip(*(link.recv() for link in links), strict=True)
    for link in links:
        link.send(None)
    for rank in ranks:
        rank.join()
    _wait_for_quiet(plan, residents)
    return max(ends) - min(starts), paths[0]


def _row(plan: Plan, backend: str, world_size: int, runs: list[tuple[float, str]]) -> Row:
    times = [seconds for seconds, _ in runs]
    return Row(
        backend=backend,
        setting="default",
        workers=world_size,
        bytes=ELEMENT_BYTES,
        seconds=statistics.median(times),
        runs=times,
        precision="single" if backend == "netsum" else "float32",
        zeros=0.0,
        path=runs[0][1],
        link=plan.link,
        hosts=plan.hosts(world_size),
        collective=STARTUP,
        api="torch" if backend == "netsum" else None,
    )


def main() -> int:
    plan, world_size = Plan.from_json(sys.argv[1]), int(sys.argv[2])
    runs: dict[str, list[tuple[float, str]]] = {
        backend: [] for backend in ("netsum", *({"gloo"} & {*plan.against}))
    }
    if sys.dont_write_bytecode:  # An installed package has bytecode, so no run should compile it.
        sys.dont_write_bytecode, sys.pycache_prefix = False, plan.folder
    try:
        for _ in range(1 + plan.runs):  # The first may have to build or read files.
            for backend, done in runs.items():
                done.append(_run(plan, backend, world_size))
    except EOFError:
        say("a rank failed to start")
        os._exit(FAILED)  # Returning would wait for the other ranks, which the launcher stops.
    rows = [asdict(_row(plan, backend, world_size, done[1:])) for backend, done in runs.items()]
    Path(plan.folder, ROWS).write_text(json.dumps(rows))
    return 0
