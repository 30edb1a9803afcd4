"""Verdicts from reports that are written here. tests/sim/test_diagnosis.py has real traffic."""

import math
from random import Random

import pytest
from controller.core.lending import PoolRig, host_of
from controller.core.rig import WORDS

from netsum_protocol.v1 import controller_pb2 as pb

RATE = 1000 * 4 * WORDS
"""An ordinary link's, in bytes a second."""


class Group:
    """Ranks that make ten calls of 50 chunks a second. Each figure can be given by rank."""

    def __init__(self, rig, job="a", size=3, job_ranks=None, **fields):
        self.rig, self.ranks = rig, rig.start(job, size, **fields)
        self.reports = [pb.Report(job_ranks=job_ranks and job_ranks[r]) for r in range(size)]

    def second(
        self,
        *,
        waiting=None,
        summing=0.5,
        rate=None,
        lost=None,
        in_runs=0,
        mute=(),
        bursts=10,
        chunks=500,
    ):
        for rank, report in enumerate(self.reports):
            waited = (waiting or {}).get(rank, 0)
            report.ClearField("stall")
            report.busy_seconds += summing + waited
            pace = report.pace
            pace.openings += 10
            pace.came_last += 10 * bool(waiting and not waited)
            pace.seconds += 1
            pace.busy_seconds += summing + waited
            pace.opening_seconds += waited
            way = report.switches[0] if report.switches else report.switches.add(id=1)
            speed = (rate or {}).get(rank, 1)
            way.chunks += chunks
            way.lost += (lost or {}).get(rank, 0)
            way.lost_in_runs += in_runs
            way.pings += 5
            way.ping_seconds += 5 * 0.01 / speed
            way.bursts += bursts
            way.burst_rates += bursts * RATE * speed
            way.burst_bytes += bursts * 50 * 4 * WORDS
        self.send(mute)

    def stand(self, ranks, awaited=None, deaf=()):
        for rank in ranks:
            report = self.reports[rank]
            report.busy_seconds += 1
            report.stall.seconds += 1
            report.stall.switch_silence = report.stall.seconds * (rank in deaf)
            if awaited is not None:
                report.stall.awaited = awaited
        self.send()

    def send(self, mute=()):
        for number, (rank, report) in enumerate(zip(self.ranks, self.reports, strict=True)):
            self.rig.renew(rank, report=None if number in mute else report)


def run(rig, seconds, *steps, job="a"):
    for _ in range(seconds):
        for step in steps:
            step()
        rig.tick(1)
    return rig.core.job_detail(job, rig.now).job.verdict


def culprit(verdict):
    return verdict.cause, verdict.rank if verdict.HasField("rank") else None, verdict.host


@pytest.fixture
def rig():
    return PoolRig()


def test_a_verdict_follows_what_changes_and_outlives_an_idle_end(rig):
    group = Group(rig)
    assert rig.job("a").verdict.cause == "unknown"
    assert run(rig, 5, group.second).cause == "healthy"
    verdict = run(rig, 4, lambda: group.second(waiting={0: 0.3, 2: 0.3}))
    assert culprit(verdict) == ("slow_rank", 1, host_of(1)) and rig.job("a").straggler == 1
    assert 0.1 < verdict.figures["waiting"] < 0.3
    verdict = run(rig, 8, lambda: group.second(waiting={0: 0.3, 1: 0.3}))
    assert culprit(verdict) == ("slow_rank", 2, host_of(2))
    assert run(rig, 32, lambda: group.send(mute=range(3))).cause == "unknown"
    assert not rig.job("a").HasField("straggler")
    rig.leave(group.ranks)
    assert rig.status().recent[0].straggler == 2


def test_a_rank_is_named_while_it_is_away_and_not_after_one_pause(rig):
    group = Group(rig, size=2)
    run(rig, 5, group.second)
    verdict = run(rig, 12, lambda: group.stand([1], awaited=0))
    assert culprit(verdict) == ("slow_rank", 0, host_of(0)) and "12.0 s" in verdict.text
    for report, waited in zip(group.reports, (0, 12), strict=True):
        report.pace.seconds += 12
        report.pace.busy_seconds += waited
        report.pace.opening_seconds += waited
    assert [run(rig, 1, group.second).cause for _ in range(3)] == ["healthy"] * 3


