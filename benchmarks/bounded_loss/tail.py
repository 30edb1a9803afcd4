"""The time for a small front-layer tensor, over two racks whose uplinks another job keeps full."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.bounded_loss import ranks
from netsum_protocol.launches import rank_variables
from netsum_testbed import Plan, Testbed, TestbedError, Topology, leaf_spine

JOB, BACKGROUND = ("h1", "h2", "h4", "h5"), ("h3", "h6")
HOST_RATE, UPLINK_RATE = 200, 10
"""In Mbit/s."""
COMPLETE, TIMERS, BOUNDED = "0", "0.000001", "0.1"
"""Loss bounds. The second has a bounded run's timers, and is too small to leave anything out."""
_COLUMNS = "Calls | Median, ms | 99th percentile, ms | Ratio | Left out | Uplinks' load |"
_RESAMPLES = 1000
_WARM_UP_SECONDS = 2

Process = subprocess.Popen[str]
Samples = dict[str, list[tuple[float, float]]]
"""For each kind of call, its times and the shares that it left out."""


class Times(NamedTuple):
    """In milliseconds, from the last rank's start to the last rank's end."""

    samples: NDArray[np.float64]
    left_out: float
    uplinks: float
    """The share of the uplinks' rate that all traffic used meanwhile."""

    @property
    def tail(self) -> float:
        return float(np.percentile(self.samples, 99))

    def resampled_tails(self, rng: np.random.Generator) -> NDArray[np.float64]:
        draws = rng.choice(self.samples, (_RESAMPLES, self.samples.size))
        return np.asarray(np.percentile(draws, 99, axis=1))

    def over(self, other: "Times") -> str:
        """The ratio of the tails, and its 90% bootstrap interval: few calls decide a tail."""
        if other is self:
            return "1"
        rng = np.random.default_rng(0)
        low, high = np.percentile(self.resampled_tails(rng) / other.resampled_tails(rng), [5, 95])
        return f"{self.tail / other.tail:.2f} ({low:.2f} to {high:.2f})"

    def row(self, base: "Times") -> str:
        return (
            f"{self.samples.size} | {np.median(self.samples):.1f} | {self.tail:.1f} "
            f"| {self.over(base)} | {self.left_out:.1%} | {self.uplinks:.0%} |"
        )


def _topology(loss: float) -> Topology:
    shape = leaf_spine(2, 2, 3)
    # With loss of its own, the background job would leave the uplinks half empty.
    edges = {h: {"rate": f"{HOST_RATE}mbit", "loss": loss if h in JOB else 0} for h in shape.hosts}
    uplink = {"rate": f"{UPLINK_RATE}mbit", "burst": "16kB"}
    links = [
        {"between": link.between, **edges.get(link.between[0], uplink)}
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


def _uplink_bytes(testbed: Testbed) -> list[int]:
    links = testbed.traffic().items()
    return [sent.bytes for ends, sent in links if not testbed.hosts.keys() & set(ends)]


def _take_turns(job: Sequence[Process], calls: Sequence[str], until: float) -> Samples:
    """So the calls meet the same noise."""
    samples: Samples = {call: [] for call in calls}
    while time.monotonic() < until:
        for call in calls:
            samples[call].append(_call(job, call))
    return samples


def measure(loss: float, calls: Sequence[str], seconds: float, *off: str) -> dict[str, Times]:
    """off names mechanisms of the fabric."""
    plan = Plan.model_validate({"topology": _topology(loss)} | dict.fromkeys(off, False))
    # A call of Gloo's takes as long as many of the others, so it is a job beside theirs.
    turns = {"front": [call for call in calls if call != ranks.GLOO]}
    if ranks.GLOO in calls:
        turns["peer"] = [ranks.GLOO]
    with ThreadPoolExecutor() as pool, Testbed(plan) as testbed, contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(_job(testbed, name, JOB, *turns[name])) for name in turns]
        stack.enter_context(_job(testbed, "background", BACKGROUND))

        def run(duration: float) -> Samples:
            parts = pool.map(_take_turns, jobs, turns.values(), repeat(time.monotonic() + duration))
            return {call: rows for part in parts for call, rows in part.items()}

        run(_WARM_UP_SECONDS)
        before, began = _uplink_bytes(testbed), time.monotonic()
        samples = run(seconds)
        sent, elapsed = np.subtract(_uplink_bytes(testbed), before).mean(), time.monotonic() - began
    load = 8 * sent / elapsed / (UPLINK_RATE * 1e6)
    columns = {call: np.transpose(rows) for call, rows in samples.items()}
    return {call: Times(times, missing.mean(), load) for call, (times, missing) in columns.items()}


def by_loss(seconds: float, losses: Sequence[float]) -> Iterator[str]:
    names = {BOUNDED: "`loss_bound=0.1`", TIMERS: "timers alone", COMPLETE: "no bound"}
    if find_spec("torch"):
        names[ranks.GLOO] = "Gloo"
    yield f"| Loss | Call | {_COLUMNS}"
    yield "|---|---|" + "--:|" * _COLUMNS.count("|")
    for loss in losses:
        results = measure(loss, list(names), seconds)
        for call, times in results.items():
            yield f"| {loss:.0%} | {names[call]} | {times.row(results[BOUNDED])}"


def ablation(seconds: float, loss: float) -> Iterator[str]:
    """Each kind of call gets a third of the time, as in by_loss."""
    yield f"| Turned off | {_COLUMNS}"
    yield "|---|" + "--:|" * _COLUMNS.count("|")
    names = {BOUNDED: "nothing", TIMERS: "leaving out", COMPLETE: "the bound, with its timers"}
    results = measure(loss, list(names), seconds)
    for call, times in results.items():
        yield f"| {names[call]} | {times.row(results[BOUNDED])}"
    for name, off in {
        "spraying": ["spraying"],
        "selective dropping": ["selective_dropping"],
        "layer priority": ["layer_queues"],
        "layer priority, and selective dropping": ["layer_queues", "selective_dropping"],
    }.items():
        times = measure(loss, [BOUNDED], seconds / 3, *off)[BOUNDED]
        yield f"| {name} | {times.row(results[BOUNDED])}"
