"""Keeps a controller's State in SQLite.

The format is a promise to later releases. Rows hold JSON, whose unknown fields are ignored and
whose missing ones take their defaults, so a new field with a default needs no new version, provided
that an older release may drop it. Any other change to this file, to state.py or to the policies'
records that it holds raises VERSION and converts older files.
"""

import errno
import fcntl
import os
import shutil
import sqlite3
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from netsum_controller.errors import InvalidError
from netsum_controller.policies import Settings
from netsum_controller.state import Changes, Event, JobState, State, Team
from netsum_os.files import PRIVATE, make_private_folder, write_whole

_T = TypeVar("_T")

FILE = "state.sqlite"
VERSION = 2
_ROOM_TO_OPEN = 1 << 20
_APPLICATION = int.from_bytes(b"nsum", "big")
_SCHEMA = f"""
    PRAGMA application_id = {_APPLICATION};
    PRAGMA user_version = 1;
    CREATE TABLE facts (name TEXT PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE jobs (name TEXT PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE recent (number INTEGER PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE events (number INTEGER PRIMARY KEY, json TEXT NOT NULL);
"""
_MIGRATIONS = {
    1: """
        CREATE TABLE teams (name TEXT PRIMARY KEY, json TEXT NOT NULL);
        CREATE TABLE settings (name TEXT PRIMARY KEY, json TEXT NOT NULL);
    """,
}
"""What turns each version into the next. A new file takes the same steps."""
_KEYS = {
    "facts": "name",
    "jobs": "name",
    "recent": "number",
    "events": "number",
    "teams": "name",
    "settings": "name",
}


@dataclass(frozen=True)
class StartOptions:
    """How the controller was last started."""

    listen: str | None = None
    advertise: str | None = None
    web: str | None = None
    policy: str | None = None
    """As it was given then. The State has the policy in force."""
    slots: int | None = None
    build: dict[str, int] = field(default_factory=dict)
    """The data plane's sizes that stored jobs depend on."""
    udp_ports: dict[int, int] = field(default_factory=dict)
    lease_seconds: float | None = None
    tls: bool = False
    allow_jobs: tuple[str, ...] = ()
    allow_viewers: tuple[str, ...] = ()


class Store:
    """A controller's state in a folder.

    It holds the folder against other controllers until it is closed. One caller at a time.

    A folder that cannot be used raises InvalidError, and its file is left as it was.
    """

    state: State
    launch: StartOptions
    """Stored with the next change."""
    teamless: list[JobState]
    """The state's jobs that were stored before jobs had teams."""

    def __init__(self, folder: Path | str) -> None:
        self.path = Path(folder) / FILE
        with ExitStack() as stack:
            try:
                stack.callback(os.close, _lock(self.path.parent))
                if not self.path.exists():
                    _create(self.path)
                version = self._load()
                self._db = stack.enter_context(
                    closing(sqlite3.connect(self.path, check_same_thread=False))
                )
                # Some file systems find that they are full only when they are synced.
                self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
                for old in range(version, VERSION):
                    self._db.executescript(
                        f"BEGIN; {_MIGRATIONS[old]} PRAGMA user_version = {old + 1}; COMMIT;"
                    )
            except OSError as error:
                raise InvalidError(f"cannot keep state in {folder}: {error.strerror}") from None
            except sqlite3.Error as error:
                raise InvalidError(f"cannot keep state in {self.path}: {error}") from None
            self._stack = stack.pop_all()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stack.close()

    def save(self, state: State, changes: Changes) -> None:
        """Writes all of the changes or none. The time does not grow with the jobs that run."""
        facts = {key: value for key, value in vars(state).items() if key not in _KEYS}
        with self._db as db:
            self._put("facts", "state", facts)
            self._put("facts", "launch", self.launch)
            for name in changes.jobs:
                if name in state.jobs:
                    self._put("jobs", name, state.jobs[name])
                else:
                    db.execute("DELETE FROM jobs WHERE name = ?", (name,))
                    # A lent switch gives its last counts after the job has ended.
                    for job in [job for job in state.recent if job.name == name][-1:]:
                        self._put("recent", job.number, job)
            if changes.recent:
                stored = {number for (number,) in db.execute("SELECT number FROM recent")}
                recent = {job.number: job for job in state.recent}
                for number in stored - recent.keys():
                    db.execute("DELETE FROM recent WHERE number = ?", (number,))
                for number, job in recent.items():
                    # A failure may be reported late, when the name has been run again.
                    if number not in stored or (job.failure and job.name in changes.jobs):
                        self._put("recent", number, job)
            for event in changes.events:
                self._put("events", event.number, event)
            for number in changes.dropped_events:
                db.execute("DELETE FROM events WHERE number = ?", (number,))
            self._put_named("teams", state.teams, changes.teams)
            self._put_named("settings", state.settings, changes.settings)

    def _put_named(self, table: str, values: Mapping[str, object], names: set[str]) -> None:
        for name in names:
            if name in values:
                self._put(table, name, values[name])
            else:
                self._db.execute(f"DELETE FROM {table} WHERE name = ?", (name,))

    def _put(self, table: str, key: str | int, value: object) -> None:
        statement = f"REPLACE INTO {table} ({_KEYS[table]}, json) VALUES (?, ?)"
        self._db.execute(statement, (key, to_json(value).decode()))

    def _load(self) -> int:
        """Reads the state, and returns the file's version."""
        advice = "It was left as it is. Restore it, or move its folder away to start afresh"
        try:
            # Read-only, so that not even closing it writes to a file that is refused.
            with closing(
                sqlite3.connect(f"{self.path.absolute().as_uri()}?mode=ro", uri=True)
            ) as db:
                version = self._check(db)
                self.state, self.launch = _read(db, version)
                self.teamless = _teamless(db, self.state)
                return version
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, (error.title, *first["loc"])))
            raise InvalidError(
                f"{self.path} is damaged ({where}: {first['msg']}). {advice}"
            ) from None
        except sqlite3.DatabaseError as error:
            # Even a reader needs room, for the index of the log.
            if "disk" in str(error) and shutil.disk_usage(self.path).free < _ROOM_TO_OPEN:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None
            raise InvalidError(
                f"{self.path} is damaged or unreadable ({error}). {advice}"
            ) from None

    def _check(self, db: sqlite3.Connection) -> int:
        def pragma(name: str) -> Any:
            return db.execute(f"PRAGMA {name}").fetchone()[0]

        if pragma("application_id") != _APPLICATION:
            raise sqlite3.DatabaseError("it is not netsum's state")
        if not 1 <= (version := int(pragma("user_version"))) <= VERSION:
            raise InvalidError(
                f"{self.path} has format version {version}, and this netsum reads versions 1 to "
                f"{VERSION}. It was left as it is. Use the newer netsum that wrote it"
            )
        if (verdict := pragma("integrity_check")) != "ok":
            raise sqlite3.DatabaseError(" ".join(str(verdict).split())[:200])
        return version