def test_a_rank_that_waits_in_another_group_is_not_blamed_for_coming_late(rig):
    whole = Group(rig, size=4)
    first = Group(rig, size=2, group="x", job_ranks=[[2], [3]])
    second = Group(rig, size=2, group="y", job_ranks=[[0], [2]])
    verdict = run(
        rig,
        6,
        lambda: whole.send(),
        lambda: first.second(summing=0.1, waiting={0: 0.3}),
        lambda: second.second(summing=0.1, waiting={0: 0.32}),
    )
    assert (verdict.cause, verdict.rank) == ("slow_rank", 3) and "also" not in verdict.text


@pytest.mark.parametrize("bursts", [10, 0], ids=["by bursts", "by pings"])
def test_a_slow_link_and_a_lossy_one_are_both_named_until_they_mend(rig, bursts):
    group = Group(rig, size=4)
    verdict = run(rig, 5, lambda: group.second(rate={1: 0.1}, lost={3: 2}, bursts=bursts))
    assert culprit(verdict) == ("slow_link", 1, host_of(1))
    assert f"also, the link of rank 3 on {host_of(3)} loses packets: 0.4%" in verdict.text
    assert run(rig, 20, lambda: group.second(bursts=bursts)).cause == "healthy"


def test_a_stray_loss_does_not_bring_back_those_that_have_stopped(rig):
    group = Group(rig)
    assert run(rig, 3, lambda: group.second(lost={1: 100})).cause == "lossy_link"
    run(rig, 8, group.second)
    assert run(rig, 1, lambda: group.second(lost={1: 1})).cause == "healthy"


def test_losses_that_all_ranks_share_blame_none(rig):
    group = Group(rig)
    verdict = run(rig, 5, lambda: group.second(lost={0: 5, 1: 6, 2: 4}))
    assert culprit(verdict) == ("lossy_link", None, "")
    assert verdict.figures["loss"] == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("lost", "seconds", "cause"), [(6, 10, "healthy"), (20, 5, "healthy"), (20, 10, "lossy_link")]
)
def test_a_queue_that_overflows_is_named_only_if_it_keeps_losing_much(rig, lost, seconds, cause):
    group = Group(rig)
    verdict = run(rig, seconds, lambda: group.second(lost={0: lost}, in_runs=lost - 1))
    assert verdict.cause == cause and ("overflows" in verdict.text) == (cause != "healthy")


def test_a_queue_that_overflows_under_two_jobs_blames_no_rank(rig):
    group, other = Group(rig), Group(rig, "b", 2)
    verdict = run(rig, 10, lambda: group.second(lost={0: 20}, in_runs=19), other.second)
    assert (*culprit(verdict), verdict.rival) == ("slow_link", None, host_of(0), "b")


def test_one_bad_second_neither_blames_a_link_nor_hides_a_lossy_one(rig):
    group = Group(rig)
    run(rig, 3, group.second)
    assert run(rig, 1, lambda: group.second(lost={0: 100})).cause == "healthy"
    verdict = run(rig, 5, lambda: group.second(lost={2: 5}))
    assert culprit(verdict) == ("lossy_link", 2, host_of(2))


def test_a_small_burst_behind_another_jobs_queue_is_no_slow_link(rig):
    group, other = Group(rig), Group(rig, "b", 2)
    verdict = run(rig, 5, lambda: group.second(rate={0: 0.1}), other.second)
    assert (*culprit(verdict), verdict.rival) == ("slow_link", None, host_of(0), "b")


def test_a_window_that_is_capped_between_teams_is_no_fault(rig):
    group, other = Group(rig, team="red"), Group(rig, "b", team="blue")
    for report in (*group.reports, *other.reports):
        report.switches.add(id=1, least_ping_seconds=0.02)
    rig.core.update_team("blue", {"weight": "100"}, rig.now)
    verdict = run(rig, 8, group.second, other.second)
    assert verdict.cause == "healthy" and "shares with another team" in verdict.text


