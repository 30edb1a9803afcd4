"""Each worker's timeline, as steps that a simulated worker and a real one can both follow."""

import math
from dataclasses import dataclass
from functools import lru_cache
from operator import mul
from random import Random
from typing import Any, NamedTuple

from netsum_sim import models
from netsum_sim.errors import ScenarioError
from netsum_sim.links import Cable
from netsum_sim.scenario import MAX_SENDS, Kind, Layer, Scenario
from netsum_sim.teams import FalseHints


class Compute(NamedTuple):
    """A step that only takes time."""

    seconds: float


class Send(NamedTuple):
    """A step that starts an all-reduce of 32-bit words, and does not wait. Layers count from 1."""

    words: int
    layer: int


class Wait(NamedTuple):
    """A step that waits for the Send with this number, and so each before it. They count from 0."""

    number: int


Step = Compute | Send | Wait


@dataclass(frozen=True, kw_only=True)
class JobPlan:
    """One job as a seed has drawn it: when it comes, where it runs, and what its ranks do."""

    name: str
    arrival: float
    hosts: tuple[int, ...]
    """Each rank's, counting from 0."""
    steps: tuple[tuple[Step, ...], ...]
    """Each rank's. They differ only in how long they compute."""
    iterations: int
    """Each has as many steps."""
    layers: int
    alone: float
    """Its seconds with the links to itself, and every sum in the switch: a lower bound."""
    comm_ratio: float
    queued: float = 0.0
    """The least time from its arrival until it has its hosts."""
    after: tuple[int, ...] = ()
    """The jobs, by number, that must leave its hosts before it starts."""
    team: str = ""
    false_hints: FalseHints | None = None

    @property
    def tensors(self) -> list[int]:
        """The words of each, in order."""
        return [step.words for step in self.steps[0] if isinstance(step, Send)]


@lru_cache(maxsize=256)
def _layers(kind: Kind) -> tuple[Layer, ...]:
    if kind.model is None or kind.compute is None:
        return kind.layers
    buckets = models.buckets(kind.model, kind.bucket)
    each = kind.compute / 3 / sum(bucket.operations for bucket in buckets)
    return tuple(
        Layer(
            size=math.ceil(size / kind.shrink) * models.PARAMETER_BYTES,
            forward=work * each,
            backward=2 * work * each,
        )
        for size, work in buckets
    )


def _iteration(kind: Kind, scale: float, sent: int) -> list[Step]:
    """The backward pass sends gradients, and each layer of the forward pass waits for its own."""
    layers = dict(enumerate(_layers(kind), 1))
    steps: list[Step] = []
    last: dict[int, int] = {}

    def send(number: int) -> None:
        layer = layers[number]
        steps.append(Send(max(1, round(layer.size * scale / 4 / layer.partitions)), number))
        last[number] = max(last.values(), default=sent - 1) + 1

    for number, layer in reversed(layers.items()):
        steps.append(Compute(layer.backward))
        for _ in range(0 if kind.order else layer.partitions):
            send(number)
    for number in kind.order:
        send(number)
    for number, layer in layers.items():
        steps += [Wait(last[number]), Compute(layer.forward)]
    return steps


def _alone(scenario: Scenario, steps: list[list[Step]], cables: list[Cable]) -> float:
    """The slowest link paces the chunks, and the last sum then crosses the longest."""
    slowest = min(cables, key=lambda cable: (cable.rate, -cable.delay))
    tail = slowest.delay + max(cable.latency for cable in cables)
    clocks, done = [0.0] * len(steps), list[float]()
    link_free = 0.0
    for together in zip(*steps, strict=True):
        step = together[0]
        if isinstance(step, Send):
            chunks = math.ceil(step.words / scenario.words)
            link_free = max(link_free, *clocks) + chunks * slowest.frame_time
            done.append(link_free + tail)
        elif isinstance(step, Wait):
            clocks = [max(clock, done[step.number]) for clock in clocks]
        else:
            clocks = [clock + own[0] for clock, own in zip(clocks, together, strict=True)]
    return max(clocks)


def period(scenario: Scenario, kind: Kind) -> float:
    """The least seconds that an iteration takes."""
    return _alone(scenario, [_iteration(kind, scenario.scale, 0)], [scenario.cable()])


