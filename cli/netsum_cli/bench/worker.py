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
from pathlib import Path
from typing import Any

import netsum
from netsum_cli.bench.plan import ELEMENT_BYTES, ROWS, Plan, Row
from netsum_cli.bench.turns import best_setting, interleave
from netsum_cli.bench.workload import Backend, Workload
from netsum_cli.errors import FAILED, CommandError, say

DEADLINE_SECONDS = 600.0
"""Long enough for the Scapy engine to finish a few megabytes."""
TRIAL_SECONDS = 0.04
"""A tensor that takes longer than this on a link is too slow to try every setting on."""


def _peers(plan: Plan, group: netsum.Group, stack: contextlib.ExitStack) -> list[list[Backend]]:
    """For each peer, its settings."""
    interface = plan.interfaces[group.rank] if plan.interfaces else "lo"
    peers = []
    for name in plan.against:
        if name == "mpi":
            from netsum_cli.bench.mpi import mpi_settings

            peers.append(stack.enter_context(mpi_settings(Path(plan.folder), group, interface)))
        else:
            from netsum_cli.bench.gloo import gloo_settings

            store = os.path.join(plan.folder, "gloo")
            settings = gloo_settings(store, group.rank, group.world_size, interface)
            if "half" in plan.precisions:
                peers.append([replace(setting, precision="float16") for setting in settings])
            peers.append(settings)
    return peers


def _join(plan: Plan, engine: Any, precision: Any) -> netsum.Group:
    return netsum.join(
        job=f"{os.environ['NETSUM_JOB']}-{engine}-{precision}",
        controller=plan.controller,
        engine=engine,
        precision=precision,
        hierarchy=False,
        timeout=DEADLINE_SECONDS,
    )


def _trial(plan: Plan, group: netsum.Group, workload: Workload) -> Workload:
    if plan.link is None or workload.size <= (most := int(plan.link / 8 * TRIAL_SECONDS)):
        return workload
    return Workload(group, most - most % ELEMENT_BYTES)


def _time(
    plan: Plan,
    group: netsum.Group,
    size: int,
    ours: dict[Backend, netsum.Group],
    peers: Sequence[Sequence[Backend]],
) -> list[Row]:
    workloads = [Workload(group, size, zeros) for zeros in plan.zeros]
    trial = _trial(plan, group, workloads[0])
    backends = [*ours, *(best_setting(workloads[0], trial, settings) for settings in peers)]
    interleave([(trial, backend) for backend in backends], 1)
    cases = list(itertools.product(workloads, backends))
    return [
        Row(
            backend=backend.name,
            setting=backend.setting,
            workers=group.world_size,
            bytes=size,
            seconds=statistics.median(times),
            runs=times,
            precision=backend.precision,
            zeros=workload.zeros,
            path=ours[backend].stats().path if backend in ours else "tcp",
            link=plan.link,
        )
        for (workload, backend), times in zip(cases, interleave(cases, plan.runs), strict=True)
    ]


def _measure(plan: Plan) -> list[Row]:
    with contextlib.ExitStack() as stack:
        timed = list(itertools.product(plan.engines, plan.precisions))
        # The native engine's barrier is the tightest, so it joins even when it is not timed.
        lining_up = "native", plan.precisions[0]
        groups = {
            kind: stack.enter_context(_join(plan, *kind))
            for kind in dict.fromkeys([lining_up, *timed])
        }
        ours = {
            Backend("netsum", f"engine={engine}", group.all_reduce, precision): group
            for engine, precision in timed
            for group in [groups[engine, precision]]
        }
        group = groups[lining_up]
        # Collecting among PyTorch's objects slows its import, and would land in timed runs.
        gc.disable()
        peers = _peers(plan, group, stack)
        gc.freeze()
        gc.enable()
        return [row for size in plan.sizes for row in _time(plan, group, size, ours, peers)]


def main() -> int:
    plan = Plan(**json.loads(sys.argv[1]))
    rank = int(os.environ["RANK"])
    try:
        rows = _measure(plan)
    # PyTorch and mpi4py report a lost peer as a RuntimeError.
    except (netsum.Error, CommandError, RuntimeError, MemoryError, ValueError) as error:
        say(f"rank {rank}: {error}")
        return FAILED
    except KeyboardInterrupt:
        return FAILED
    if rank == 0:
        Path(plan.folder, ROWS).write_text(json.dumps([asdict(row) for row in rows]))
    os._exit(0)  # Everything is closed, and unloading PyTorch takes half a second a rank.
