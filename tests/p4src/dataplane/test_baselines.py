"""The ways of SwitchML, ATP and DSA with a slot, a packet at a time."""

import pytest

from netsum_controller.switches.entries import MODE_HOLD
from netsum_protocol import wire
from netsum_protocol.wire import Contest, Flag, Kind

OURS, RIVAL = 1, 2
RANKS = (0, 1, 2)


def kinds(sent):
    return [each.header.kind for each in sent]


def publish(rig, seq, group=OURS):
    return rig.send(group, 0, Kind.RESULT, rig.data(*RANKS), seq=seq, target=255, check=5)


def test_untracked_the_rank_that_fills_the_slot_drains_it(rig):
    rig.group(OURS, RANKS, baseline={"untracked": 1})
    for seq in (1, 33):
        *absorbed, results = [rig.contribute(OURS, rank, seq) for rank in RANKS]
        assert absorbed == [[], []] and kinds(results) == [Kind.RESULT] * 3
        assert results[0].words == rig.data(*RANKS) and not rig.slot_is_taken()
    assert not any(rig.device.registers("tracker_seen"))


def split(rig, untracked):
    """Rank 0 finds the slot taken, and the others find it free. Gives what the last one causes."""
    rig.group(OURS, RANKS, mode=MODE_HOLD, baseline={"untracked": untracked})
    rig.group(RIVAL, (3, 4), mode=MODE_HOLD)
    rig.contribute(RIVAL, 0, 9)
    assert kinds(rig.contribute(OURS, 0, 1)) == [Kind.PARTIAL]
    rig.contribute(RIVAL, 1, 9)
    rig.contribute(OURS, 1, 1)
    return rig.contribute(OURS, 2, 1)


def test_tracked_a_split_chunk_leaves_at_once(rig):
    assert [each.header.bitmap for each in split(rig, untracked=0)] == [0b110]


def test_untracked_a_split_chunk_waits_for_a_reminder(rig):
    assert split(rig, untracked=1) == [] and rig.slot_is_taken()
    (rest,) = rig.send(OURS, 0, Kind.FLUSH, seq=1)
    assert (rest.header.bitmap, rest.words) == (0b110, rig.data(1, 2))
    assert not rig.slot_is_taken()


def test_untracked_a_result_frees_what_is_left_of_its_chunk(rig):
    split(rig, untracked=1)
    results = publish(rig, 1)
    assert [(r.words, r.header.check) for r in results] == [(rig.data(*RANKS), 5)] * 3
    assert not rig.slot_is_taken()


def test_a_result_leaves_other_chunks_alone(rig):
    rig.group(OURS, RANKS, baseline={"untracked": 1})
    rig.group(RIVAL, (3, 4), baseline={"untracked": 1})
    rig.contribute(RIVAL, 0, 1)
    publish(rig, 1)
    publish(rig, 2, RIVAL)
    assert rig.contribute(RIVAL, 1, 1)[0].words == rig.data(0, 1)


def test_untracked_duplicates_and_probes_go_to_the_reducer(rig):
    rig.group(OURS, RANKS, baseline={"untracked": 1})
    rig.contribute(OURS, 0, 1)
    assert kinds(rig.contribute(OURS, 0, 1)) == [Kind.PARTIAL]
    (probe,) = rig.send(OURS, 1, Kind.PROBE, seq=1)
    assert (probe.header.kind, probe.header.aux) == (Kind.PROBE, 2**32 - 1)
    rig.contribute(OURS, 1, 1)
    assert rig.contribute(OURS, 2, 1)[0].words == rig.data(*RANKS)


@pytest.fixture(params=[0, 1], ids=["tracked", "untracked"])
def held(rig, request):
    """Chunk 1 is summed, and on its way through the reducer."""
    baseline = {"untracked": request.param, "through_reducer": 1}
    rig.group(OURS, RANKS, mode=MODE_HOLD, baseline=baseline)
    *_, (whole,) = [rig.contribute(OURS, rank, 1, target=2) for rank in RANKS]
    assert (whole.to.port, whole.header.kind, whole.header.bitmap) == (2, Kind.PARTIAL, 0b111)
    assert whole.words == rig.data(*RANKS) and rig.events(OURS, "whole") == 1
    return rig


def test_through_the_reducer_a_slot_is_held_until_the_result_passes(held):
    assert kinds(held.contribute(OURS, 0, 2)) == [Kind.PARTIAL]
    assert kinds(held.contribute(OURS, 0, 1)) == [Kind.PARTIAL]
    assert held.slot_is_taken()
    assert kinds(publish(held, 1)) == [Kind.RESULT] * 3
    assert not held.slot_is_taken()
    assert [held.contribute(OURS, rank, 3) for rank in RANKS][-1][0].words == held.data(*RANKS)


def test_a_held_slot_yields_no_sum(held):
    assert held.send(OURS, 0, Kind.FLUSH, seq=1) == []
    assert not held.slot_is_taken()


def test_a_held_slot_is_swept(held):
    assert held.inject(wire.CPU_PORT, kind=Kind.SWEEP) == []
    assert not held.slot_is_taken()


def wins(rig, seq):
    (out,) = rig.contribute(OURS, 0, seq)
    return out.header.flags == Flag.EVICTED


def test_always_beats_any_priority(rig):
    rig.group(OURS, RANKS, priority=2, baseline={"contest": Contest.ALWAYS})
    rig.group(RIVAL, (3, 4), priority=255)
    rig.contribute(RIVAL, 0, 0)
    assert all(wins(rig, seq) for seq in range(1, 9))


def test_half_wins_half_and_always_takes_a_free_slot(rig):
    rig.group(OURS, RANKS, baseline={"contest": Contest.HALF})
    for seq in range(16):
        assert rig.contribute(OURS, 0, seq) == []
        rig.send(OURS, 0, Kind.FLUSH, seq=seq)
    rig.contribute(OURS, 0, 16)
    assert 440 < sum(wins(rig, seq) for seq in range(17, 1017)) < 560


@pytest.mark.parametrize(
    ("contest", "resident", "ours", "losses"),
    [(Contest.PRIORITY, 18, 10, 9), (Contest.HALVING, 18, 10, 3), (Contest.HALVING, 3, 2, 1)],
)
def test_how_long_a_stronger_resident_lasts(rig, contest, resident, ours, losses):
    rig.group(OURS, RANKS, priority=ours, baseline={"contest": contest})
    rig.group(RIVAL, (3, 4), priority=resident)
    rig.contribute(RIVAL, 0, 0)
    for seq in range(1, losses + 1):
        assert not wins(rig, seq) and rig.slot_is_taken()
    assert wins(rig, 31)
