"""Runs a case in the simulator."""

import math
from collections.abc import Iterator
from contextlib import closing
from random import Random

from benchmarks.diagnosis.cases import FRAME_BITS, JOB, WORDS, Case, Fabric, Fault, Job, Reading
from netsum.control.records import Status, Verdict, from_message
from netsum_protocol.wire import WORD_BYTES
from netsum_sim.contenders import Contender
from netsum_sim.network import SECOND
from netsum_sim.ranks import Process
from netsum_sim.scenario import Scenario
from netsum_sim.scripted import Scripted, ScriptedPool
from netsum_sim.timeline import Compute, JobPlan, Send, Step, Wait

_HOST_LAG = 5e-4


def _scenario(case: Case) -> Scenario:
    """Its jobs only make room for the case's."""
    fabric = case.fabric
    racks = {"leaves": fabric.leaves, "spines": fabric.spines, "interleave": True}
    return Scenario.model_validate(
        {
            "kinds": {"any": {"layers": [{"size": WORD_BYTES}]}},
            "workers": fabric.hosts,
            "link": {"rate": fabric.rate * FRAME_BITS, "delay": fabric.delay, "queue": "256kB"},
            "racks": racks,
            "pool": {"spares": fabric.spares} if fabric.kind == "pool" else None,
            "words": WORDS,
            "memory": fabric.slots * WORDS * WORD_BYTES,
            "lag": _HOST_LAG,
            "hints": False,
            "tick": "500ms",
            "interval": "3600s",
        }
    )


def _step(job: Job, number: int, late: float) -> Iterator[Step]:
    yield Compute(late)
    for layer in range(job.layers):
        yield Compute(job.compute)
        yield Send(job.chunks * WORDS, job.layers - layer)
        if not job.overlapped or layer == job.layers - 1:
            yield Wait(number * job.layers + layer)


def _plan(case: Case, job: Job) -> JobPlan:
    """It has more steps than it can take before the verdict is read."""
    random = Random(f"{case.seed} {job.name}")
    shortest = job.layers * max(job.compute, job.chunks / case.fabric.rate)
    count = math.ceil(case.read_at / shortest) + 1
    steps = tuple(
        tuple(part for n in range(count) for part in _step(job, n, random.uniform(0, job.jitter)))
        for _ in job.hosts
    )
    return JobPlan(
        name=job.name,
        arrival=job.arrival,
        hosts=job.hosts,
        steps=steps,
        iterations=count,
        layers=job.layers,
        alone=count * shortest,
        comm_ratio=0,
    )


def _demand(fabric: Fabric, job: Job, fault: Fault) -> float:
    """About the frames a second that the job brings to the fault's switch during a call."""
    if fabric.kind == "pool":
        return fabric.rate * (1 if fault.host >= fabric.hosts else 0.5)
    if fault.spine:
        return fabric.rate * fabric.leaves / fabric.spines
    beside = sum(host % fabric.leaves == fault.host % fabric.leaves for host in job.hosts)
    return fabric.rate * (beside + (fabric.leaves > 1))


class _Run:
    def __init__(self, case: Case, trace: bool) -> None:
        self._case, self._trace = case, trace
        scenario, plans = _scenario(case), [_plan(case, job) for job in case.jobs]
        contender = Contender(policy=case.fabric.policy)
        self.world = (
            ScriptedPool(scenario, scenario.pool, contender, case.seed, plans)
            if scenario.pool
            else Scripted(scenario, contender, case.seed, plans)
        )
        self.reading = Reading(addresses=[host.ip for host in self.world.network.hosts])
        for job in case.jobs:
            if job.weight != 1:
                self.world.core.update_job(job.name, {"weight": str(job.weight)}, 0)

    def script(self) -> Process:
        world, case, fabric = self.world, self._case, self._case.fabric
        yield from world.until(0)
        ports = 2 if fabric.kind == "pool" else fabric.hosts / fabric.leaves + fabric.leaves
        for switch in world.network.all_switches():
            switch.set_capacity(fabric.headroom * ports * fabric.rate)
        for fault in case.faults:
            world.network.clock.process(self._inflict(fault))
        for second in range(1, math.ceil(case.read_at)) if self._trace else ():
            yield from world.until(second)
            self.reading.trace.append((second, self._verdicts()[JOB]))
        yield from world.until(case.read_at)
        self.reading.verdicts = self._verdicts()
        parts = len(list(_step(case.jobs[0], 0, 0)))
        self.reading.steps = list(world.ranks(JOB)[0].step_times[::parts])

    def _verdicts(self) -> dict[str, Verdict]:
        status = from_message(Status, self.world.core.status(self.world.network.clock.now / SECOND))
        return {job.name: job.verdict for job in status.jobs}

    def _inflict(self, fault: Fault) -> Process:
        world, fabric, job = self.world, self._case.fabric, self._case.jobs[0]
        yield from world.until(fault.at)
        link, switch = world.link(fault.host), fault.spine or world.switch_of(fault.host, JOB)
        self.reading.switches[fault] = switch
        match fault.cause:
            case "slow_rank":
                world.ranks(JOB)[fault.host].slowdown = fault.size
            case "pause" if fault.until:
                world.ranks(JOB)[fault.host].pause = fault.until - fault.at
            case "slow_link":
                world.network.set_link_rate(*link, fault.size * fabric.rate * FRAME_BITS)
            case "lossy_link":
                for ends, lossy in zip((link, link[::-1]), fault.directions, strict=True):
                    world.network.set_loss(*ends, fault.size * lossy)
            case "switch_overloaded":
                world.switch(switch).set_capacity(fault.size * _demand(fabric, job, fault))
            case "switch_down":
                world.stop(switch)
                if fault.until:
                    yield from world.until(fault.until)
                    world.restart(switch)


def run(case: Case, trace: bool = False) -> Reading:
    running = _Run(case, trace)
    with closing(running.world):
        running.world.play(running.script(), case.read_at + 1)
    return running.reading
