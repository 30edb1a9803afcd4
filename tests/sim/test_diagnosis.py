"""Faults that are injected in simulated time, the verdicts on them, and how those are scored."""

from dataclasses import replace

import pytest

from benchmarks.diagnosis import report, simulated
from benchmarks.diagnosis.cases import JOB, OTHER, Case, Fabric, Fault, Job, Reading
from benchmarks.diagnosis.draw import draw
from benchmarks.diagnosis.fixed import FIXED
from benchmarks.diagnosis.scoring import pace, score
from netsum.control.records import Verdict
from netsum_softswitch.native import Core

TRAIN = Job(name=JOB, hosts=(0, 1, 2), chunks=60, compute=0.1, jitter=0.01)
RIVAL = replace(TRAIN, name=OTHER, hosts=(3, 4), arrival=4, weight=100)
A, B, C = "10.0.0.1", "10.0.0.2", "10.0.0.3"
STAR = Fabric(hosts=3, rate=300)
POOL = replace(STAR, kind="pool", spares=1)


def case_of(cause, fabric=STAR, jobs=(TRAIN,), **details):
    fault = Fault(cause=cause, at=4, host=1, **details) if cause != "plain" else None
    faults = (fault,) if fault else ()
    return Case(
        name=f"{cause} on a {fabric.kind}",
        kind=cause,
        fabric=fabric,
        jobs=jobs,
        faults=faults,
        read_at=16,
        truths={JOB: fault},
    )


CASES = [
    case_of("plain"),
    case_of("slow_rank", size=3),
    case_of("slow_link", size=0.3),
    case_of("slow_link", POOL, size=0.3),
    case_of("lossy_link", size=0.1, directions=(False, True)),
    case_of(
        "short_of_slots",
        replace(STAR, hosts=5, slots=8, policy="static", delay=0.005),
        (TRAIN, RIVAL),
    ),
    case_of("switch_overloaded", size=0.4),
    case_of("switch_overloaded", POOL, size=0.1),
    case_of("switch_down"),
]


@pytest.mark.parametrize("case", [*CASES, *FIXED], ids=lambda case: case.name)
def test_the_verdict_names_what_slows_the_job(case):
    found = score(case, simulated.run(case), simulated.run, measure=case not in FIXED)
    assert (found.counts, found.right, found.blamed) == (True, True, False), report.describe(found)


@pytest.mark.parametrize("fabric", [STAR, POOL], ids=["star", "pool"])
def test_a_switch_that_waits_for_a_processor_is_overloaded_at_a_moderate_load(monkeypatch, fabric):
    load = Core.load
    monkeypatch.setattr(Core, "load", lambda core: 2 * load(core)[:1])
    case = case_of("plain", replace(fabric, headroom=1.5))
    verdict = simulated.run(case).verdicts[JOB]
    assert verdict.cause == "switch_overloaded"
    assert 0.12 < verdict.figures["starved"] < 0.6


def test_a_healthy_pool_blames_no_link_while_it_settles():
    case = case_of("plain", replace(POOL, headroom=1.5))
    causes = {verdict.cause for _, verdict in simulated.run(case, trace=True).trace}
    assert causes - {"unknown"} == {"healthy"}


@pytest.mark.parametrize(
    "seed",
    [202, 307, 331, 438],
    ids=["an overloaded switch", "a spare that falls silent", "overflows", "busy reducers"],
)
def test_a_busy_pool_blames_only_a_link_that_is_at_fault(seed):
    case = draw(seed, 16)
    found = score(case, simulated.run(case), simulated.run, measure=False)
    assert not found.blamed and (found.right or case.kind == "short_of_slots"), report.describe(
        found
    )


@pytest.mark.parametrize("seed", [497, 537, 553], ids=["loss", "a narrow window", "a busy switch"])
def test_a_fault_that_looks_like_another_or_like_none_is_named(seed):
    case = draw(seed, 16)
    found = score(case, simulated.run(case), simulated.run, measure=False)
    assert (found.right, found.blamed) == (True, False), report.describe(found)


def scored(case, verdict, step_after=2.0):
    steps = [*range(5), *(4 + step_after * n for n in range(1, int(12 / step_after) + 1))]
    reading = Reading({JOB: verdict}, steps, [A, B, C], dict.fromkeys(case.faults, "s1"))
    return score(case, reading, lambda _: Reading(steps=list(range(11))))


@pytest.mark.parametrize(
    ("truth", "verdict", "right", "blamed"),
    [
        ("slow_rank", Verdict("slow_rank", rank=1), True, False),
        ("slow_rank", Verdict("slow_rank", rank=0), False, True),
        ("slow_rank", Verdict("slow_link", host=B), False, True),
        ("slow_rank", Verdict("slow_rank", f"also, the link of {C} is slow", 1), True, True),
        ("slow_rank", Verdict("unknown"), False, False),
        ("slow_link", Verdict("slow_link", host=B, rank=1), True, False),
        ("slow_link", Verdict("lossy_link", host=B), False, False),
        ("slow_link", Verdict("slow_link", host=C), False, True),
        ("slow_link", Verdict("slow_rank", rank=1), False, True),
        ("switch_down", Verdict("switch_down", switch="s1"), True, False),
        ("switch_down", Verdict("switch_down", switch="s2"), False, False),
        ("plain", Verdict("healthy"), True, False),
        ("plain", Verdict("unknown"), False, False),
        ("plain", Verdict("slow_link", host=A, rival=OTHER), False, True),
    ],
)
def test_a_score_needs_the_cause_and_the_culprit(truth, verdict, right, blamed):
    found = scored(case_of(truth), verdict)
    assert (found.right, found.blamed) == (right, blamed)


def test_a_harmless_fault_counts_only_for_blame():
    case = case_of("slow_rank")
    harmful = scored(case, Verdict("slow_rank", rank=1))
    harmless = scored(case, Verdict("slow_rank", rank=2), step_after=1.05)
    assert (harmful.slowdown, harmless.slowdown) == pytest.approx((2, 1.05))
    assert report.rates([harmful, harmless]) == (1, 0.5)
    assert "| All | 1 of 1, 100.0% | 1 | 1 of 2, 50.0% (**missed**) |" in report.table(
        [harmful, harmless]
    )


def test_a_step_that_hangs_slows_the_pace():
    assert pace([0, 1, 2, 3, 4], 0, 4.9) == 1
    assert pace([0, 1, 2, 3, 4], 0, 9) == 0.5
    assert pace([0, 1, 2, 3, 4], 5, 9) == 0
