"""Runs a plan's workers in shared memory, on loopback, or on a testbed whose links have a rate."""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from netsum_cli.bench.plan import ROWS, Plan, Row
from netsum_cli.errors import say
from netsum_cli.fabric.options import FabricOptions
from netsum_cli.launch.job import controller_for, run_job
from netsum_cli.launch.workers import Workers, python_module, unique_name
from netsum_cli.operator.connection import named_controller
from netsum_protocol import wire
from netsum_protocol.units import format_size

if TYPE_CHECKING:
    from netsum_testbed import Host

_USUAL_MTU = 1500
_ON_HOSTS = (
    "--nnodes=$WORLD_SIZE --node-rank=$RANK --master-addr=$MASTER_ADDR --master-port=$MASTER_PORT"
)
_KEPT = {"NETSUM_RUNTIME_DIR", "NETSUM_CACHE_DIR", "NETSUM_CFLAGS"}
"""These belong to the installation, and not to a job."""


def _without_our_variables(command: Sequence[str]) -> list[str]:
    """The command, without what our launcher adds or the user has set."""
    ours = {"NETSUM_JOB", "NETSUM_LAUNCH", "NETSUM_CONTROLLER"}
    ours.update(name for name in os.environ if name.startswith("NETSUM_"))
    return ["env", *(f"-u{name}" for name in sorted(ours - _KEPT)), *command]


def _under_torchrun(
    command: Sequence[str], world_size: int, job: str, hosts: Sequence["Host"]
) -> Workers:
    """A torchrun on each host as the workers, or one on this machine."""
    nodes = list(dict.fromkeys(hosts))
    count = len(nodes) or 1
    meeting = _ON_HOSTS if nodes else "--standalone --local-addr=127.0.0.1"
    script = f'exec "$0" -m torch.distributed.run --no-python {meeting} "$@"'
    torchrun = ["sh", "-c", script, sys.executable, f"--nproc-per-node={world_size // count}"]
    threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1")}  # or it warns
    whole = _without_our_variables([*torchrun, *command])
    return Workers(whole, count, job=job, controller="", environment=threads, hosts=nodes)


@contextlib.contextmanager
def _answering(plan: Plan, rows: list[Row]) -> Iterator[str]:
    """The plan as an argument for processes. Leaving the context adds their answer to rows."""
    with tempfile.TemporaryDirectory(prefix="netsum-bench-", ignore_cleanup_errors=True) as folder:
        yield json.dumps(asdict(replace(plan, folder=folder)))
        rows += [Row(**row) for row in json.loads(Path(folder, ROWS).read_text())]


@contextlib.contextmanager
def bench_job(
    plan: Plan, world_size: int, controller: str, rows: list[Row], hosts: Sequence["Host"] = ()
) -> Iterator[Workers]:
    """Workers to run inside the context. Leaving it adds what they measured to rows."""
    say(f"timing world size {world_size} on {', '.join(map(format_size, plan.sizes))}")
    with _answering(plan, rows) as argument:
        command, job = python_module("netsum_cli.bench.worker", argument), unique_name("bench")
        if plan.torchrun:
            yield _under_torchrun(command, world_size, job, hosts)
        else:
            yield Workers(command, world_size, job=job, controller=controller, hosts=hosts)


def run_unsummarised(workers: Workers) -> None:
    """For a job with no controller that this process can ask."""
    with workers:
        workers.wait()


def where_mpi_is_faster(first: list[Row], second: list[Row]) -> list[Row]:
    """Of two launches of one plan, all the rows of each work from the one that suits Open MPI."""
    ones, others = (
        {r.work: r.seconds for r in rows if r.backend == "mpi"} for rows in (first, second)
    )
    return [
        other if others[one.work] < ones[one.work] else one
        for one, other in zip(first, second, strict=True)
    ]


def _in_shared_memory(plan: Plan, world_sizes: Sequence[int]) -> list[Row]:
    rows: list[Row] = []
    for world_size in world_sizes:
        with bench_job(plan, world_size, "", rows) as workers:
            run_unsummarised(workers)
    return rows


def in_shared_memory(plan: Plan, world_sizes: Sequence[int]) -> list[Row]:
    """Workers that are told of no controller."""
    rows = _in_shared_memory(plan, world_sizes)
    if "mpi" not in plan.against:
        return rows
    # Open MPI fixes this setting as it starts.
    say("once more, without Open MPI's single copy")
    again = _in_shared_memory(replace(plan, single_copy=False), world_sizes)
    return where_mpi_is_faster(rows, again)


def startup(plan: Plan, world_sizes: Sequence[int], home: Sequence["Host"] = ()) -> list[Row]:
    """The time of init_process_group, with no controller. home has the store's host, if any."""
    rows: list[Row] = []
    threads = {"OMP_NUM_THREADS": "1"}  # as under torchrun
    for world_size in world_sizes:
        say(f"timing the start of world size {world_size}")
        with _answering(plan, rows) as argument:
            command = python_module("netsum_cli.bench.startup", argument, str(world_size))
            command, job = _without_our_variables(command), unique_name("bench")
            run_unsummarised(
                Workers(command, 1, job=job, controller="", environment=threads, hosts=home)
            )
    return rows


def on_loopback(plan: Plan, world_sizes: Sequence[int], options: FabricOptions) -> list[Row]:
    rows: list[Row] = []
    plan = replace(plan, switch_pid=None if named_controller() else os.getpid())
    with controller_for(options, "bench") as controller:
        for world_size in world_sizes:
            with bench_job(plan, world_size, controller, rows) as workers:
                run_job(workers)
    return rows


def link_mtu(options: FabricOptions) -> int:
    """A build of jumbo packets gets jumbo links, and so do the peers beside it."""
    needed = wire.IP_UDP_BYTES + wire.packet_bytes(options.words or 0)
    return _USUAL_MTU if needed <= _USUAL_MTU else 9000


def on_links(
    plan: Plan, world_sizes: Sequence[int], options: FabricOptions, switch: Any
) -> list[Row]:
    """Each worker has a port of a testbed's switch of that kind. The peers use its bridge."""
    from netsum_cli.launch.testbeds import running_testbed
    from netsum_testbed import star

    rows: list[Row] = []
    topology = star(max(world_sizes), rate=plan.link, mtu=link_mtu(options))
    with running_testbed(topology, switch, options, bypass=bool(plan.against)) as testbed:
        hosts = list(testbed.hosts.values())
        plan = replace(
            plan,
            interfaces=[host.interface for host in testbed.bypass.values()],
            switch_pid=testbed.pid if switch == "embedded" else None,
        )
        for world_size in world_sizes:
            with bench_job(
                plan, world_size, testbed.controller, rows, hosts[:world_size]
            ) as workers:
                run_job(workers)
    return rows
