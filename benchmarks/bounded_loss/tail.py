"""The time for a small front-layer tensor, over two racks whose uplinks another job keeps full."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.bounded_loss import ranks
from netsum_protocol.launches import rank_variables
from netsum_testbed import Plan, Testbed, TestbedError, Topology, leaf_spine

JOB, BACKGROUND = ("h1", "h2", "h4", "h5"), ("h3", "h6")
HOST_RATE, UPLINK_RATE = "200mbit", "30mbit"
COMPLETE, TIMERS, BOUNDED = "0", "0.000001", "0.1"
"""Loss bounds. The second has a bounded run's timers, and is too small to leave anything out."""
TARGET = 1.6
_WARM_UP = 20
_GLOO_EVERY = 4
"""A call of Gloo's takes as long as many of the others."""

Process = subprocess.Popen[str]


class Times(NamedTuple):
    """In milliseconds, from the last rank's start to the last rank's end."""

    median: float
    tail: float
    left_out: float

    def __str__(self) -> str:
        return f"{self.median:.1f} | {self.tail:.1f}"


def _topology(loss: float) -> Topology:
    shape = leaf_spine(2, 2, 3)
    edge, uplink = {"rate": HOST_RATE, "loss": loss}, {"rate": UPLINK_RATE, "burst": "16kB"}
    links = [
        {"between": link.between, **(edge if link.between[0] in shape.hosts else uplink)}
        for link in shape.all_links()
    ]
    return Topology.model_validate(
        {"hosts": shape.hosts, "switches": shape.switches, "links": links}
    )


def _answers(processes: Sequence[Process]) -> list[list[float]]:
    lines = [process.stdout.readline() for process in processes if process.stdout]
    if not all(lines):
        raise TestbedError("a rank has failed")
    return [list(map(float, line.split())) for line in lines]


@contextlib.contextmanager
def _job(testbed: Testbed, name: str, names: Sequence[str], *calls: str) -> Iterator[list[Process]]:
    hosts = testbed.named(names)
    command = [sys.executable, "-m", ranks.__name__, *calls]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    variables = rank_variables(name, name, [host.ip for host in hosts])
    with contextlib.ExitStack() as stack:
        processes = []
        for host, env in zip(hosts, variables, strict=True):
            process = host.popen(command, env, cwd=Path(__file__).parents[2], **options)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        _answers(processes)
        yield processes
        if any(process.poll() is not None for process in processes):
            raise TestbedError(f"the {name} job ended early")


def _call(processes: Sequence[Process], call: str) -> tuple[float, float]:
    for process in processes:
        print(call, file=process.stdin, flush=True)
    began, ended, missing = np.max(_answers(processes), axis=0)
    return 1000 * (ended - began), missing


def measure(loss: float, calls: Sequence[str], rounds: int, *off: str) -> dict[str, Times]:
    """The calls take turns, and so meet the same noise. off names mechanisms of the fabric."""
    samples: dict[str, list[tuple[float, float]]] = {call: [] for call in calls}
    plan = Plan.model_validate({"topology": _topology(loss)} | dict.fromkeys(off, False))
    with (
        Testbed(plan) as testbed,
        _job(testbed, "front", JOB, *calls) as job,
        _job(testbed, "background", BACKGROUND),
    ):
        for number in range(-_WARM_UP, rounds):
            for call in calls:
                if call != ranks.GLOO or number % _GLOO_EVERY == 0:
                    sample = _call(job, call)
                    samples[call] += [sample] if number >= 0 else []
    columns = {call: np.transpose(rows) for call, rows in samples.items()}
    return {
        call: Times(float(np.median(times)), float(np.percentile(times, 99)), missing.mean())
        for call, (times, missing) in columns.items()
    }


def by_loss(rounds: int, losses: Sequence[float]) -> Iterator[str]:
    calls = [COMPLETE, TIMERS, BOUNDED, *([ranks.GLOO] if find_spec("torch") else [])]
    yield "| Loss | Call | Median, ms | 99th percentile, ms | Over `loss_bound=0.1` | Left out |"
    yield "|---|---|--:|--:|--:|--:|"
    names = {COMPLETE: "no bound", TIMERS: "timers alone", BOUNDED: "`loss_bound=0.1`"}
    for loss in losses:
        results = measure(loss, calls, rounds)
        for call, times in results.items():
            ratio = times.tail / results[BOUNDED].tail
            verdict = (
                f", below the target of {TARGET}" if call == COMPLETE and ratio < TARGET else ""
            )
            name = names.get(call, "Gloo")
            yield f"| {loss:.0%} | {name} | {times} | {ratio:.2f}{verdict} | {times.left_out:.1%} |"


def ablation(rounds: int, loss: float) -> Iterator[str]:
    yield "| Turned off | Median, ms | 99th percentile, ms | Left out |"
    yield "|---|--:|--:|--:|"
    everything = measure(loss, [BOUNDED, TIMERS, COMPLETE], rounds).values()
    names = ("nothing", "leaving out", "leaving out, and the shorter timers")
    for name, times in zip(names, everything, strict=True):
        yield f"| {name} | {times} | {times.left_out:.1%} |"
    for name, off in {
        "spraying": ["spraying"],
        "selective dropping": ["selective_dropping"],
        "layer priority": ["layer_queues"],
        "layer priority, and selective dropping": ["layer_queues", "selective_dropping"],
    }.items():
        times = measure(loss, [BOUNDED], rounds, *off)[BOUNDED]
        yield f"| {name} | {times} | {times.left_out:.1%} |"
