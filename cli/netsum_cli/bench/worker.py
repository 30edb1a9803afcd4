"""One rank of `netsum bench`. Its argument is the plan. Every rank runs every backend, in turns."""

import contextlib
import json
import os
import statistics
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import netsum
from netsum_cli.bench.plan import ROWS, Plan, Row
from netsum_cli.bench.workload import Backend, Workload
from netsum_cli.errors import FAILED, CommandError, say

TUNING_RUNS = 5
DEADLINE_SECONDS = 600.0
"""Long enough for the Scapy engine to finish a few megabytes."""


def _interleave(workload: Workload, backends: Sequence[Backend], runs: int) -> list[list[float]]:
    """Each backend's times after a warm-up. Turns rotate, so a drift in load hits all alike."""
    times: list[list[float]] = [[] for _ in backends]
    for run in range(runs + 1):
        for turn in range(len(backends)):
            index = (run + turn) % len(backends)
            times[index].append(workload.run(backends[index]))
    return [seconds[1:] for seconds in times]


def _fastest(workload: Workload, settings: Sequence[Backend]) -> Backend:
    """Every rank sees the same times, and so picks the same setting."""
    medians = [statistics.median(times) for times in _interleave(workload, settings, TUNING_RUNS)]
    return settings[medians.index(min(medians))]


def _peers(plan: Plan, rank: int, world_size: int) -> list[list[Backend]]:
    """For each peer, its settings."""
    if "gloo" not in plan.against:
        return []
    from netsum_cli.bench.gloo import gloo_settings

    settings = gloo_settings(os.path.join(plan.folder, "gloo"), rank, world_size)
    return [[Backend("gloo", setting, call) for setting, call in settings.items()]]


def _join(engine: Any) -> netsum.Group:
    job = f"{os.environ['NETSUM_JOB']}-{engine}"
    return netsum.join(job=job, engine=engine, timeout=DEADLINE_SECONDS)


def _measure(plan: Plan, rank: int, world_size: int) -> list[Row]:
    rows = []
    peers = _peers(plan, rank, world_size)
    with contextlib.ExitStack() as stack:
        # The native engine's barrier is the tightest, so it joins even when it is not timed.
        groups = {
            engine: stack.enter_context(_join(engine))
            for engine in dict.fromkeys(["native", *plan.engines])
        }
        ours = [
            Backend("netsum", f"engine={name}", groups[name].all_reduce) for name in plan.engines
        ]
        for size in plan.sizes:
            workload = Workload(groups["native"], size)
            backends = ours + [_fastest(workload, settings) for settings in peers]
            for backend, times in zip(
                backends, _interleave(workload, backends, plan.runs), strict=True
            ):
                median = statistics.median(times)
                rows.append(Row(backend.name, backend.setting, world_size, size, median, times))
    return rows


def main() -> int:
    plan = Plan(**json.loads(sys.argv[1]))
    rank = int(os.environ["RANK"])
    try:
        rows = _measure(plan, rank, int(os.environ["WORLD_SIZE"]))
    # PyTorch reports a lost peer as a RuntimeError.
    except (netsum.Error, CommandError, RuntimeError, MemoryError, ValueError) as error:
        say(f"rank {rank}: {error}")
        return FAILED
    except KeyboardInterrupt:
        return FAILED
    if rank == 0:
        Path(plan.folder, ROWS).write_text(json.dumps([asdict(row) for row in rows]))
    return 0
