"""What release 0.1.0 (commit 5220d2c) stored opens whole.

released-state.tar.xz is never made again. That release's `netsum up --state --tls` was killed with
SIGKILL under three jobs, after two others had ended and an operator had changed the policy and the
jobs' settings. Beside its folders are its last `netsum status --json` and the tokens that it made.
"""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from controller.core.rig import Rig, pipeline
from pydantic_core import to_jsonable_python

from netsum_controller import Store, policies
from netsum_controller.jobs import settings
from netsum_controller.server.access.rights import Rights
from netsum_controller.server.access.teamless import give_teams
from netsum_controller.server.access.tokens import Grant, Tokens
from netsum_controller.state import JobState
from netsum_controller.storage.resuming import checked_build, choose_policy
from netsum_controller.storage.store import FILE, StartOptions
from netsum_protocol.launches import REVOKED
from netsum_protocol.v1 import controller_pb2 as pb


@pytest.fixture
def released(tmp_path):
    with tarfile.open(Path(__file__).with_name("released-state.tar.xz")) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (tmp_path / member.name).parent.mkdir(0o700, parents=True, exist_ok=True)
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    return tmp_path


def leaves(value, *path):
    """Every value, with the keys that lead to it."""
    if not isinstance(value, dict | list):
        return {(*path, value)}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf for key, item in items for leaf in leaves(item, *path, str(key))}


def test_every_stored_value_is_read(released):
    copy = shutil.copytree(released / "state", released / "copy")
    with closing(sqlite3.connect(copy / FILE)) as db:
        tables = [
            name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type='table'")
        ]
        stored = leaves(
            {t: {k: json.loads(v) for k, v in db.execute(f"SELECT * FROM {t}")} for t in tables}
        )
    assert ("jobs", "vision", "settings", "max_slots", 32) in stored and len(stored) > 500
    for _ in ("as it was left", "after this release has opened it"):
        with Store(released / "state") as store:
            state = store.state
            read = {
                "facts": {"state": state, "launch": store.launch},
                "jobs": state.jobs,
                "recent": {job.number: job for job in state.recent},
                "events": {event.number: event for event in state.events},
            }
        assert stored - leaves(to_jsonable_python(read)) == set()


def test_its_jobs_go_on_under_its_policy(released):
    before = json.loads((released / "status.json").read_text())
    with Store(released / "state") as store:
        policy = choose_policy(None, store.state, store.launch).policy
        rig = Rig(slots=store.launch.slots, policy=policy, state=store.state, on_change=store.save)
        assert checked_build(pipeline(), store) == store.launch.build
        status = rig.status()
        groups = [group for job in store.state.jobs.values() for group in job.groups.values()]
        members = [member for group in groups for member in group.members]
        assert sum(key.table == "members" for key in rig.entries()) == len(members) == 8
        for lease in (member.lease for member in members if not member.left):
            assert rig.core.renew(pb.RenewRequest(lease=lease), 0).window
        rig.start("a new job")
    assert rig.core.policy == policies.Fair(borrow=False)
    names = ("name", "launch", "world_size", "slots", "evicted", "retransmits", "failure")
    for found, wanted in ((status.jobs, before["jobs"]), (status.recent, before["recent"])):
        assert [[getattr(job, name) for name in names] for job in found] == [
            [job[name] for name in names] for job in wanted
        ]


def test_it_keeps_teams_and_settings_once_it_is_migrated(released):
    with Store(released / "state") as store:
        rig = Rig(slots=store.launch.slots, state=store.state, on_change=store.save)
        rig.core.update_team("red", {"max_slots": "16"}, 0)
        rig.core.update_job("vision", {"priority": "9"}, 0)
    with Store(released / "state") as store:
        assert store.state.teams["red"].max_slots == 16
        settings = store.state.settings["vision"]
        assert (settings.priority, settings.max_slots) == (9, 32)


def test_its_job_would_come_back_from_a_lost_lease_with_its_settings(released):
    with Store(released / "state") as store:
        rig = Rig(slots=store.launch.slots, state=store.state, on_change=store.save)
        rig.core.extend_leases(0)
        rig.tick(1)
    with Store(released / "state") as store:
        (ended,) = [job for job in store.state.recent if job.name == "vision"]
        assert settings.returning(store.state.settings, ended).max_slots == 32


def test_its_tokens_allow_what_they_did(released):
    tokens = json.loads((released / "tokens.json").read_text())
    grants = {role: Tokens(released / "tls").grant(token) for role, token in tokens.items()}
    assert {role: (grant.role, grant.team, grant.names) for role, grant in grants.items()} == {
        "operator": ("operator", "", []),
        "viewer": ("viewer", "", []),
        "job": ("job", "vision", ["vision"]),
    }


def test_its_jobs_get_their_teams(released):
    tokens = Tokens(released / "tls")
    (grant,) = [each for each in tokens.grants() if each.role == "job"]
    tokens.create("job", "*")
    with Store(released / "state") as store:
        state = store.state
        assert len(store.teamless) == len(state.jobs) + len(state.recent) == 5
        give_teams(store.teamless, tokens, store.launch)
        assert {job.name: job.team for job in store.teamless if job.team} == {"vision": "vision"}
        rig = Rig(slots=store.launch.slots, state=state, on_change=store.save)
        (group,) = state.jobs["vision"].groups.values()
        rights, lease = Rights.of_token(grant), group.members[0].lease
        assert rights.allows(pb.RenewRequest(), [rig.core.job_of_lease(lease)])
        rig.core.renew(pb.RenewRequest(lease=lease), 0, rights.caller)
        rig.core.revoke(grant.id, 0)
    with Store(released / "state") as store:
        (ended,) = [job for job in store.state.recent if job.name == "vision"]
        assert (ended.name, ended.team, ended.failure) == ("vision", "vision", REVOKED)
        assert ended not in store.teamless and len(store.state.jobs) == 2


def test_a_guests_job_gets_the_guests_team():
    jobs = [JobState(name, "", 0) for name in ("alice:a:b", "own")]
    give_teams(jobs, None, StartOptions(allow_jobs=("all",)))
    assert [job.team for job in jobs] == ["alice", ""]


@pytest.mark.parametrize(("name", "other"), [("a*", "ab"), ("a[bc]", "ab"), ("red:?", "red:a")])
def test_the_name_in_its_token_is_no_pattern(released, name, other):
    stored = (json.loads(path.read_text()) for path in (released / "tls/tokens").iterdir())
    (old,) = [each for each in stored if each["job"]]
    rights = Rights.of_token(Grant.model_validate_json(json.dumps(old | {"job": name})))
    assert rights.owns(name, name) and rights.owns(f"{name}~2", name) and not rights.covers(other)
