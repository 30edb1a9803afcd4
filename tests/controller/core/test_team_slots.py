"""How teams share the slots of the compiled P4, whatever their jobs claim."""

from copy import deepcopy

import pytest
from controller.core.rig import WIRING, Rig
from controller.core.test_allocator import slots_used
from controller.core.test_faults import Reporter
from controller.core.test_policies import update
from pydantic import TypeAdapter

from netsum_controller import policies
from netsum_controller.slots.placement import slots_of
from netsum_controller.state import State
from netsum_protocol import wire
from netsum_protocol.v1 import controller_pb2 as pb

FALSE = pb.Hints(remaining_time=1e-300, comm_ratio=1e30, layers=2**31)


def set_team(rig, name, **settings):
    return rig.core.update_team(name, {key: str(value) for key, value in settings.items()}, rig.now)


def report(rig, ranks, **fields):
    for rank in ranks:
        rig.renew(rank, report=pb.Report(**fields))
    rig.tick()


def laid_on(rig, team):
    jobs = (job for job in rig.core.state.jobs.values() if job.team == team)
    return slots_of(block for job in jobs for g in job.groups.values() for block in g.blocks)


def survives(rig, ranks, rivals, chunks=1):
    """How many chunks the switch sums, if the rivals send both before them and in their midst."""
    for rival in rivals:
        for seq in range(1000, 1032):
            rig.send(rival[0], seq)
    for seq in range(chunks):
        rig.send(ranks[0], seq)
    for rival in rivals:
        for seq in range(1032, 1064):
            rig.send(rival[0], seq)
    ends = (rig.send(ranks[1], seq)[0][1] for seq in range(chunks))
    return sum(header.kind == wire.Kind.RESULT for header in ends)


@pytest.mark.parametrize("honest", ["blue", ""])
@pytest.mark.parametrize("policy", policies.BUILT_IN)
def test_false_hints_and_more_jobs_and_groups_take_nothing_from_another_team(policy, honest):
    rig = Rig(policy=policy, slots=64)
    red = [rig.start(f"r{n}", team="red", hints=FALSE, group=g) for n in range(4) for g in "ab"]
    blue = rig.start("b", team=honest, max_window=32)
    rig.tick()
    before = rig.core.state.jobs["b"].share
    for ranks in red:
        report(rig, ranks, path=2**32 - 1, comm_ratio=1e30)
    assert rig.core.state.jobs["b"].share == before
    assert len(laid_on(rig, "red")) <= 32
    assert survives(rig, blue, red, 32) == 32


@pytest.mark.parametrize("setting", [{"weight": 1000}, {"weight": 2}, {"priority": 128}])
@pytest.mark.parametrize("team", ["red", "blue", ""])
def test_a_tenants_hints_do_not_outrank_what_the_operator_set(team, setting):
    rig = Rig(WIRING.model_copy(update={"path": 64}), slots=1)
    liar = rig.start("liar", team="red", hints=FALSE)
    honest = rig.start("honest", team=team, hints=pb.Hints(remaining_time=1e5))
    update(rig, "honest", **setting)
    rig.tick()
    jobs = rig.core.state.jobs
    reach = max((part.priority + part.layer_cap for part in jobs["liar"].share.ranges), default=0)
    assert reach < jobs["honest"].share.priority
    assert rig.renew(honest[0]).window >= 64
    rig.send(liar[0], 7)
    assert rig.summed(honest, [9]) == 1


def test_a_job_with_a_high_priority_takes_what_it_lacks_from_a_busy_team_unless_limited():
    rig = Rig(slots=64)
    red, blue = rig.start("r", team="red", hints=FALSE), rig.start("b", team="blue")
    update(rig, "b", priority=200)
    assert survives(rig, blue, [red], 64) == 64
    set_team(rig, "blue", max_priority=127)
    assert not laid_on(rig, "red") & laid_on(rig, "blue")


def test_a_claimed_ratio_counts_for_no_more_than_a_measured_one_can():
    rig = Rig(slots=1)
    liar = rig.start("liar", hints=pb.Hints(remaining_time=1000, comm_ratio=1e30))
    honest = rig.start("honest")
    update(rig, "honest", weight=1000)
    assert (rig.job("liar").priority, rig.job("honest").priority) == (112, 168)
    rig.send(liar[0], 7)
    assert rig.summed(honest, [9]) == 1


def test_hints_still_order_a_teams_own_jobs():
    rig = Rig(slots=1)
    patient = rig.start("patient", team="red", hints=pb.Hints(remaining_time=1000))
    urgent = rig.start("urgent", team="red", hints=pb.Hints(remaining_time=1))
    rig.send(patient[0], 5)
    assert rig.summed(urgent, [9]) == 1


def test_weights_minimums_and_demand_divide_the_slots():
    rig = Rig(slots=128)
    rig.start("r", team="red"), rig.start("b", team="blue")

    def owned():
        return [team.slots for team in rig.status().teams]

    update(rig, "b", weight=3)
    assert owned() == [96, 32]
    set_team(rig, "blue", weight=1)
    assert owned() == [64, 64]
    update(rig, "r", min_slots=96)
    assert owned() == [32, 96]
    set_team(rig, "red", max_slots=16)
    assert owned() == [112, 16]
    rig.core.evict_job("r", 0)
    rig.start("s", team="small", max_window=8)
    assert owned() == [120, 0, 8]


