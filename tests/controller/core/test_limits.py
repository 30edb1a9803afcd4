"""The controller keeps every limit, whatever a policy returns or fails to."""

import threading
from itertools import combinations
from random import Random

import pytest
from controller.core.rig import Rig
from controller.core.test_policies import update
from controller.core.test_team_slots import laid_on, set_team

from netsum_controller import InvalidError, RefusedError, policies
from netsum_controller.policies import Baseline, Contest, Policy, Range, Share
from netsum_controller.slots import policy_timeout
from netsum_controller.slots.placement import slots_of
from netsum_controller.state import Team
from netsum_protocol.v1 import controller_pb2 as pb


class Greedy(Policy):
    """It reads no setting, and not even how many slots there are."""

    def allocate(self, view):
        assert all(job.name != "poison" for job in view.jobs), "poisoned"
        return {job.name: Share((Range(0, 32, 200, 55),)) for job in view.jobs}


@pytest.mark.parametrize("team", ["", "red"])
def test_max_slots_holds_under_a_policy_that_forgets_it(team):
    rig = Rig(policy=Greedy(), slots=32)
    ranks = rig.start("a", team=team)
    assert update(rig, "a", max_slots=4).shares[0].slots == 4
    assert rig.summed(ranks, range(128)) == 4
    rig.leave(ranks)
    assert rig.summed(rig.start("a", team=team), range(128)) == 4


def test_a_policy_that_fails_for_one_team_stops_no_limit_and_no_other_team():
    rig = Rig(policy=Greedy(), slots=32)
    red, _ = rig.start("r", team="red"), rig.start("poison", team="red")
    blue = rig.start("b", team="blue")
    assert "failed for team 'red'" in rig.status().warnings[0]
    assert [rig.summed(ranks, range(128)) for ranks in (red, blue)] == [16, 16]
    set_team(rig, "red", max_slots=8, max_priority=9)
    assert (rig.summed(red, range(128, 256)), rig.job("r").priority) == (8, 7)
    update(rig, "r", max_slots=2)
    assert rig.summed(red, range(256, 384)) == 2
    rig.core.evict_job("r", 0)
    assert rig.summed(red, range(384, 512)) == 0
    with pytest.raises(InvalidError, match="poisoned"):
        rig.core.set_policy(Greedy(), 0)


def test_teams_share_one_time_limit_and_those_that_block_starve_no_other(monkeypatch):
    free, waits, wait = threading.Event(), [], policy_timeout.wait

    class Stuck(policies.Fcfs):
        def allocate(self, view):
            if view.team.startswith("stuck"):
                free.wait()
            return super().allocate(view)

    def counted(calls, seconds):
        result = wait(calls, seconds)
        waits.append(0 if result.done else seconds)
        return result

    monkeypatch.setattr(policy_timeout, "wait", counted)
    rig = Rig(slots=64, policy_seconds=0.1)
    for name in ("stuck1", "stuck2", "stuck3"):
        rig.start(name, team=name)
    good = rig.start("good", team="good")
    rig.core._allocator.adopt(Stuck())
    try:
        for _ in range(8):
            waits.clear()
            rig.core.tick(0)
            assert sum(waits) <= 0.1
        assert not sum(waits) and "took over" in rig.status().warnings[0]
        assert rig.core.state.jobs["good"].share.ranges[0].hold
        set_team(rig, "stuck1", max_slots=4)
        assert (len(laid_on(rig, "stuck1")), rig.summed(good, range(128))) == (4, 16)
    finally:
        free.set()


def test_a_teams_limit_holds_at_every_moment_while_many_jobs_move():
    rig = Rig(slots=256, ring=128)
    rig.start("first", team="blue")
    set_team(rig, "red", max_slots=64)
    for number in range(40):
        rig.start(f"r{number}", team="red" if number < 36 else str(number))
        while True:
            assert len(laid_on(rig, "red")) <= 64
            if not rig.core.sweeps_pending:
                break
            rig.core.sweep()
    assert all(job.slots for job in rig.status().jobs)


