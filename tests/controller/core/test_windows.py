"""How preempt fits windows to a fabric's path, and how hashed pages fall."""

import pytest
from controller.core.rig import WIRING, Rig

from netsum_controller import policies
from netsum_controller.policies import Hints, JobView, Preempt, Settings, Share, Usage, View


def job(name, hosts="a", remaining=0.0, ratio=0.0, weight=1.0):
    hints, settings = Hints(remaining, comm_ratio=ratio), Settings(weight)
    return JobView(name, 2, 0, 1024, hints, settings, Usage(), Share(), frozenset(hosts))


def windows(*jobs, slots=8, path=40, **parameters):
    shares = Preempt(**parameters).allocate(View(slots, jobs, path))
    return [shares[each.name].window for each in jobs]


@pytest.mark.parametrize(("slots", "expected"), [(8, [40, 40]), (100, [64, 40]), (800, [512, 128])])
def test_a_window_is_the_jobs_part_of_the_slots_or_one_path(slots, expected):
    assert windows(job("x", weight=3), job("y"), slots=slots) == expected


def test_windows_stay_without_slots_or_a_path_or_when_asked():
    jobs = job("x", remaining=1, ratio=64), job("y", remaining=2)
    assert windows(*jobs, slots=0, idle=0) == [None, None]
    assert windows(*jobs, path=0) == windows(*jobs, least_window=0, idle=0) == [None, None]


def test_only_longer_jobs_on_a_busy_link_give_way():
    short = job("short", "ab", remaining=1, ratio=9)
    others = job("long", "bc", 9), job("apart", "cd", 9), job("silent", "ab")
    assert windows(short, *others) == [40, 10, 40, 40]
    assert windows(job("light", "b", remaining=1, ratio=1), others[0]) == [40, 40]


def test_the_fabrics_path_reaches_the_ranks_by_the_next_tick():
    rig = Rig(WIRING.model_copy(update={"path": 20}), slots=64)
    jobs = [rig.start(name) for name in "abcd"]
    rig.tick()
    assert [rig.renew(ranks[0]).window for ranks in jobs] == [20] * 4


@pytest.mark.parametrize("slots", [0, 1, 20, 1000])
def test_hashed_pages_keep_to_the_pool_and_meet_by_chance(slots):
    rig = Rig(policy=policies.create("fcfs", {"hashed": True}), slots=slots)
    ranks = rig.start("a")
    chunks = ranks[0].membership.ring
    for seq in range(chunks):
        rig.send(ranks[0], seq)
    taken = rig.taken()
    assert all(slot < slots for slot in taken)
    assert len(taken) >= min(slots, chunks) / 3
    assert slots < 1000 or len(taken) < 0.9 * min(slots, chunks)
