"""The state's file: what it keeps, what it refuses, and that its first format stays readable."""

import json
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest
from controller.core.rig import Rig, pipeline

from netsum_controller import InvalidError, Pipeline, Store, policies
from netsum_controller.recorder import MAX_EVENTS
from netsum_controller.state import Changes, State
from netsum_controller.storage.resuming import checked_build, choose_policy
from netsum_controller.storage.store import FILE, StartOptions
from netsum_pipelines import P4INFO, SHIPPED_WORDS, shipped
from netsum_protocol.v1 import controller_pb2 as pb

VERSION_1 = Path(__file__).with_name("state-version-1.sql").read_text(encoding="utf-8")


def execute(folder, script):
    with closing(sqlite3.connect(folder / FILE)) as db:
        db.executescript(script)


def rig_on(store):
    return Rig(slots=64, state=store.state, on_change=store.save)


def test_what_was_stored_is_read_back(tmp_path):
    folder = tmp_path / "new folder?#%41" / "état"
    with Store(folder) as store:
        rig = rig_on(store)
        for number in range(70):
            rig.leave(rig.start(f"ended {number}"), failure=pb.Failure(detail="out of memory"))
        for name in ("zebra", "'); DROP TABLE jobs; --", "évincé"):
            rig.start(name)
        rig.core.set_policy(policies.create("static", {"slots_per_job": 8}), rig.now)
        rig.core.update_job("zebra", {"weight": "3"}, rig.now)
        rig.core.evict_job("évincé", rig.now)
        for name in ("kept", "reset"):
            rig.core.update_job(name, {"max_slots": "8"}, rig.now)
            rig.core.update_team(name, {"weight": "2"}, rig.now)
        rig.core.update_job("reset", {"max_slots": "default"}, rig.now)
        rig.core.update_team("reset", {"weight": "default"}, rig.now)
        for _ in range(MAX_EVENTS):
            rig.core.log(rig.now, "job", "noise", "zebra")
        rig.tick()
        assert not rig.status().warnings
        assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
    with Store(folder) as again:
        assert again.state == store.state
        assert (set(again.state.teams), set(again.state.settings)) == ({"kept"}, {"kept", "zebra"})
        assert list(again.state.jobs) == list(store.state.jobs)


def test_a_join_writes_no_more_rows_beside_many_jobs(tmp_path):
    with Store(tmp_path) as store:
        rig, rows = Rig(state=store.state, on_change=store.save), []
        for number in range(64):
            before = store._db.total_changes
            rig.start(f"job {number}")
            rows.append(store._db.total_changes - before)
    assert 0 < max(rows[32:]) <= max(rows[:4])


def test_a_file_of_version_1_opens_and_its_jobs_go_on(tmp_path):
    """That file is never regenerated: users have others like it."""
    execute(tmp_path, VERSION_1)
    with Store(tmp_path) as store:
        assert store.launch.listen == "127.0.0.1:7000"
        lease = store.state.jobs["vision"].groups[2].members[0].lease
        rig = rig_on(store)
        status = rig.status()
        assert rig.entries() and rig.core.renew(pb.RenewRequest(lease=lease), 1.0).window
    assert (status.policy, rig.core.policy.slots_per_job) == ("static", 16)
    jobs = [(job.name, job.slots, job.settings.weight, job.evicted) for job in status.jobs]
    assert jobs == [("vision", 16, 3, False), ("speech", 0, 1, True)]
    assert [(job.name, job.failure) for job in status.recent] == [("done", "rank 0: out of memory")]
    assert store.state.events[0].job == "done"


def stored_values(folder):
    """Every value in the facts and the running jobs, with the keys that lead to it."""

    def leaves(value, *path):
        if not isinstance(value, dict | list):
            return {(*path, value)}
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {leaf for key, item in items for leaf in leaves(item, *path, key)}

    with closing(sqlite3.connect(folder / FILE)) as db:
        rows = db.execute("SELECT name, json FROM facts UNION SELECT name, json FROM jobs")
        return leaves({name: json.loads(text) for name, text in rows})


def test_no_field_of_version_1_is_renamed_or_dropped(tmp_path):
    """Unknown fields are ignored, so such a change would lose data without an error."""
    execute(tmp_path, VERSION_1)
    before = stored_values(tmp_path)
    with Store(tmp_path) as store:
        store.save(store.state, Changes(jobs=set(store.state.jobs)))
    assert ("vision", "settings", "weight", 3.0) in before
    assert before - stored_values(tmp_path) == set()


def test_what_a_later_release_adds_is_ignored(tmp_path):
    execute(tmp_path, VERSION_1)
    with Store(tmp_path) as plain:
        pass
    added = (
        "CREATE TABLE later (x); ALTER TABLE jobs ADD COLUMN later;"
        "INSERT INTO facts VALUES ('later', '{}');"
    )
    for table in ("facts", "jobs", "recent", "events"):
        added += (
            f"""UPDATE {table} SET json = '{{"later":1,' || substr(json, 2) WHERE json != '{{}}';"""
        )
    added += """UPDATE jobs SET json = replace(json, '"rank":', '"later":[],"rank":');"""
    execute(tmp_path, added)
    with Store(tmp_path) as store:
        assert (store.state, store.launch) == (plain.state, plain.launch)
        store.save(store.state, Changes(jobs={"vision"}))


def overwrite(path, at):
    data = path.read_bytes()
    path.write_bytes(data[:at] + b"\xff" * 64 + data[at + 64 :])


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda path: execute(path.parent, "PRAGMA user_version = 3"), "format version 3"),
        (lambda path: execute(path.parent, "PRAGMA application_id = 0"), "not netsum's"),
        (
            lambda path: execute(path.parent, "UPDATE jobs SET json = '{}'"),
            r"damaged \(JobState\.name",
        ),
        (lambda path: execute(path.parent, "DROP TABLE events"), "damaged"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: path.write_text("some notes\n" * 100), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:6000]), "damaged"),
        (lambda path: overwrite(path, 8192), "damaged"),
    ],
    ids=["newer", "foreign", "bad row", "no table", "empty", "text", "cut short", "bad page"],
)
def test_a_file_that_cannot_be_used_is_named_and_left_alone(tmp_path, harm, cause):
    execute(tmp_path, VERSION_1 + "PRAGMA journal_mode = WAL;")
    harm(tmp_path / FILE)
    before = (tmp_path / FILE).read_bytes()
    with pytest.raises(InvalidError, match=f"{FILE}.*{cause}"):
        Store(tmp_path)
    assert (tmp_path / FILE).read_bytes() == before


def test_a_folder_serves_one_controller_at_a_time(tmp_path):
    with Store(tmp_path), pytest.raises(InvalidError, match="in use by another controller"):
        Store(tmp_path)
    Store(tmp_path).close()
    with pytest.raises(InvalidError, match="not a folder"):
        Store(tmp_path / FILE)


def test_stored_jobs_refuse_another_build(tmp_path):
    execute(tmp_path, VERSION_1)
    other = min(set(SHIPPED_WORDS) - {pipeline().words})
    with Store(tmp_path) as store:
        checked_build(pipeline(), store)
        with pytest.raises(InvalidError, match=f"words, not {other}"):
            checked_build(Pipeline.load(shipped(other) / P4INFO), store)


@pytest.mark.parametrize(
    ("given", "chosen"), [(None, "fair"), ("static", "fair"), ("fcfs", "fcfs")]
)
def test_only_another_policy_flag_replaces_a_live_change(given, chosen):
    choice = choose_policy(given, State(policy="fair"), StartOptions(policy="static"))
    assert (choice.policy.name, choice.given) == (chosen, given or "static")