def iterations(scenario: Scenario, number: int) -> int:
    """A job of a trace has as many as would fill its time there, if nothing held it up."""
    kind = scenario.kinds[scenario.job_kinds[number]]
    if scenario.trace:
        return max(1, round(scenario.placed[number].seconds / period(scenario, kind)))
    return kind.iterations or scenario.iterations


def job_plan(scenario: Scenario, number: int, seed: int, count: int) -> JobPlan:
    """Of count iterations. Each job draws on its own, so a sweep changes only what it sweeps."""
    name, sizes, random = (
        scenario.job_kinds[number],
        scenario.world_sizes,
        Random(f"{seed} {number}"),
    )
    kind, workers = scenario.kinds[name], sizes[number]
    if scenario.trace:
        arrival, start, _, hosts, after = scenario.placed[number]
    else:
        first, all_hosts = sum(sizes[:number]), scenario.worker_hosts
        first = kind.first_host - 1 if kind.first_host else first
        hosts = tuple((first + rank) % all_hosts for rank in range(workers))
        arrival, start, after = kind.arrival, kind.arrival, ()
    delay = random.uniform(0, scenario.spread)
    steps: list[list[Step]] = [[] for _ in range(workers)]
    sent = 0
    for _ in range(count):
        iteration = _iteration(kind, scenario.scale, sent)
        sent += sum(isinstance(step, Send) for step in iteration)
        for rank, own in enumerate(steps, 1):
            late = random.uniform(0, scenario.jitter) + (kind.straggler if rank == workers else 0)
            own += [Compute(late), *iteration]
    layers = _layers(kind)
    cables = [scenario.cable_of(host) for host in hosts]
    rate = min(cable.rate for cable in cables) / scenario.scale
    sending = sum(8 * layer.size for layer in layers) / rate
    computing = sum(layer.forward + layer.backward for layer in layers)
    return JobPlan(
        name=f"{name}-{number + 1}",
        arrival=arrival + delay,
        queued=start - arrival,
        after=after,
        hosts=hosts,
        steps=tuple(map(tuple, steps)),
        iterations=count,
        layers=max(len(layers), kind.false_hints.layers if kind.false_hints else 0),
        alone=_alone(scenario, steps, cables),
        comm_ratio=sending / max(computing, sending / 64),
        team=kind.team or "",
        false_hints=kind.false_hints,
    )


def plan(scenario: Scenario, seed: int) -> list[JobPlan]:
    """The jobs. Raises ScenarioError."""
    kinds = [scenario.kinds[name] for name in scenario.job_kinds]
    counts = [iterations(scenario, number) for number in range(len(kinds))]
    each = zip(kinds, scenario.world_sizes, counts, strict=True)
    if (sends := sum(kind.sends * workers * count for kind, workers, count in each)) > MAX_SENDS:
        raise ScenarioError(
            f"trace: its jobs send {sends:,} tensors, over {MAX_SENDS:,}; raise `compression`, "
            "or ask for a sampled run with `resample`"
        )
    return [job_plan(scenario, number, seed, count) for number, count in enumerate(counts)]


def gradient_bytes(scenario: Scenario) -> int:
    """Of all workers together, in one iteration."""
    sizes = [sum(layer.size for layer in _layers(scenario.kinds[k])) for k in scenario.job_kinds]
    pairs = zip(sizes, scenario.world_sizes, strict=True)
    return round(scenario.scale * sum(size * workers for size, workers in pairs))


def result_bytes(scenario: Scenario) -> int:
    """Of every worker's largest tensor, together."""
    kinds = (scenario.kinds[name] for name in scenario.job_kinds)
    sizes = [max(layer.size / layer.partitions for layer in _layers(kind)) for kind in kinds]
    return round(scenario.scale * sum(map(mul, sizes, scenario.world_sizes)))


def hints(scenario: Scenario, job: JobPlan) -> dict[str, Any]:
    """What the job tells netsum.join."""
    if job.false_hints:
        return job.false_hints.model_dump() | {"layers": job.layers}
    told = {"remaining_time": job.alone, "layers": job.layers, "comm_ratio": job.comm_ratio}
    return told if scenario.hints else {}
