"""What each policy's entries make the compiled P4 do."""

import pytest
from controller.core.rig import Rig, words_of

from netsum_controller import InvalidError, policies
from netsum_controller.policies import Policy, Range, Share
from netsum_protocol import wire
from netsum_protocol.v1 import controller_pb2 as pb

URGENT, PATIENT = pb.Hints(remaining_time=1), pb.Hints(remaining_time=1000)


def slots_used(rig, ranks, chunks):
    """The slots that this many open chunks take. They are closed again."""
    for seq in range(chunks):
        rig.send(ranks[0], seq)
    taken = rig.taken()
    for seq in range(chunks):
        rig.send(ranks[1], seq)
    return taken


@pytest.mark.parametrize("policy", ["static", "preempt"])
@pytest.mark.parametrize("slots", [0, 1, 3, 8, 100, 16384])
def test_every_job_gets_right_sums_within_the_slots_given(policy, slots):
    rig = Rig(policy=policy, slots=slots)
    jobs = [rig.start(name) for name in "abc"]
    for ranks in jobs:
        assert all(slot < slots for slot in slots_used(rig, ranks, 128))
    summed = [rig.summed(ranks, range(128, 168)) for ranks in jobs]
    assert (summed[0] > 0) == (slots > 0)
    assert slots < 16384 or summed == [40] * 3
    status = rig.status()
    assert (status.slots.total, status.slots.in_use) == (slots, 0)
    assert min(slots, 1) <= status.slots.allocated <= slots
    for ranks in jobs:
        rig.leave(ranks)
    assert (rig.status().slots.allocated, rig.entries()) == (0, {})


@pytest.mark.parametrize(
    ("policy", "slots", "max_window"),
    [("static", n, 128) for n in (1, 7, 96, 4096)] + [("preempt", 100, 96), ("preempt", 512, 128)],
)
def test_a_window_that_fits_never_meets_itself_even_where_the_seq_wraps(policy, slots, max_window):
    rig = Rig(policy=policy, slots=slots)
    first, second = rig.start("a", max_window=max_window)
    window = first.membership.window
    # A new tracker holds seq 0, to which the seqs just before the wrap would look late.
    for seq in range(2**31, 2**31 + first.membership.ring):
        rig.send(first, seq)
        rig.send(second, seq)
    seqs = [seq % 2**32 for seq in range(-600, 600)]
    for at, seq in enumerate(seqs):
        if at >= window:
            assert rig.send(second, seqs[at - window])[0][1].kind == wire.Kind.RESULT
        assert rig.send(first, seq) == []
    assert rig.status().slots.in_use == window >= min(slots, max_window) / 2


def test_static_ranges_are_private_and_windows_follow_them():
    rig = Rig(policy="static", slots=64)
    a = rig.start("a")
    assert a[0].membership.window == 64
    b = rig.start("b")
    assert rig.renew(a[0]).window == b[0].membership.window == 32
    assert (slots_used(rig, a, 64), slots_used(rig, b, 64)) == (set(range(32)), set(range(32, 64)))
    rig.leave(b)
    assert rig.renew(a[0]).window == 64


def test_a_job_waiting_for_a_fixed_range_gets_the_one_that_is_freed():
    rig = Rig(policy=policies.create("static", {"slots_per_job": "32"}), slots=64)
    a, b, c = (rig.start(name) for name in "abc")
    assert rig.summed(c, [500]) == 0
    rig.leave(a)
    assert (slots_used(rig, c, 32), slots_used(rig, b, 32)) == (set(range(32)), set(range(32, 64)))


def test_an_urgent_job_takes_the_slot_and_the_victim_keeps_its_sum():
    rig = Rig(slots=1)
    patient, urgent = rig.start("patient", hints=PATIENT), rig.start("urgent", hints=URGENT)
    assert rig.send(patient[0], 5) == []
    ((port, header, words),) = rig.send(urgent[0], 9)
    assert (port, header.seq, words) == (patient[0].request.udp_port, 5, words_of(0, 5))
    ((_, header, _),) = rig.send(patient[0], 6)
    assert (header.group, header.seq) == (patient[0].membership.group, 6)
    assert rig.send(urgent[1], 9)[0][1].kind == wire.Kind.RESULT
    assert (rig.job("patient").preempted, rig.job("urgent").preempted) == (1, 0)


def test_priority_follows_hints_and_attained_service():
    rig = Rig()
    a, b = rig.start("a"), rig.start("b", hints=pb.Hints(remaining_time=4, comm_ratio=2))
    assert (rig.job("a").priority, rig.job("b").priority) == (128, 124)
    rig.renew(a[0], report=pb.Report(busy_seconds=16))
    rig.renew(b[1], hints=pb.Hints(remaining_time=1e-300))
    rig.tick()
    assert (rig.job("a").priority, rig.job("b").priority) == (112, 255 - 32)
    written = len(rig.link.updates)
    rig.renew(a[0], report=pb.Report(busy_seconds=20))
    rig.tick()
    assert len(rig.link.updates) == written


def test_jobs_in_one_pool_keep_apart_while_there_is_room():
    rig = Rig(slots=256)
    a, b, c = (rig.start(name) for name in "abc")
    assert not slots_used(rig, a, 128) & slots_used(rig, b, 128)
    rig.leave(b)
    assert not slots_used(rig, c, 128) & {*range(128)}


def test_a_change_of_policy_sends_open_chunks_to_their_reducers():
    rig = Rig(slots=64)
    a, b = rig.start("a"), rig.start("b")
    for seq in range(64):
        rig.send(b[0], seq)
    entries = rig.entries()
    preview = rig.core.set_policy(policies.create("static"), rig.now, dry_run=True)
    assert (rig.entries(), rig.status().policy) == (entries, "preempt")
    assert rig.core.set_policy(policies.create("static"), rig.now) == preview
    assert [(share.job, share.slots, share.window) for share in preview] == [
        ("a", 32, 32),
        ("b", 32, 32),
    ]
    rig.tick()
    for seq in range(64):
        rig.send(b[1], seq)
    assert rig.taken() == set()
    assert sum(map(len, rig.link.swept)) >= 32
    assert rig.summed(a, range(32)) == 32


@pytest.mark.parametrize(
    "allocation",
    [
        {"a": Share((Range(60, 8),))},
        {"a": Share((Range(-1, 8),))},
        {"a": Share((Range(0, 8, priority=1),))},
        {"a": Share((Range(0, 8, priority=250, layer_cap=6),))},
        {"a": Share(window=0)},
        {"a": Share(span=0)},
        {"nobody": Share()},
        None,
    ],
)
def test_a_policy_that_errs_is_refused_whole(allocation):
    class Wrong(Policy):
        def allocate(self, view):
            return allocation

    rig = Rig(slots=64)
    rig.start("a")
    entries = rig.entries()
    with pytest.raises(InvalidError, match="failed on these jobs"):
        rig.core.set_policy(Wrong(), rig.now)
    assert (rig.entries(), rig.status().policy) == (entries, "preempt")


def test_a_policy_that_raises_later_leaves_the_last_allocation():
    class OnlyOne(Policy):
        def allocate(self, view):
            assert len(view.jobs) < 2, "too many"
            return {job.name: Share((Range(0, 8),)) for job in view.jobs}

    rig = Rig(policy=OnlyOne())
    a, b = rig.start("a"), rig.start("b")
    assert (rig.summed(a, range(8)), rig.summed(b, range(8))) == (8, 0)
    assert "too many" in rig.status().warnings[0]
    rig.leave(a)
    assert (rig.summed(b, range(8, 16)), list(rig.status().warnings)) == (8, [])
