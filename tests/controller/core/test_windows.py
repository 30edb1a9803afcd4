"""How preempt fits windows and spans to a path, and how hashed pages fall."""

from collections import Counter
from dataclasses import replace

import pytest
from controller.core.rig import WIRING, Rig

from netsum_controller import policies
from netsum_controller.policies import Hints, JobView, Preempt, Settings, Share, Usage, View
from netsum_controller.slots.placement import slots_of
from netsum_protocol.v1 import controller_pb2 as pb


def job(name, hosts="a", remaining=0.0, ratio=0.0, weight=1.0, path=0, age=0, window=None):
    hints, settings = Hints(remaining, comm_ratio=ratio), Settings(weight)
    share = Share(window=window)
    return JobView(name, 2, age, 1024, hints, settings, Usage(), share, frozenset(hosts), path)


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


def test_a_hint_that_runs_out_while_its_job_gives_way_does_not_take_the_link():
    running = job("running", remaining=4, ratio=9, age=10, window=40)
    waiting = job("waiting", remaining=0.1, ratio=9, age=10, window=10)
    assert windows(waiting, running) == [10, 40]
    assert windows(waiting, running, job("new", remaining=1, ratio=9)) == [10, 10, 40]
    assert windows(waiting, job("liar", remaining=99, ratio=9, age=100, window=40)) == [40, 10]


def test_a_job_goes_by_its_measured_path_or_else_by_the_others():
    jobs = job("a", path=20), job("b", path=30), job("c", path=90), job("new")
    assert windows(*jobs, path=0) == [20, 30, 90, 30]
    assert windows(*jobs, path=40) == [40] * 4


def test_no_job_gives_way_by_a_measured_path():
    jobs = job("short", remaining=1, ratio=9, path=40), job("long", remaining=9, path=40)
    assert windows(*jobs, path=0) == [40, 40]


def test_jobs_that_are_seldom_in_a_call_leave_their_slots_to_the_others():
    busy, idle = ([job(str(n), ratio=ratio) for n in range(64)] for ratio in (64, 1 / 64))
    assert set(windows(*busy, slots=4096)) == {64}
    assert set(windows(*idle, slots=4096)) == {None}


@pytest.mark.parametrize("slots", [2048, 16384])
def test_no_window_is_cut_while_the_slots_hold_every_jobs_demand(slots):
    assert windows(job("heavy", weight=1000), job("light"), slots=slots) == [None, None]
    small = [replace(job(str(n)), demand=16) for n in range(64)]
    assert set(windows(job("large"), *small, slots=slots)) == {None}


def test_a_light_job_has_what_a_heavy_one_cannot_fill():
    assert windows(job("heavy", weight=1000), job("light"), slots=1536) == [None, 512]


def test_a_job_that_may_use_no_slot_keeps_its_window():
    assert windows(replace(job("x"), settings=Settings(max_slots=0)), job("y")) == [None, 40]


def test_no_report_leaves_a_window_too_small_to_measure_with():
    assert windows(job("false", path=1), job("new"), path=0, slots=2) == [16, 16]


def report_path(rig, ranks, *paths):
    for rank, path in zip(ranks, paths, strict=True):
        rig.renew(rank, report=pb.Report(path=path))
    rig.tick()
    return rig.renew(ranks[0]).window


def test_a_reported_path_sets_the_window_and_small_falls_leave_it():
    rig = Rig(slots=8)
    ranks = rig.start("a", 3)
    most = rig.renew(ranks[0]).window
    assert report_path(rig, ranks, 1, 20, 9999) == 20 < most
    assert report_path(rig, ranks, 1, 19, 9999) == 20
    assert report_path(rig, ranks, 0, 21, 0) == 21
    assert report_path(rig, ranks, 17, 17, 17) == 17
    assert report_path(rig, ranks, *[(1 << 32) - 1] * 3) == most


@pytest.mark.parametrize(("count", "span"), [(4, 16), (8, 8), (16, 8)])
def test_short_slots_are_dealt_evenly_in_spans_that_leave_windows_whole(count, span):
    rig = Rig(WIRING.model_copy(update={"path": 24}), slots=64)
    for number in range(count):
        rig.start(str(number))
    for _ in range(count):
        rig.tick()
    groups = [group for each in rig.core.state.jobs.values() for group in each.groups.values()]
    assert {(group.window, len(slots_of(group.blocks))) for group in groups} == {(24, span)}
    users = Counter(slot for group in groups for slot in slots_of(group.blocks))
    assert users == dict.fromkeys(range(64), count * span // 64)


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
