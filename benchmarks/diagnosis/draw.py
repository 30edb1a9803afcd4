"""The case that a seed draws. The ranges here were fixed before any verdict was read."""

import math
from dataclasses import replace
from random import Random

from benchmarks.diagnosis.cases import CAUSES, JOB, OTHER, Case, Fabric, Fault, Job

HEALTHY = ("plain", "jitter", "saturated", "shared_hosts", "old_pause")
_TURNS = (*CAUSES, "short_of_slots", "healthy", "healthy")
"""Seeds take these in turn. Most rivals do no harm, so there are more of them."""
_FORGOTTEN = 35.0
"""A pause that ended so long ago is no part of the last half minute."""


def _between(random: Random, low: float, high: float) -> float:
    """Each factor of two is as likely."""
    return math.exp(random.uniform(math.log(low), math.log(high)))


def _job(random: Random, name: str, hosts: range, rate: float, kind: str = "plain") -> Job:
    step, layers = _between(random, 0.2, 1.5), random.randint(1, 4)
    summing = 0.99 if kind == "saturated" else random.uniform(0.2, 0.8)
    compute = step * (1 - summing)
    return Job(
        name=name,
        hosts=tuple(hosts),
        layers=layers,
        chunks=math.ceil(step * summing * rate / layers),
        compute=compute / layers,
        jitter=compute * (random.uniform(0.5, 1.5) if kind == "jitter" else random.uniform(0, 0.2)),
        overlapped=random.random() < 0.5,
    )


def _fabric(random: Random, ranks: int, hosts: int, rate: float) -> Fabric:
    usual = Fabric(
        hosts=hosts,
        rate=rate,
        delay=_between(random, 50e-6, 5e-3),
        policy=random.choice(("preempt", "preempt", "fair", "static")),
        headroom=_between(random, 1.5, 10),
    )
    kind = random.choice(("star", "star", "pool", "pool", "racks"))
    if kind == "pool":
        return replace(usual, kind="pool", spares=random.randint(1, max(1, ranks // 2)))
    if kind == "racks":
        leaves = random.randint(2, max(2, min(4, ranks // 2)))
        return replace(usual, kind="racks", leaves=leaves, spines=random.randint(1, 2))
    return usual


def _fault(random: Random, cause: str, at: float, fabric: Fabric, job: Job) -> Fault:
    fault = Fault(cause=cause, at=at, host=random.choice(job.hosts))
    if cause == "slow_rank":
        step = job.compute + job.chunks / fabric.rate
        return replace(fault, size=1 + _between(random, 0.15, 3) * step / job.compute)
    if fabric.spares and random.random() < (0.5 if cause.startswith("switch") else 0.25):
        fault = replace(fault, host=fabric.hosts + random.randrange(fabric.spares))
    if cause == "slow_link":
        return replace(fault, size=_between(random, 0.1, 0.7))
    if cause == "lossy_link":
        directions = random.choice(((True, False), (False, True), (True, True)))
        return replace(fault, size=_between(random, 0.005, 0.2), directions=directions)
    if fabric.kind == "racks" and random.random() < 0.5:
        fault = replace(fault, spine=f"s{random.randint(1, fabric.spines)}")
    return replace(fault, size=_between(random, 0.1, 0.7))


def draw(seed: int, most_ranks: int) -> Case:
    random = Random(seed)
    cause = _TURNS[seed % len(_TURNS)]
    kind = random.choice(HEALTHY) if cause == "healthy" else cause
    ranks, rate = round(_between(random, 2, most_ranks)), _between(random, 300, 1200)
    jobs = [_job(random, JOB, range(ranks), rate, kind)]
    if kind in ("short_of_slots", "shared_hosts") or random.random() < 0.5:
        first = random.randrange(ranks) if kind == "shared_hosts" else ranks
        size = random.randint(2, max(2, most_ranks // 4))
        jobs.append(_job(random, OTHER, range(first, first + size), rate))
    fabric = _fabric(random, ranks, 1 + max(max(job.hosts) for job in jobs), rate)
    if kind == "short_of_slots":
        fabric = replace(fabric, slots=random.choice((4, 8, 16, 32)))
    elif len(jobs) == 1 and random.random() < 0.25:
        fabric = replace(fabric, slots=random.choice((16, 32, 64)))

    at, lasts = random.uniform(8, 20), random.uniform(10, 40)
    if kind not in ("short_of_slots", "switch_down") and random.random() < 0.3:
        at = 0.0
    fault = _fault(random, cause, at, fabric, jobs[0]) if cause in CAUSES else None
    faults = [fault] if fault else []
    if kind == "short_of_slots":
        jobs[1] = replace(jobs[1], arrival=at, weight=_between(random, 2, 1000))
    if kind == "old_pause":
        at = random.uniform(2, 6)
        until = at + random.uniform(3, 12)
        faults = [Fault(cause="pause", at=at, until=until, host=random.randrange(ranks))]
        lasts = until - at + _FORGOTTEN
    return Case(
        name=str(seed),
        seed=seed,
        kind=kind,
        fabric=fabric,
        jobs=tuple(jobs),
        faults=tuple(faults),
        read_at=at + lasts,
        truths={JOB: fault},
    )