def _lock(folder: Path) -> int:
    """The kernel drops the lock when the process dies."""
    make_private_folder(folder)
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise InvalidError(f"the state in {folder} is in use by another controller") from None
    return descriptor


def _create(path: Path) -> None:
    """It appears whole, so an empty or partial file is always damage."""
    draft = path.with_suffix(".draft")
    # A log left by a deleted file would be replayed into the new one.
    for stale in (f"{path}-wal", f"{path}-shm", f"{draft}-journal"):
        Path(stale).unlink(missing_ok=True)
    write_whole(draft, b"", PRIVATE)
    try:
        with closing(sqlite3.connect(draft)) as db:
            db.executescript(f"BEGIN; {_SCHEMA} COMMIT;")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _teamless(db: sqlite3.Connection, state: State) -> list[JobState]:
    rows = db.execute("SELECT json FROM jobs UNION ALL SELECT json FROM recent")
    stored = (from_json(text) for (text,) in rows)
    numbers = {job.get("number", 0) for job in stored if "team" not in job}
    return [job for job in (*state.jobs.values(), *state.recent) if job.number in numbers]


def _read(db: sqlite3.Connection, version: int) -> tuple[State, StartOptions]:
    def rows(table: str) -> list[str]:
        return [text for (text,) in db.execute(f"SELECT json FROM {table} ORDER BY rowid")]

    def named(table: str, kind: type[_T]) -> dict[str, _T]:
        parse = TypeAdapter(kind).validate_json
        return {name: parse(text) for name, text in db.execute(f"SELECT name, json FROM {table}")}

    facts = dict(db.execute("SELECT name, json FROM facts"))
    state = TypeAdapter(State).validate_json(facts.get("state", "{}"))
    job = TypeAdapter(JobState).validate_json
    state.jobs = {j.name: j for j in sorted(map(job, rows("jobs")), key=lambda j: j.number)}
    state.recent = sorted(map(job, rows("recent")), key=lambda j: j.finished or 0.0)
    state.events = list(map(TypeAdapter(Event).validate_json, rows("events")))
    if version > 1:
        state.teams, state.settings = named("teams", Team), named("settings", Settings)
    return state, TypeAdapter(StartOptions).validate_json(facts.get("launch", "{}"))
