"""One run: a testbed like the scenario's network, with its jobs under one contender."""

import json
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from netsum import Client, ControllerError
from netsum_cli.fabric.options import FabricOptions
from netsum_cli.launch.testbeds import running_testbed, workers_on
from netsum_cli.launch.workers import python_module
from netsum_cli.operator.connection import connect
from netsum_protocol import wire
from netsum_sim import timeline
from netsum_sim.contenders import Contender
from netsum_sim.outcome import JobOutcome, Outcome
from netsum_sim.scenario import Scenario
from netsum_testbed import SwitchKind, Topology, star
from netsum_testbed.topology import DEFAULT_MTU

_SAMPLE_SECONDS = 0.25
_LEAST_TIMEOUT = 60.0
_TIMEOUT_FACTOR = 10
"""A call fails after this many times the whole run's predicted length."""
_BURST_FRAMES = 2
"""A simulated link saves up no credit while idle. A token bucket needs some."""


def topology(scenario: Scenario) -> Topology:
    """The testbed that is like the scenario's network.

    A token bucket lets a frame through whole, so the time to send one is added to the delay.
    """
    return star(
        scenario.worker_hosts,
        rate=scenario.rate,
        queue=scenario.link.queue,
        delay=scenario.link.delay + scenario.frame_time,
        loss=scenario.link.loss,
        burst=_BURST_FRAMES * scenario.frame_bytes,
        mtu=max(DEFAULT_MTU, wire.IP_UDP_BYTES + wire.packet_bytes(scenario.words)),
    )


def _orders(
    scenario: Scenario, contender: Contender, jobs: list[timeline.JobPlan], timeout: float
) -> Iterator[dict[str, Any]]:
    """Each worker's, as worker.py reads them."""
    window = contender.window and max(1, round(contender.window * scenario.path_chunks))
    for number, job in enumerate(jobs):
        for rank, steps in enumerate(job.steps):
            who = {"job": job.name, "rank": rank, "world_size": len(job.hosts)}
            how = {"window": window, "timeout": timeout, **timeline.hints(scenario, job)}
            yield {
                "join": who | how,
                "arrival": job.arrival,
                "seed": number,
                "steps": [(type(step).__name__, *step) for step in steps],
            }


@contextmanager
def _slots_in_use(client: Client) -> Iterator[list[tuple[float, int]]]:
    """The samples so far, each with its time."""
    samples: list[tuple[float, int]] = []
    done = threading.Event()

    def sample() -> None:
        while not done.wait(_SAMPLE_SECONDS):
            with suppress(ControllerError):
                samples.append((time.monotonic(), client.status().slots.in_use))

    thread = threading.Thread(target=sample, name="netsum-occupancy")
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def _job_outcome(job: timeline.JobPlan, ranks: list[dict[str, Any]]) -> JobOutcome:
    """The simulator's jobs join in no time, so this one's time starts when all have joined."""
    return JobOutcome(
        name=job.name,
        workers=len(ranks),
        seconds=max(rank["ended"] for rank in ranks) - max(rank["began"] for rank in ranks),
        alone=job.alone,
        busy=fmean(rank["seconds"] for rank in ranks),
        chunks=ranks[0]["chunks"],
        reducer_chunks=ranks[0]["reducer_chunks"],
        partials=sum(rank["partials"] for rank in ranks),
        retransmits=sum(rank["retransmits"] for rank in ranks),
        verified=sum(rank["verified"] for rank in ranks),
    )


def run(
    scenario: Scenario,
    contender: Contender,
    seed: int,
    *,
    predicted: Outcome,
    switch: SwitchKind,
    environment: Mapping[str, str],
) -> Outcome:
    """Runs the scenario once, under one contender.

    Frames are not counted. Raises UsageError or CommandError.
    """
    jobs, policy = timeline.plan(scenario, seed), contender.create(scenario.round_trip)
    slots = scenario.slots if contender.slots else 0
    options = FabricOptions(slots=slots, policy=contender.policy, words=scenario.words, seed=seed)
    timeout = max(_LEAST_TIMEOUT, _TIMEOUT_FACTOR * predicted.end)
    with (
        tempfile.TemporaryDirectory(prefix="netsum-scenario-") as name,
        running_testbed(topology(scenario), switch, options) as testbed,
        connect(testbed.controller) as client,
    ):
        folder, names = Path(name), testbed.plan.topology.hosts
        client.set_policy(policy.name, policy.model_dump(mode="json", exclude_unset=True))
        for index, orders in enumerate(_orders(scenario, contender, jobs, timeout)):
            (folder / f"{index}.orders").write_text(json.dumps(orders))
        hosts = [names[host] for job in jobs for host in job.hosts]
        command = python_module("netsum_cli.scenario.worker", name)
        workers = workers_on(
            testbed, hosts, command, job="scenario", environment=environment, background=True
        )
        with _slots_in_use(client) as samples, workers:
            workers.wait()
        results = [json.loads((folder / f"{i}.result").read_text()) for i in range(len(hosts))]

    start, end, rest = results[0]["start"], max(rank["ended"] for rank in results), iter(results)
    in_use = [count for at, count in samples if start <= at <= end]
    return Outcome(
        jobs=tuple(_job_outcome(job, [*islice(rest, len(job.hosts))]) for job in jobs),
        end=end - start,
        occupancy=fmean(in_use or [0]) / max(1, slots),
        frame_time=scenario.frame_time,
        frames=0,
    )
