"""One rank of `netsum bench`. Its argument is the plan. Every rank runs every backend, in turns."""

import contextlib
import gc
import itertools
import json
import os
import statistics
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import netsum
from netsum_cli.bench.backend import Backend
from netsum_cli.bench.deepspeed import deepspeed_backend
from netsum_cli.bench.lineup import Lineup
from netsum_cli.bench.memory import memory_settings
from netsum_cli.bench.meters import link_bytes, process_seconds, processes_in
from netsum_cli.bench.ours import netsum_backends
from netsum_cli.bench.plan import ELEMENT_BYTES, ROWS, Plan, Row
from netsum_cli.bench.turns import Case, best_setting, interleave
from netsum_cli.bench.workload import Run, Workload
from netsum_cli.errors import FAILED, CommandError, say

TRIAL_SECONDS = 0.04
"""A tensor that takes longer than this on a link is too slow to try every setting on."""


def _peers(plan: Plan, lineup: Lineup, stack: contextlib.ExitStack) -> list[list[Backend]]:
    """For each peer, its settings."""
    interface = plan.interfaces[lineup.rank] if plan.interfaces else "lo"
    peers = []
    for name in plan.against:
        if name == "mpi":
            from netsum_cli.bench.mpi import mpi_settings

            peers.append(stack.enter_context(mpi_settings(plan, lineup, interface)))
        elif name == "deepspeed":
            peers.append([deepspeed_backend(plan, lineup)])
        elif name == "memory":
            peers.append(memory_settings())
        else:
            from netsum_cli.bench.gloo import gloo_settings

            store = os.path.join(plan.folder, "gloo")
            settings = gloo_settings(store, lineup.rank, lineup.world_size, interface)
            if {"half", "quarter"} & set(plan.precisions):
                peers.append([replace(setting, precision="float16") for setting in settings])
            peers.append(settings)
    if not plan.interfaces:  # Loopback's counters mix all the ranks.
        return peers
    return [[_with_link(setting, interface) for setting in settings] for settings in peers]


def _with_link(backend: Backend, interface: str) -> Backend:
    variants = [_with_link(variant, interface) for variant in backend.variants]
    return replace(backend, counts=partial(link_bytes, interface), variants=variants)


def _with_switch(backend: Backend, pid: int) -> Backend:
    counts = backend.counts
    return replace(backend, counts=lambda: counts() | {"switch_cpu_seconds": process_seconds(pid)})


def _with_hosts(backend: Backend, plan: Plan, lineup: Lineup, interface: str) -> Backend:
    """A host's link also carries its switch's packets, and all but the ranks serve the pool."""
    counts, ranks = backend.counts, set(lineup.gather(os.getpid()))

    def totals() -> dict[str, float]:
        servers = processes_in(plan.namespaces.values()) - ranks
        seconds = sum(map(process_seconds, servers))
        return counts() | link_bytes(interface) | {"switch_cpu_seconds": seconds}

    return replace(backend, counts=totals)


def _trial(plan: Plan, lineup: Lineup, workload: Workload) -> Workload:
    unit = ELEMENT_BYTES * lineup.world_size * workload.calls
    if plan.link is None or workload.size <= (most := int(plan.link / 8 * TRIAL_SECONDS)) + unit:
        return workload
    return Workload(lineup, most - most % unit + unit, 0.0, workload.collective, workload.calls)


def _row(plan: Plan, lineup: Lineup, case: Case, runs: Sequence[Run]) -> Row:
    workload, backend = case
    times = [run.seconds for run in runs]
    return Row(
        backend=backend.name,
        setting=backend.setting,
        workers=lineup.world_size,
        bytes=workload.size,
        seconds=statistics.median(times),
        runs=times,
        precision=backend.precision,
        zeros=workload.zeros,
        path=backend.path(),
        link=plan.link,
        collective=workload.collective,
        calls=workload.calls,
        api=backend.api,
        hosts=plan.hosts(lineup.world_size),
        spares=backend.pool.spares,
        slow_spare=backend.pool.slow_spare,
        **{name: statistics.fmean(run.costs[name] for run in runs) for name in runs[0].costs},
    )


def _time(
    plan: Plan,
    lineup: Lineup,
    size: int,
    ours: Sequence[Backend],
    peers: Sequence[Sequence[Backend]],
) -> list[Row]:
    cases: list[Case] = []
    for collective, calls in plan.collectives:
        workloads = [Workload(lineup, size, zeros, collective, calls) for zeros in plan.zeros]
        trial = _trial(plan, lineup, workloads[0])
        offered = [[each for each in peer if each.offers(collective, calls)] for peer in peers]
        backends = [*ours, *(best_setting(workloads[0], trial, each) for each in offered if each)]
        # The first run connects, and the second finds how many repeats fill a run.
        for backend in ours:
            for workload in [workloads[0]] * plan.warm_up or [trial] * 2:
                workload.run(backend)
        interleave([(trial, backend) for backend in backends[len(ours) :]], 1)
        cases += itertools.product(workloads, backends)
    done = interleave(cases, plan.runs)
    return [_row(plan, lineup, case, runs) for case, runs in zip(cases, done, strict=True)]


def _measure(plan: Plan, lineup: Lineup) -> list[Row]:
    with contextlib.ExitStack() as stack:
        # Collecting among PyTorch's objects slows its import, and would land in timed runs.
        gc.disable()
        ours = netsum_backends(plan, stack)
        if plan.switch_pid:
            ours = [_with_switch(backend, plan.switch_pid) for backend in ours]
        elif plan.namespaces and plan.interfaces:
            ours = [_with_hosts(each, plan, lineup, plan.interfaces[lineup.rank]) for each in ours]
        peers = _peers(plan, lineup, stack)
        gc.freeze()
        gc.enable()
        return [row for size in plan.sizes for row in _time(plan, lineup, size, ours, peers)]


def main() -> int:
    plan = Plan.from_json(sys.argv[1])
    rank = int(os.environ["RANK"])
    try:
        rows = _measure(plan, Lineup(Path(plan.folder), rank, int(os.environ["WORLD_SIZE"])))
    # PyTorch and mpi4py report a lost peer as a RuntimeError.
    except (netsum.Error, CommandError, RuntimeError, MemoryError, ValueError) as error:
        say(f"rank {rank}: {error}")
        return FAILED
    except KeyboardInterrupt:
        return FAILED
    if rank == 0:
        Path(plan.folder, ROWS).write_text(json.dumps([asdict(row) for row in rows]))
    os._exit(0)  # Everything is closed, and unloading PyTorch takes half a second a rank.
