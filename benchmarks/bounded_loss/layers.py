"""Whole steps of two jobs that share a trunk, with a queue for each layer and with one for all."""

import contextlib
from collections.abc import Iterator

import numpy as np

from benchmarks.bounded_loss.hosts import RATE, ask, job
from netsum_testbed import Plan, Testbed, Topology, leaf_spine

JOBS = {"first": ("h1", "h3"), "second": ("h2", "h4")}
TRUNK_RATE = 100
"""In Mbit/s."""


def _steps(layer_queues: bool, seconds: float) -> list[float]:
    shape = leaf_spine(1, 2, 2)
    links = [
        {"between": ends, "rate": f"{RATE if ends[0] in shape.hosts else TRUNK_RATE}mbit"}
        for ends in (link.between for link in shape.all_links())
    ]
    topology = {"hosts": shape.hosts, "switches": shape.switches, "links": links}
    plan = Plan(topology=Topology.model_validate(topology), layer_queues=layer_queues)
    with Testbed(plan) as testbed, contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(job(n, testbed.named(h), "steps")) for n, h in JOBS.items()]
        answers = ask([process for ranks in jobs for process in ranks], seconds)
    return [1000 * step for times in answers[::2] for step in times[1:]]


def table(seconds: float) -> Iterator[str]:
    yield "| Queues | Steps | Mean step, ms | 99th percentile, ms |"
    yield "|---|--:|--:|--:|"
    for name, layer_queues in (("By layer", True), ("One", False)):
        steps = _steps(layer_queues, seconds / 2)
        yield f"| {name} | {len(steps)} | {np.mean(steps):.1f} | {np.percentile(steps, 99):.1f} |"
