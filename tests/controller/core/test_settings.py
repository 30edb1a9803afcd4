"""Settings that outlive their jobs, and the groups that a team may hold."""

import pytest
from controller.core.rig import Rig, pipeline
from controller.core.test_lease_recovery import regain

from netsum_controller.errors import FullError, InvalidError, NotFoundError
from netsum_controller.jobs import settings
from netsum_controller.policies import Settings


def test_a_cap_holds_before_a_job_starts_and_when_it_starts_again():
    rig = Rig(slots=64)
    assert not rig.core.update_job("red", {"max_slots": "16"}, 0).shares
    for _ in range(2):
        ranks = rig.start("red")
        assert rig.job("red").slots == 16
        rig.leave(ranks)
    rig.core.update_job("red", {"max_slots": "default"}, 0)
    rig.start("red")
    assert rig.job("red").slots == 64 and not rig.status().stored_settings


def test_every_launch_of_a_name_has_its_cap_and_only_one_its_minimum():
    rig = Rig(slots=64)
    rig.core.update_job("red", {"max_slots": "16", "min_slots": "8"}, 0)
    for name, launch in (("red", "~a"), ("red", "~b"), ("red~2", "~c")):
        rig.start(name, launch=launch)
    rig.core.update_job("red~2", {"weight": "3"}, 0)
    rig.core.update_job("red", {"max_slots": "8"}, 0)
    found = {j.name: (j.slots, j.settings.min_slots, j.settings.weight) for j in rig.status().jobs}
    assert found == {"red": (8, 8, 1), "red~2": (8, 0, 3), "red~2~2": (8, 0, 1)}
    assert [each.job for each in rig.status().stored_settings] == ["red"]
    with pytest.raises(NotFoundError, match="all the launches of 'red'"):
        rig.core.update_job("red~3", {"weight": "3"}, 0)


def test_a_launch_that_regains_its_lease_has_its_own_settings_and_those_stored_meanwhile():
    rig = Rig(slots=64)
    rig.core.update_job("red", {"max_slots": "16", "priority": "9"}, 0)
    launches = [rig.start("red", 1, launch=launch) for launch in ("~a", "~b")]
    rig.core.update_job("red~2", {"max_slots": "4"}, 0)
    rig.tick(6)
    assert not rig.status().jobs
    rig.core.update_job("red", {"weight": "3", "priority": "default"}, rig.now)
    for (rank,) in launches:
        regain(rig, rank)
    assert {name: job.settings for name, job in rig.core.state.jobs.items()} == {
        "red": Settings(weight=3, max_slots=16),
        "red~2": Settings(weight=3, max_slots=4),
    }


@pytest.mark.parametrize(
    ("name", "texts", "cause"),
    [
        ("red", {}, "give at least one of weight"),
        ("red", {"min_slots": "1"}, "a team has no setting 'min_slots'"),
        ("red", {"weight": "nan"}, "weight is a number"),
        ("red", {"weight": "2", "max_priority": "256"}, "from 2 to 255"),
        (" ", {"weight": "2"}, "a team's name"),
        ("a\nb", {"weight": "2"}, "a team's name"),
    ],
)
def test_a_bad_change_to_a_team_changes_nothing(name, texts, cause):
    rig = Rig()
    with pytest.raises(InvalidError, match=cause):
        rig.core.update_team(name, texts, 0)
    assert not rig.status().teams


def test_stored_settings_have_a_limit(monkeypatch):
    monkeypatch.setattr(settings, "MAX_STORED", 1)
    rig = Rig()
    rig.core.update_team("b", {"weight": "2"}, 0, dry_run=True)
    rig.core.update_team("a", {"weight": "2"}, 0)
    with pytest.raises(FullError, match="1 teams have settings"):
        rig.core.update_team("b", {"weight": "2"}, 0)
    assert rig.core.update_team("a", {"max_slots": "2"}, 0).settings.weight == 2


def test_a_team_keeps_to_its_groups_and_waits_for_its_own_jobs():
    rig = Rig()
    rig.core.update_team("red", {"max_groups": "1"}, 0)
    first = rig.start("a", team="red")
    with pytest.raises(FullError, match="max_groups=1"):
        rig.start("b", team="red")
    own = rig.join("a", world_size=1, group="more", team="red", queue=True)
    assert "own groups leave none" in str(own.error)
    rig.start("c", team="blue")
    queued = rig.join("b", world_size=1, team="red", queue=True)
    assert not queued.membership
    rig.leave(first)
    assert queued.membership
    assert [(t.name, t.jobs, t.groups) for t in rig.status().teams] == [
        ("blue", 1, 1),
        ("red", 1, 1),
    ]


def test_teams_with_no_limit_leave_room_for_the_next():
    rig, held = Rig(slots=0), dict.fromkeys("abc", 0)
    for team in held:
        with pytest.raises(FullError, match="to other teams"):
            for held[team] in range(pipeline().groups):
                rig.start(f"{team}{held[team]}", world_size=32, team=team)
    assert held["a"] > held["b"] > held["c"] > 1
