"""Dead jobs, stranded slots, and a switch that goes away."""

import pytest
from controller.core.rig import WIRING, Rig, pipeline

from netsum_controller import Core, SwitchError, policies
from netsum_controller.errors import NotFoundError
from netsum_controller.jobs.liveness import HELD_LEASES
from netsum_protocol import wire
from netsum_protocol.v1 import controller_pb2 as pb


def strand(rig, ranks, chunks):
    for seq in range(chunks):
        rig.send(ranks[0], seq)


@pytest.mark.parametrize("policy", ["static", "preempt"])
def test_a_dead_jobs_memory_is_back_when_its_lease_ends(policy):
    rig = Rig(policy=policy, slots=256, lease_seconds=5)
    dead, alive = rig.start("dead"), rig.start("alive")
    strand(rig, dead, 100)
    rig.tick(4.9)
    for rank in alive:
        rig.renew(rank)
    assert (rig.status().slots.in_use, rig.core.next_expiry) == (100, 5)
    rig.tick(0.1)
    status = rig.status()
    assert (status.slots.in_use, rig.taken()) == (0, set())
    assert [(job.name, job.slots) for job in status.jobs] == [("alive", 256)]
    assert status.recent[0].failure == "rank 0: its lease ran out"
    assert rig.summed(alive, range(128)) == 128
    assert rig.link.kinds_read == {
        "counter_entry",
        "table_entry",
        "packet_replication_engine_entry",
    }
    with pytest.raises(NotFoundError):
        rig.renew(dead[0])


def test_a_clean_exit_sweeps_nothing():
    rig = Rig(slots=32)
    a, b = rig.start("a"), rig.start("b")
    rig.summed(a, range(32))
    strand(rig, b, 8)
    rig.leave(a)
    rig.tick()
    assert (rig.link.swept, len(rig.taken())) == ([], 8)


def test_a_rank_that_left_can_answer_until_the_last_one_leaves():
    rig = Rig()
    ranks = rig.start("a")
    rig.leave(ranks[:1], report=pb.Report(retransmits=3), failure=pb.Failure(detail="no luck"))
    assert rig.summed(ranks, [0]) == 1
    rig.renew(ranks[1], report=pb.Report(retransmits=2))
    rig.leave(ranks[1:], report=pb.Report(retransmits=4))
    (job,) = rig.status().recent
    assert (job.switch_chunks, job.retransmits, job.failure) == (1, 7, "rank 0: no luck")


def test_a_failure_with_no_detail_is_worded_from_its_cause():
    rig = Rig()
    ranks = rig.start("a", group="/hosts")
    rig.leave(ranks[1:], failure=pb.Failure(cause=pb.Failure.DEADLINE, rank=40))
    assert rig.status().jobs[0].failure == "rank 40: a call timed out"


@pytest.mark.parametrize("group", ["", "pair"])
def test_a_failure_names_its_rank_once(group):
    rig = Rig()
    ranks = rig.start("a", group=group)
    rig.leave(ranks[1:], failure=pb.Failure(group=group, rank=1, detail="no luck"))
    rig.leave(ranks[:1])
    status = rig.status()
    assert status.recent[0].failure == "group 'pair', " * bool(group) + "rank 1: no luck"
    logged = [event.text for event in rig.core.update(0, 0).events if event.failure]
    assert logged == ["group 'pair': " * bool(group) + "rank 1: no luck"]


def test_a_new_controller_clears_what_an_old_one_left_and_no_rank_claims():
    rig = Rig()
    strand(rig, rig.start("a"), 10)
    rig.core = Core(pipeline(), WIRING, rig.link, slots=4)
    rig.core.resync()
    rig.tick(HELD_LEASES * rig.core.lease_seconds)
    assert (rig.entries(), rig.taken(), rig.status().slots.in_use) == ({}, set(), 0)


def test_a_switch_that_is_still_programmed_gets_no_writes():
    rig = Rig()
    rig.start("a")
    rig.link.updates.clear()
    rig.core.resync()
    assert rig.link.updates == []


def test_a_restarted_switch_is_programmed_again_and_counts_go_on():
    rig = Rig()
    ranks = rig.start("a")
    rig.summed(ranks, range(5))
    rig.tick()
    entries = rig.entries()
    rig.link.restart()
    rig.core.resync()
    assert rig.entries() == entries
    assert rig.summed(ranks, range(5, 8)) == 3
    assert rig.job("a").switch_chunks == 8


def test_jobs_leave_while_the_switch_is_away_and_are_cleared_when_it_is_back():
    rig = Rig()
    a, b = rig.start("a"), rig.start("b")
    strand(rig, a, 10)
    rig.link.up = False
    rig.leave(a)
    rig.tick()
    assert list(rig.status().warnings) == ["the link is down"]
    rig.link.up = True
    rig.tick()
    assert (rig.send(a[0], 20), rig.taken(), list(rig.status().warnings)) == ([], set(), [])
    assert rig.send(b[0], 0) + rig.send(b[1], 0) != []


@pytest.mark.parametrize(
    "change",
    [
        lambda rig: rig.start("b"),
        lambda rig: rig.start("a", 4, group="wide", hints=pb.Hints(remaining_time=500)),
        lambda rig: rig.core.set_policy(policies.create("static"), rig.now),
    ],
)
def test_a_change_that_the_switch_takes_only_half_of_is_undone(change):
    rig = Rig(slots=64)
    ranks = rig.start("a")
    before = rig.entries(), rig.status()
    rig.link.writes_left = 5
    with pytest.raises(SwitchError, match="mid-batch"):
        change(rig)
    rig.link.writes_left = None
    rig.tick()
    assert (rig.entries(), rig.status()) == before
    rig.send(ranks[0], 0)
    assert rig.send(ranks[1], 0)[0][1].kind == wire.Kind.RESULT
