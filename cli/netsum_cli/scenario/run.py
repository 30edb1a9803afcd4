"""One run: a testbed like the scenario's network, with its jobs under one contender."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

from netsum_cli.fabric.options import FabricOptions
from netsum_cli.launch.testbeds import running_testbed
from netsum_cli.launch.workers import Workers, python_module
from netsum_cli.operator.connection import connect
from netsum_cli.scenario import processes
from netsum_cli.scenario.recorder import SAMPLE_SECONDS, Recorder
from netsum_cli.scenario.worker import Orders
from netsum_protocol import wire
from netsum_sim import series, timeline
from netsum_sim.contenders import Contender
from netsum_sim.links import Cable
from netsum_sim.network import pipeline
from netsum_sim.outcome import JobOutcome, Outcome
from netsum_sim.scenario import Scenario
from netsum_testbed import Host, SwitchKind, Topology
from netsum_testbed.topology import DEFAULT_MTU

_LEAST_TIMEOUT = 60.0
_TIMEOUT_FACTOR = 10
"""A call fails after this many times the whole run's predicted length."""
_BURST_FRAMES = 2
"""A simulated link saves up no credit while idle. A token bucket needs some."""


def _settings(cable: Cable) -> dict[str, Any]:
    """A token bucket lets a frame through whole, so the time to send one is added to the delay."""
    return {"rate": cable.rate, "queue": cable.queue, "delay": cable.latency, "loss": cable.loss}


def topology(scenario: Scenario, hosts: int) -> Topology:
    """The testbed that is like the scenario's network."""
    usual = _settings(scenario.cable()) | {
        "lag": scenario.lag,
        "burst": _BURST_FRAMES * scenario.frame_bytes,
        "mtu": max(DEFAULT_MTU, wire.IP_UDP_BYTES + wire.packet_bytes(scenario.words)),
    }
    links = [
        {"between": link.between, **_settings(scenario.cable(*link.between))}
        for link in scenario.links
    ]
    return Topology.model_validate({"hosts": hosts, "link": usual, "links": links})


def _orders(
    scenario: Scenario,
    contender: Contender,
    jobs: list[timeline.JobPlan],
    timeout: float,
    hosts: list[Host],
) -> Iterator[Orders]:
    """Each process's: all the workers', and then the dedicated reducers'."""
    window = contender.window and max(1, round(contender.window * scenario.path_chunks))
    firsts = [0, *accumulate(len(job.hosts) for job in jobs)]
    processes = [[*range(*span)] for span in pairwise(firsts)]
    servers = []
    for number, job in enumerate(jobs):
        size = len(job.hosts)
        orders = partial(
            Orders,
            job=job.name,
            team=job.team,
            seed=number,
            peers=processes[number],
            due=job.arrival + job.queued,
            after=[index for earlier in job.after for index in processes[earlier]],
            hints=timeline.hints(scenario, job),
            timeout=timeout,
            window=int(window) if window else None,
            servers=contender.servers,
        )
        for rank, (host, steps) in enumerate(zip(job.hosts, job.steps, strict=True)):
            listed = [[type(step).__name__, *step] for step in steps]
            yield orders(hosts[host].namespaces, hosts[host].environment, rank=rank, steps=listed)
        servers += [partial(orders, rank=size + server) for server in range(contender.servers)]
    for own, orders in zip(hosts[scenario.worker_hosts :], servers, strict=True):
        yield orders(own.namespaces, own.environment, steps=[])


def _job_outcome(job: timeline.JobPlan, members: list[dict[str, Any]]) -> JobOutcome:
    """The simulator's jobs join in no time, so the time that this one took to join is left out."""
    ranks = members[: len(job.hosts)]
    waited = job.queued + max(rank["waited"] for rank in ranks)
    running = max(rank["times"][-1] for rank in ranks) - max(rank["times"][0] for rank in ranks)
    return JobOutcome(
        name=job.name,
        workers=len(ranks),
        seconds=waited + running,
        waited=waited,
        alone=job.alone,
        busy=fmean(rank["seconds"] for rank in ranks),
        chunks=ranks[0]["chunks"],
        reducer_chunks=ranks[0]["reducer_chunks"],
        partials=sum(member["partials"] for member in members),
        retransmits=sum(member["retransmits"] for member in members),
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
    record: bool = False,
) -> Outcome:
    """Runs the scenario once, under one contender.

    Frames are not counted. Raises UsageError or CommandError.
    """
    jobs, policy = timeline.plan(scenario, seed), contender.create(scenario.round_trip)
    room = pipeline(scenario.words).slots if contender.unlimited else scenario.slots
    slots = room if contender.slots else 0
    options = FabricOptions(slots=slots, policy=contender.policy, words=scenario.words, seed=seed)
    timeout = max(_LEAST_TIMEOUT, _TIMEOUT_FACTOR * predicted.end)
    without = () if scenario.known_path else ("known_path",)
    network = topology(scenario, scenario.worker_hosts + len(jobs) * contender.servers)
    with (
        tempfile.TemporaryDirectory(prefix="netsum-scenario-") as name,
        running_testbed(network, switch, options, without=without, ring=scenario.ring) as testbed,
        connect(testbed.controller) as client,
    ):
        client.set_policy(policy.name, policy.model_dump(mode="json", exclude_unset=True))
        for team, spec in scenario.teams.items():
            client.update_team(team, spec.texts())
        folder, recorder = Path(name), Recorder(testbed, client, links=record)
        orders = [*_orders(scenario, contender, jobs, timeout, [*testbed.hosts.values()])]
        (folder / processes.ORDERS).write_text(json.dumps([vars(own) for own in orders]))
        command = python_module(processes.__name__, name)
        workers = Workers(
            command,
            1,
            job="scenario",
            controller=testbed.controller,
            environment=environment,
            background=True,
        )
        with recorder.sampling(scenario.interval or SAMPLE_SECONDS), workers:
            workers.wait()
        members: dict[str, list[dict[str, Any]]] = {}
        for index, own in enumerate(orders):
            result = json.loads(processes.result_file(folder, index).read_text())
            members.setdefault(own.job, []).append(result)

    start = result["start"]
    taken = recorder.series(start)
    for job in jobs:
        for rank, member in enumerate(members[job.name][: len(job.hosts)]):
            times = [at - start for at in member["times"]]
            taken.iterations.extend(series.iterations(job.name, rank, job.iterations, times))
    end = max(iteration.end for iteration in taken.iterations)
    return Outcome(
        jobs=tuple(_job_outcome(job, members[job.name]) for job in jobs),
        end=end,
        occupancy=fmean(row.in_use for row in taken.slots if row.time <= end) / max(1, slots),
        frame_time=scenario.frame_time,
        frames=0,
        series=taken if record else None,
    )