def random_policy(random, slots):
    def part():
        first, priority = random.randint(0, slots), random.choice((2, 3, 127, 128, 200, 255))
        size, cap = random.randint(0, slots - first), random.randint(0, 255 - priority)
        return Range(first, size, priority, cap, random.random() < 0.3, random.random() < 0.3)

    def share():
        window, span = random.choices((None, None, 1, 24, 500), k=2)
        baseline = Baseline(contest=Contest.ALWAYS) if random.random() < 0.1 else None
        ranges = tuple(part() for _ in range(random.randint(0, 3)))
        return Share(ranges, window, baseline, random.random() < 0.2, span)

    class Wild(Policy):
        def allocate(self, view):
            assert {job.name[0] for job in view.jobs} <= {view.team or "o"}
            if view.jobs and random.random() < 0.1:
                raise RuntimeError("a bad day")
            return {job.name: share() for job in view.jobs if random.random() < 0.9}

    return Wild()


def check(state, slots, settled):
    """Blocks are what the switch's pages point at."""
    used, ordinary = {}, {}
    for job in state.jobs.values():
        team, settings = state.teams.get(job.team, Team()), job.settings
        blocks = [block for group in job.groups.values() for block in group.blocks]
        most = 0 if job.evicted else slots if settings.max_slots is None else settings.max_slots
        assert len(slots_of(blocks)) <= most and slots_of(blocks) <= set(range(slots))
        used.setdefault(job.team, set()).update(slots_of(blocks))
        favoured = settings.priority or settings.min_slots
        for block in blocks:
            top = team.max_priority or 255
            top = min(top, 127) if job.team and not favoured else top
            assert 2 <= block.priority <= block.priority + block.layer_cap <= top
            if block.tier is None:
                ordinary.setdefault(job.team, set()).update(slots_of([block]))
            else:
                assert block.hold and not job.share.baseline
                assert favoured or (block.priority, block.layer_cap) == (2, 0)
    for name, team in state.teams.items():
        assert team.max_slots is None or len(used.get(name, ())) <= team.max_slots
    assert not settled or not any(a & b for a, b in combinations(ordinary.values(), 2))


@pytest.mark.parametrize("seed", range(9))
def test_no_policy_team_or_order_of_events_breaks_a_limit(seed):
    random = Random(seed)
    slots = random.choice((1, 5, 24, 64, 100, 300))
    built_in = [*policies.BUILT_IN][seed % 4]
    rig = Rig(policy=random_policy(random, slots) if seed > 3 else built_in, slots=slots, ring=64)
    running = {}
    choices = {
        "weight": (0.001, 1, 3, 1000),
        "max_slots": (0, 1, 4, 20, 70),
        "max_priority": (2, 3, 50, 200),
        "priority": (2, 100, 128, 200, 255),
        "min_slots": (1, slots // 4),
    }
    for step in range(70):
        team, action = random.choice("orgb"), random.random()
        name, key = f"{team}{random.randrange(3)}", random.choice([*choices])
        texts = {key: str(random.choice((*choices[key], "default")))}
        try:
            if name not in running or action < 0.1:
                hints = pb.Hints(remaining_time=10 ** random.uniform(-9, 9))
                fields = {"group": str(step), "hints": hints, "max_window": random.choice((8, 64))}
                ranks = rig.start(name, team=team.strip("o"), **fields)
                running.setdefault(name, []).extend(ranks)
            elif action < 0.2:
                rig.leave(running.pop(name))
            elif action < 0.25:
                rig.core.evict_job(name, 0, restore=random.random() < 0.5)
            elif action < 0.55:
                ratio = random.choice((1 / 64, 8))
                for rank in running[name]:
                    rig.renew(rank, report=pb.Report(comm_ratio=ratio, path=random.randrange(99)))
                rig.tick()
            elif action < 0.75 and team != "o":
                rig.core.update_team(team, texts, 0)
            else:
                rig.core.update_job(name, texts, 0)
        except RefusedError:
            pass
        check(rig.core.state, slots, not rig.core._allocator.behind)
    for ranks in running.values():
        rig.summed(ranks[:2], range(4))
