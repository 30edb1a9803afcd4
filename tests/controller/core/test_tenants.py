"""Teams keep apart in the core: names, leases, room, what they see, and revoked tokens."""

import re
from dataclasses import replace

import pytest
from controller.core.rig import Rig

from netsum_controller.errors import ConflictError, FullError, NotFoundError, RevokedError
from netsum_controller.jobs import admission
from netsum_controller.server.access import views
from netsum_controller.server.access.rights import Rights
from netsum_controller.state import Verdict
from netsum_protocol.v1 import controller_pb2 as pb


def join(rig, job, rank, token, **fields):
    request = rig.request(job, rank, **fields)
    return request, rig.core.join(request, rig.now, token=token)


def resumed(request, membership, **changes):
    again = pb.JoinRequest(resume=membership)
    again.MergeFrom(request)
    again.MergeFrom(pb.JoinRequest(**changes))
    return again


def tenant(team, *jobs):
    return Rights("a tenant", token="id", team=team, jobs=jobs)


def test_two_teams_that_ask_for_one_name_never_share_a_job():
    rig = Rig()
    first = rig.join("train", 0, team="red")
    rig.start("train", team="blue")
    assert not first.membership
    assert [(job.name, job.team) for job in rig.status().jobs] == [("train~2", "blue")]
    rig.start("other", team="red", launch="known")
    with pytest.raises(ConflictError, match="in use by another launch"):
        rig.join("other", group="more", team="blue", launch="known")


def test_a_lease_is_regained_only_into_a_job_of_the_same_team():
    rig = Rig()
    theirs, mine = rig.start("a", team="red"), rig.start("b", team="blue", group="more")
    rig.leave([theirs[0], *mine])
    with pytest.raises(ConflictError, match="gone to another job"):
        rig.core.regain(resumed(theirs[0].request, theirs[0].membership, team="blue"), 0)
    rig.core.regain(resumed(mine[0].request, mine[0].membership, job="a"), 0)
    jobs = [(job.name, job.team, job.groups) for job in rig.status().jobs]
    assert jobs == [("a", "red", 1), ("a~2", "blue", 1)]


def test_a_teams_waiting_groups_and_ranks_are_limited(monkeypatch):
    monkeypatch.setattr(admission, "MAX_WAITING_GROUPS", 3)
    monkeypatch.setattr(admission, "MAX_WAITING_RANKS", 30)
    rig = Rig()
    for name in "abc":
        rig.join(name, team="red")
    rig.join("large", world_size=29, team="blue")
    for team in ("red", "blue"):
        with pytest.raises(FullError, match=f"team '{team}' may have 3 groups waiting"):
            rig.join("more", team=team)
    assert rig.start("more", team="green") and rig.join("a", 1, team="red").membership


def test_a_teams_many_jobs_leave_another_its_whole_ring():
    rig = Rig(ring=1 << 14)
    rings = [rig.start(f"red:{n}", team="red")[0].membership.ring for n in range(20)]
    assert rig.start("blue:a", team="blue")[0].membership.ring == rings[0] > rings[-1]


def test_a_tenant_sees_no_name_of_another_team():
    rig, rights = Rig(), tenant("red", "*")
    rig.leave(rig.start("reused", team="red"))
    rig.leave(rig.start("reused", world_size=3, team="blue"))
    for name, team in (("mine", "red"), ("ours", "red"), ("secret1", "blue"), ("secret2", "")):
        rig.start(name, team=team)
        rig.join(f"{name}-waits", team=team)
    rig.core.update_team("red", {"max_slots": "8"}, 0)
    for name in ("later", "blue:secret3"):
        rig.core.update_job(name, {"weight": "2"}, 0)
    rig.core.status(0)
    job = rig.core.state.jobs["mine"]
    job.preempted_by = {"ours": 1, "secret1": 2, "secret2": 4}
    job.verdict = Verdict("short_of_slots", "Job 'secret1' has the slots.", rival="secret1")

    status, detail = (
        views.status(rig.core, rights, 0),
        views.job_detail(rig.core, rights, "mine", 0),
    )
    update = views.update(rig.core, rights, 0, 0)
    assert update.events and not re.search("secret|blue", f"{status}{detail}{update}")
    assert [each.name for each in (*status.jobs, *status.recent)] == ["mine", "ours", "reused"]
    assert [each.job for each in status.waiting] == ["mine-waits", "ours-waits"]
    assert [(team.name, team.settings.max_slots) for team in status.teams] == [("red", 8)]
    assert [each.job for each in status.stored_settings] == ["later"]
    assert detail.preempted_by == {"ours": 1, "a job of another team": 6}
    assert detail.job.verdict.text == "A job of another team has the slots."
    reused = views.job_detail(rig.core, rights, "reused", 0)
    assert (reused.job.world_size, {event.team for event in reused.events}) == (2, {"red"})
    with pytest.raises(NotFoundError):
        views.job_detail(rig.core, rights, "secret2", 0)
    assert "secret1" in str(views.job_detail(rig.core, replace(rights, viewer=True), "mine", 0))


def test_a_tenant_cannot_fail_another_teams_job():
    rig = Rig()
    rig.start("a", team="red", launch="known")
    with pytest.raises(NotFoundError):
        rig.core.fail(pb.FailRequest(job="a", launch="known"), 0, "blue")
    rig.core.fail(pb.FailRequest(job="a", launch="known"), 0, "red")
    assert rig.job("a").failure


def test_a_revoked_tokens_jobs_end_whole_and_cannot_come_back():
    rig = Rig()
    kept = [join(rig, "kept", rank, "good", team="red")[1] for rank in range(2)]
    entries = rig.entries().keys()
    ranks = [join(rig, "mixed", n, token, team="red") for n, token in enumerate(("bad", "good"))]
    _, further = join(rig, "mixed", 0, "good", team="red", group="more")
    _, new = join(rig, "new", 0, "bad", team="red")
    _, patient = join(rig, "patient", 0, "good", team="red")
    rig.core.revoke("bad", 0)

    status = rig.status()
    assert [(job.name, job.failure) for job in status.jobs] == [("kept", "")]
    (ended,) = status.recent
    assert (ended.name, ended.failure) == ("mixed", "its token was revoked")
    assert (ended.verdict.cause, ended.verdict.text) == ("failed", ended.failure)
    assert rig.entries().keys() == entries
    assert isinstance(further.error, RevokedError) and isinstance(new.error, RevokedError)
    assert not patient.error and rig.core.job_of_lease(kept[0].member.lease)
    request, waiter = ranks[1]
    with pytest.raises(RevokedError):
        rig.core.regain(resumed(request, waiter.membership), 0, "good")
    with pytest.raises(RevokedError):
        join(rig, "late", 0, "bad")
    again = [join(rig, "mixed", rank, "good", team="red")[1] for rank in range(2)]
    assert again[0].membership and not rig.job("mixed").failure
