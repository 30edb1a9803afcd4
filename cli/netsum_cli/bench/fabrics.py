"""Runs a plan's workers in shared memory, on loopback, or on a testbed whose links have a rate."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from netsum_cli.bench.plan import ROWS, Plan, Row
from netsum_cli.errors import UsageError, say
from netsum_cli.fabric.options import FabricOptions
from netsum_cli.launch.job import controller_for, run_job
from netsum_cli.launch.workers import Workers, python_module, unique_name
from netsum_cli.operator.connection import named_controller
from netsum_protocol import wire
from netsum_protocol.units import format_size

if TYPE_CHECKING:
    from netsum_testbed import Host

_USUAL_MTU = 1500


def _under_torchrun(command: Sequence[str], world_size: int, job: str, controller: str) -> Workers:
    """torchrun as the one worker. Its ranks get none of our launcher's names."""
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--no-python"]
    torchrun += ["--local-addr=127.0.0.1", f"--nproc-per-node={world_size}", *command]
    unnamed = {"NETSUM_JOB": "", "NETSUM_LAUNCH": ""}
    threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1")}  # or it warns
    return Workers(torchrun, 1, job=job, controller=controller, environment=unnamed | threads)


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
            yield _under_torchrun(command, world_size, job, controller)
        else:
            yield Workers(command, world_size, job=job, controller=controller, hosts=hosts)


def _run_unsummarised(workers: Workers) -> None:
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
            _run_unsummarised(workers)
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


def startup(plan: Plan, world_sizes: Sequence[int]) -> list[Row]:
    """The time of init_process_group, with no controller."""
    rows: list[Row] = []
    threads = {"OMP_NUM_THREADS": "1"}  # as under torchrun
    for world_size in world_sizes:
        say(f"timing the start of world size {world_size}")
        with _answering(plan, rows) as argument:
            command = python_module("netsum_cli.bench.startup", argument, str(world_size))
            job = unique_name("bench")
            _run_unsummarised(Workers(command, 1, job=job, controller="", environment=threads))
    return rows


def on_loopback(plan: Plan, world_sizes: Sequence[int], options: FabricOptions) -> list[Row]:
    rows: list[Row] = []
    plan = replace(plan, switch_pid=None if named_controller() else os.getpid())
    with controller_for(options, "bench") as controller:
        for world_size in world_sizes:
            with bench_job(plan, world_size, controller, rows) as workers:
                run_job(workers)
    return rows


@contextlib.contextmanager
def _fabric_on(host: "Host", options: FabricOptions) -> Iterator[tuple[str, int]]:
    """The address and process of `netsum up` on a host. The faults stay with the links."""
    command = [sys.executable, "-m", "netsum_cli", "up", f"--listen={host.ip}:0", "--insecure"]
    for name in ("slots", "policy", "words", "pipeline", "switch_threads"):
        if (value := getattr(options, name)) is not None:
            command.append(f"--{name.replace('_', '-')}={value}")
    with (
        tempfile.TemporaryDirectory(prefix="netsum-bench-") as registry,
        tempfile.TemporaryFile("w+") as log,
        host.popen(
            command, {"NETSUM_RUNTIME_DIR": registry}, stdout=subprocess.PIPE, stderr=log, text=True
        ) as process,
    ):
        try:
            assert process.stdout
            if not (address := process.stdout.readline().strip().partition("=")[2]):
                log.seek(0)
                raise UsageError(f"the switch did not start on {host.name}: {log.read().strip()}")
            yield address, process.pid
        finally:
            process.terminate()


def _mtu(options: FabricOptions) -> int:
    """A build of jumbo packets gets jumbo links, and so do the peers beside it."""
    needed = wire.IP_UDP_BYTES + wire.packet_bytes(options.words or 0)
    return _USUAL_MTU if needed <= _USUAL_MTU else 9000


def on_links(
    plan: Plan, world_sizes: Sequence[int], options: FabricOptions, switch: Any
) -> list[Row]:
    """A benchmark's workers on links that have a rate.

    switch is a testbed's kind, or "host" for the embedded switch behind a link of its own. The
    peers use the testbed's bridge, and with "host" netsum does too.
    """
    from netsum_cli.launch.testbeds import running_testbed
    from netsum_testbed import SwitchKind, star

    rows: list[Row] = []
    on_host = switch == "host"
    topology = star(max(world_sizes) + on_host, rate=plan.link, mtu=_mtu(options))
    with contextlib.ExitStack() as stack:
        kind: SwitchKind = "embedded" if on_host else switch
        bypass = on_host or bool(plan.against)
        testbed = stack.enter_context(running_testbed(topology, kind, options, bypass=bypass))
        hosts = list((testbed.bypass if on_host else testbed.hosts).values())
        plan = replace(plan, interfaces=[host.interface for host in testbed.bypass.values()])
        if on_host:
            controller, pid = stack.enter_context(_fabric_on(hosts[-1], options))
            plan = replace(plan, controller=controller, switch_pid=pid)
        elif switch == "embedded":
            plan = replace(plan, switch_pid=testbed.pid)
        for world_size in world_sizes:
            with bench_job(
                plan, world_size, testbed.controller, rows, hosts[:world_size]
            ) as workers:
                (_run_unsummarised if on_host else run_job)(workers)
    return rows
