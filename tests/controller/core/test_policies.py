"""How each policy follows the jobs' settings, and how a user's own is found."""

import sys
from random import Random

import pytest
from controller.core.rig import Rig
from controller.core.test_allocator import PATIENT, URGENT, slots_used
from support.simulated.scenario import Scenario, Trial

from netsum_controller import InvalidError, policies
from netsum_controller.policies import BUILT_IN, Hints, JobView, Settings, Share, Usage, View
from netsum_controller.slots.placement import slots_of
from netsum_protocol import wire
from netsum_protocol.v1 import controller_pb2 as pb


def update(rig, name, **settings):
    return rig.core.update_job(name, {key: str(value) for key, value in settings.items()}, rig.now)


@pytest.mark.parametrize("policy", ["fair", "static"])
@pytest.mark.parametrize("slots", [8, 128, 1024, 16384])
def test_weights_three_to_one(policy, slots):
    rig = Rig(policy=policy, slots=slots)
    rig.start("a"), rig.start("b")
    update(rig, "a", weight=3)
    # static rounds a range of under a page down to a power of two.
    expected = 2 if (policy, slots) == ("static", 8) else 3
    assert rig.job("a").slots == expected * rig.job("b").slots == expected * slots // 4


@pytest.mark.parametrize("slots", [64, 128])
def test_fair_lends_idle_slots_and_gives_busy_jobs_theirs_whoever_came_first(slots):
    rig = Rig(policy="fair", slots=slots)
    a, b = rig.start("a", max_window=128), rig.start("b", max_window=128)
    update(rig, "a", weight=3)
    assert len(slots_used(rig, b, 128)) >= 3 * rig.job("b").slots
    for first, second, start in ((a, b, 1024), (b, a, 4096)):
        before = {job.name: job.switch_chunks for job in rig.status().jobs}
        for rank in (first[0], second[0], first[1], second[1]):
            for seq in range(start, start + 128):
                rig.send(rank, seq + 1024 * (rank in a))
        summed = [job.switch_chunks - before[job.name] for job in rig.status().jobs]
        assert summed == [slots * 3 // 4, slots // 4]
    assert rig.taken() == set()


def test_fair_without_borrowing_keeps_a_job_to_its_range():
    rig = Rig(policy=policies.create("fair", {"borrow": "false"}), slots=64)
    _, b = rig.start("a"), rig.start("b")
    assert slots_used(rig, b, 128) == set(range(32, 64))


def test_under_fcfs_the_first_chunk_keeps_its_slot():
    rig = Rig(policy="fcfs", slots=1)
    patient, urgent = rig.start("patient", hints=PATIENT), rig.start("urgent", hints=URGENT)
    rig.send(patient[0], 5)
    assert rig.summed(urgent, range(6, 306)) == 0
    assert rig.send(patient[1], 5)[0][1].kind == wire.Kind.RESULT


@pytest.mark.parametrize("policy", BUILT_IN)
def test_min_slots_hold_against_an_urgent_job_that_came_first(policy):
    rig = Rig(policy=policy, slots=64)
    urgent, patient = rig.start("urgent", hints=URGENT), rig.start("patient", hints=PATIENT)
    update(rig, "patient", min_slots=32, weight=0.01)
    for seq in range(128):
        rig.send(urgent[0], seq)
    assert rig.summed(patient, range(128, 256)) == 32


@pytest.mark.parametrize("policy", BUILT_IN)
def test_max_slots_and_eviction_bound_what_a_job_fills(policy):
    rig = Rig(policy=policy, slots=256)
    a, _ = rig.start("a"), rig.start("b")
    update(rig, "a", max_slots=8)
    assert rig.summed(a, range(128)) == 8
    rig.core.evict_job("a", rig.now)
    rig.tick()
    assert rig.summed(a, range(128, 256)) == 0
    rig.core.evict_job("a", rig.now, restore=True)
    update(rig, "a", max_slots="default")
    assert rig.summed(a, range(256, 384)) == 128


@pytest.mark.parametrize("name", BUILT_IN)
def test_any_settings_are_kept_to_and_asking_again_moves_nobody(name):
    random, policy = Random(0), policies.create(name)
    for _ in range(150):
        slots, settings = random.choice((0, 1, 5, 64, 100, 1000)), {}
        left = slots
        for job in range(random.randint(1, 6)):
            least = random.choice((0, 0, random.randint(0, left)))
            most = random.choice((None, None, least + random.randint(0, 80)))
            settings[str(job)] = Settings(random.choice((0.001, 1, 1, 3, 1000)), None, least, most)
            left -= least

        def allocate(shares, slots=slots, settings=settings):
            jobs = (
                JobView(job, 2, 0, 128, Hints(), given, Usage(), shares.get(job, Share()))
                for job, given in settings.items()
            )
            return policy.allocate(View(slots, tuple(jobs)))

        shares, owned = allocate({}), []
        assert allocate(shares) == shares
        for job, given in settings.items():
            share = shares.get(job, Share())
            assert share.slots - share.borrowed >= given.min_slots
            assert given.max_slots is None or share.slots <= given.max_slots
            assert len(slots_of(share.ranges) & set(range(slots))) == share.slots
            owned += slots_of(part for part in share.ranges if not part.borrowed)
        assert policy.independent or len(owned) == len(set(owned))


def test_the_measured_ratio_counts_until_a_hint_or_the_operator_says_otherwise():
    rig = Rig()
    ranks = rig.start("a")
    for rank, ratio in zip(ranks, (16, 4), strict=True):
        rig.renew(rank, report=pb.Report(comm_ratio=ratio))
    rig.tick()
    assert rig.job("a").priority == 128 + 8
    rig.renew(ranks[0], hints=pb.Hints(comm_ratio=0.5), report=pb.Report(comm_ratio=16))
    rig.tick()
    assert rig.job("a").priority == 128 - 4
    assert update(rig, "a", weight=4).shares[0].priority == 128 + 4
    assert update(rig, "a", priority=9).shares[0].priority == 9


def test_under_preempt_the_favoured_job_sums_more_in_the_switch_and_both_finish():
    def shares(favoured):
        trial = Trial(Scenario(jobs=(4, 4), chunks=1500, slots=32, skew=0))
        for name in ("job0", "job1"):
            priority = "200" if name == favoured else "100"
            trial.cluster.core.update_job(name, {"priority": priority}, 0)
        trial.verify()
        return [job[0].counters.switch_chunks / job[0].counters.chunks for job in trial.jobs]

    first, second = shares("job0"), shares("job1")
    assert first[0] > 1.5 * first[1]
    assert second[1] > 1.5 * second[0]


@pytest.mark.parametrize("policy", BUILT_IN)
def test_a_join_writes_no_more_among_256_jobs_and_all_of_them_leave(policy):
    rig = Rig(policy=policy, slots=512, ring=32)
    jobs, writes = [], []
    for number in range(256):
        before = len(rig.link.updates)
        jobs.append(rig.start(f"job{number}", max_window=32))
        writes.append(len(rig.link.updates) - before)
        if number % 32 == 0:
            rig.tick()
    rig.tick()
    assert max(writes[16:]) <= writes[0] + 4
    assert all(rig.summed(ranks, [0]) for ranks in jobs)
    for ranks in jobs:
        rig.leave(ranks)
    assert (rig.entries(), rig.taken(), rig.status().slots.allocated) == ({}, set(), 0)


MINE = """\ufefffrom __future__ import annotations\r
from netsum_controller.policies import Fair, Policy\r
class Mine(Fair): pass\r
class Empty(Policy): pass\r
other = 3\r
"""


def test_a_policy_loads_from_a_file_or_by_entry_point(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(sys, "path", [*sys.path])  # Loading a file adds its folder.
    (tmp_path / "my_policies.py").write_text(MINE, encoding="utf-8")
    assert policies.load(f"{tmp_path}/my_policies.py:Mine").name == "mine"
    (package := tmp_path / "mine-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: mine\nVersion: 1\n")
    points = "[netsum.policies]\nours = my_policies:Mine\nbroken = my_policies:other\n"
    (package / "entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(tmp_path)
    assert set(policies.available()) == {*BUILT_IN, "ours"}
    assert "cannot load the policy broken" in caplog.text


def test_a_policy_file_imports_the_files_beside_it_and_not_another_policys(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name in ("one", "two"):
        (folder := tmp_path / name).mkdir()
        (folder / "policy_utils.py").write_text(f"NAME = {name!r}\ndef fail(): 1 / 0")
        (folder / "colorsys.py").write_text("raise SystemExit('an installed module is replaced')")
        source = f"{MINE}import colorsys, policy_utils\nMine.name = policy_utils.NAME\n"
        (folder / "mine.py").write_text(source, encoding="utf-8")
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    for name in ("one", "two", "one"):
        assert policies.load(f"{tmp_path}/{name}/mine.py:Mine").name == name
    (tmp_path / "two/mine.py").write_text("import policy_utils; policy_utils.fail()")
    with pytest.raises(InvalidError, match=r"policy_utils.py, line 2"):
        policies.load(f"{tmp_path}/two/mine.py:Mine")


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("mine.py", "FILE.py:Class"),
        ("lost.py:Mine", "No such file"),
        ("mine.py:Yours", "no class named Yours"),
        ("mine.py:other", "not a subclass"),
        ("mine.py:Empty", "no allocate method"),
        ("typo.py:Mine", "SyntaxError"),
    ],
)
def test_a_policy_file_that_cannot_be_used(tmp_path, spec, cause):
    (tmp_path / "mine.py").write_text(MINE, encoding="utf-8")
    (tmp_path / "typo.py").write_text("class Mine(")
    with pytest.raises(InvalidError, match=cause):
        policies.load(f"{tmp_path}/{spec}")


@pytest.mark.parametrize(("least", "others"), [(0, 64), (3000, 64), (12800, 18)])
def test_among_many_jobs_one_minimum_does_not_take_the_others_ranges(least, others):
    jobs = tuple(
        JobView(
            name=str(n),
            world_size=2,
            age=0,
            demand=64,
            hints=Hints(),
            settings=Settings(min_slots=0 if n else least),
            usage=Usage(),
            share=Share(),
        )
        for n in range(200)
    )
    shares = policies.Fair().allocate(View(16384, jobs)).values()
    assert [s.slots - s.borrowed for s in shares] == [least or 64] + [others] * 199