def test_a_new_job_is_not_told_that_it_has_made_no_call(rig):
    group = Group(rig)
    assert run(rig, 1, group.send).text == ""
    assert "no call" not in run(rig, 1, group.second).text


@pytest.mark.parametrize(("rate", "theirs", "rival"), [(0.45, 500, "b"), (0.2, 100, "")])
def test_a_link_is_only_shared_if_the_other_jobs_traffic_explains_it(rig, rate, theirs, rival):
    group, other = Group(rig), Group(rig, "b", 2)
    verdict = run(rig, 5, lambda: group.second(rate={0: rate}), lambda: other.second(chunks=theirs))
    assert (verdict.cause, verdict.host, verdict.rival) == ("slow_link", host_of(0), rival)
    assert verdict.HasField("rank") == (not rival)


def test_one_deaf_rank_has_a_dead_link_and_all_a_dead_switch(rig):
    group = Group(rig)
    run(rig, 3, group.second)
    verdict = run(rig, 4, lambda: group.stand(range(3), awaited=2, deaf=[2]))
    assert culprit(verdict) == ("lossy_link", 2, host_of(2))
    verdict = run(rig, 4, lambda: group.stand(range(3), awaited=0, deaf=range(3)))
    assert (verdict.cause, verdict.switch) == ("switch_down", "switch")
    assert "was down for" in run(rig, 5, group.second).text
    assert run(rig, 28, group.second).cause == "healthy"


def test_a_job_that_runs_on_is_not_told_that_the_controller_lost_its_switch(rig):
    group = Group(rig)
    rig.link.up = False
    assert run(rig, 6, group.second).cause == "healthy"


def test_a_rank_that_does_not_report_is_not_taken_for_well(rig):
    group = Group(rig)
    verdict = run(rig, 5, lambda: group.second(mute=[1]))
    assert (verdict.cause, verdict.text) == ("unknown", "only 2 of 3 ranks have reported of late")


@pytest.mark.parametrize(
    ("limit", "why"),
    [
        (lambda core: core.evict_job("a", 0), "it is evicted"),
        (lambda core: core.update_job("a", {"max_slots": "4"}, 0), "its max_slots is 4"),
        (lambda core: core.update_team("red", {"max_slots": "4"}, 0), "its team's max_slots is 4"),
    ],
    ids=["evicted", "job", "team"],
)
def test_a_limit_is_named_and_no_rival_even_once_the_job_has_ended(rig, limit, why):
    group, other = Group(rig, team="red"), Group(rig, "b")
    limit(rig.core)
    job = rig.core.state.jobs["a"]

    def detour():
        job.usage = type(job.usage)(reducer_chunks=job.usage.reducer_chunks + 500)

    run(rig, 3, group.second, other.second, detour)
    rig.leave(group.ranks)
    verdict = rig.status().recent[0].verdict
    assert (verdict.cause, verdict.rival) == ("short_of_slots", "") and why in verdict.text


def test_false_reports_raise_nothing_and_spoil_no_other_jobs_verdict(rig):
    random, liars, honest = Random(1), Group(rig, "liars", 4), Group(rig, host="10.0.9.9")
    reals = (0, 1e-300, 1e-9, 0.5, 3, 1e20, 1e300, -1, math.inf, math.nan)

    def fill(message):
        for field in message.DESCRIPTOR.fields:
            if field.type == field.TYPE_DOUBLE:
                setattr(message, field.name, random.choice(reals))
            elif field.type == field.TYPE_UINT64:
                setattr(message, field.name, random.choice((0, 1, 50, 9999, (1 << 64) - 1)))

    def lie():
        for report in liars.reports:
            del report.switches[:], report.job_ranks[:]
            for part in (report.pace, report.stall, report.switches.add(id=random.choice((1, 9)))):
                fill(part)
            report.busy_seconds = random.choice(reals)
            report.job_ranks.extend(random.sample(range(6), random.randrange(3)))
            report.stall.awaited = report.slowest_rank = random.randrange(6)
        liars.send()

    for _ in range(150):
        verdict = run(rig, 1, lie, honest.second, job="liars")
        assert verdict.rank < 4 and all(map(math.isfinite, verdict.figures.values()))
        assert rig.core.state.jobs["a"].verdict.cause == "healthy"