@pytest.mark.parametrize("slots", [8, 64])
def test_an_idle_teams_slots_are_lent_and_its_chunks_always_win_them(slots):
    rig = Rig(slots=slots)
    red = rig.start("r", team="red", hints=FALSE)
    blue = rig.start("b", team="blue", hints=pb.Hints(remaining_time=1e300))
    report(rig, red, comm_ratio=8)
    assert len(slots_used(rig, red, 128)) == slots // 2
    report(rig, blue, comm_ratio=1 / 64)
    assert (rig.job("r").slots, rig.job("r").borrowed) == (slots // 2, slots // 2)
    assert rig.summed(red, range(128, 256)) == slots
    for seq in range(256, 384):
        rig.send(red[0], seq)
    assert rig.send(blue[0], 5)[0][1].group == red[0].membership.group
    # The owner has the least priority, which two chunks would wear down to below a borrower's.
    assert rig.job("b").priority == 3
    for seq in range(384, 640):
        rig.send(red[0], seq)
    assert rig.send(blue[1], 5)[0][1].kind == wire.Kind.RESULT
    report(rig, blue, comm_ratio=0.3)
    assert rig.job("r").borrowed
    report(rig, blue, comm_ratio=1)
    assert not laid_on(rig, "red") & laid_on(rig, "blue")


def test_busy_teams_divide_a_loan_by_weight_and_borrow_only_what_they_lack():
    rig = Rig(slots=192)
    rig.start("silent", team="idle")
    rig.now = 3
    for name in ("r1", "r2", "r3"):
        rig.start(name, team="red")
    blue = rig.start("b", team="blue")
    assert [rig.job(name).borrowed for name in ("r1", "b")] == [32, 32]
    set_team(rig, "red", max_slots=72)
    assert [rig.job(name).borrowed for name in ("r1", "b")] == [8, 56]
    rig.leave(blue)
    rig.start("small", team="blue", max_window=32)
    assert not rig.job("small").borrowed


@pytest.mark.parametrize(
    ("policy", "parameters"),
    [("static", {}), ("fair", {"borrow": False}), ("preempt", {"contest": "always"})],
)
def test_private_ranges_and_baselines_borrow_nothing(policy, parameters):
    rig = Rig(policy=policies.create(policy, parameters), slots=64)
    red, blue = rig.start("r", team="red"), rig.start("b", team="blue")
    report(rig, blue, comm_ratio=1 / 64)
    assert len(slots_used(rig, red, 128)) == 32


def test_with_more_teams_than_slots_every_job_gets_its_sums():
    rig = Rig(slots=2)
    jobs = [rig.start(name, team=name) for name in "abcd"]
    assert [rig.summed(ranks, [1]) for ranks in jobs] == [1, 1, 0, 0]
    report(rig, jobs[0], comm_ratio=1 / 64)
    assert [rig.summed(ranks, [2]) for ranks in jobs] == [1, 1, 0, 0]
    rig.leave(jobs[1])
    assert [rig.summed(ranks, [3]) for ranks in jobs[2:]] == [1, 0]


def test_a_team_retires_a_slot_only_for_itself():
    rig = Rig(policy=policies.create("fcfs", {"hashed": False}), slots=32)
    red = rig.start("r", team="red")
    Reporter(rig, red)(range(5, 32 * 12, 32))
    assert rig.status().retired_slots == [5] and 5 not in slots_used(rig, red, 128)
    rig.leave(red)
    assert 5 in slots_used(rig, rig.start("b", team="blue"), 128)


@pytest.mark.parametrize("policy", ["preempt", "fair"])
def test_a_policy_sees_its_own_last_share_so_that_nobody_moves_even_after_a_restart(policy):
    rig = Rig(policy=policy, slots=96)
    jobs = {name: rig.start(name, team=name[0]) for name in ("a1", "b1", "b2", "c1", "c2")}
    rig.leave(jobs["a1"] + jobs["c1"])
    rig.start("a2", team="a"), rig.start("c3", team="c")
    rig.tick()
    shares = {name: job.share for name, job in rig.core.state.jobs.items()}
    rig.renew(jobs["b1"][0], report=pb.Report(busy_seconds=1.35))
    stored = TypeAdapter(State).dump_json(rig.core.state)
    for each in (rig, Rig(slots=96, state=TypeAdapter(State).validate_json(stored))):
        each.tick()
        assert {name: job.share for name, job in each.core.state.jobs.items()} == shares
    smaller = Rig(slots=12, state=deepcopy(rig.core.state))
    smaller.tick()
    assert set().union(*(laid_on(smaller, team) for team in "abc")) == set(range(12))


def test_a_team_whose_calls_are_too_short_to_measure_a_path_keeps_to_its_slots():
    rig = Rig(slots=32)
    ranks, _ = (rig.start(team, team=team) for team in ("red", "blue"))
    [group] = rig.core.state.jobs["red"].groups.values()
    report(rig, ranks, busy_seconds=0.5)
    assert group.window > 16
    report(rig, ranks, busy_seconds=3)
    assert group.window == 16
