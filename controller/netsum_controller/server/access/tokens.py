"""Bearer tokens. Each is a file named by the token's digest, so the token itself is never kept.

A revoked token's file stays under another suffix. So the controller can tell it from one that it
has never known, such as another controller's, whose jobs are not its to end.
"""

import glob
import os
import re
import secrets
from contextlib import suppress
from datetime import datetime, timezone
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError, model_validator

from netsum_controller.errors import InvalidError
from netsum_os.files import PRIVATE, make_private_folder, write_whole
from netsum_os.users import invoker, user_name
from netsum_protocol import pins
from netsum_protocol.channel import token_digest
from netsum_protocol.launches import MAX_NAME

Role = Literal["operator", "viewer", "job", "lender"]
MAX_TEAM = 64
MAX_PATTERNS = 64
_ID_LETTERS = 12
_LIVE, _REVOKED = ".json", ".revoked"


class Change(BaseModel, frozen=True):
    """When a token was revoked, and by which user of the controller's machine."""

    time: datetime
    user: str


class Grant(BaseModel, frozen=True):
    """What a token allows."""

    id: str
    role: Role
    team: str = ""
    prefix: str = ""
    """Begins the name of each of its jobs."""
    jobs: tuple[str, ...] = ()
    """Shell patterns for the rest of the name."""
    created: datetime
    creator: str = ""
    revocation: Change | None = None

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: Any) -> Any:
        """A token from before teams has one name, which is no pattern, and is a team of its own."""
        if isinstance(stored, dict) and isinstance(job := stored.get("job"), str) and job:
            return {**stored, "team": job, "jobs": [glob.escape(job)]}
        return stored

    def __str__(self) -> str:
        if self.role == "job":
            return f"token {self.id} of team {self.team}" if self.team else "the job's token"
        return f"{self.role} token {self.id}"

    @property
    def names(self) -> list[str]:
        return [self.prefix + pattern for pattern in self.jobs]


@lru_cache(4096)
def _read_once(path: str, *_version: int) -> Grant:
    return Grant.model_validate_json(Path(path).read_bytes())


def _read(path: str) -> Grant | None:
    """Every message of every stream asks, so a file is read only when it has changed."""
    try:
        found = os.stat(path)
        return _read_once(path, found.st_ctime_ns, found.st_size)
    except (OSError, ValidationError):
        return None


def _check_scope(jobs: tuple[str, ...], team: str | None) -> None:
    plain = team and team == team.strip() and team.isprintable() and ":" not in team
    if team is not None and not (plain and len(team) <= MAX_TEAM):
        raise InvalidError(
            f"a team's name is 1 to {MAX_TEAM} printable characters, with no colon, and no space "
            "at either end"
        )
    if len(jobs) > MAX_PATTERNS:
        raise InvalidError(f"a token has at most {MAX_PATTERNS} names or patterns")
    for job in jobs or ([] if team else [""]):
        if not (job.strip() and len(job) <= MAX_NAME and job.isprintable()):
            raise InvalidError(
                f"a job's token needs a name of 1 to {MAX_NAME} printable characters"
            )
        if not team and ":" in job and re.search(r"[*?]", job):
            raise InvalidError(f"{job!r} would match a team's jobs: name the team with --team")


class Tokens:
    """The tokens of a TLS folder. Changes apply to a running controller at once."""

    def __init__(self, tls: Path) -> None:
        self._folder = tls / "tokens"

    def create(
        self, role: Role = "operator", *jobs: str, team: str | None = None
    ) -> tuple[str, Grant]:
        """A new token. It pins the folder's authority, if netsum has made one there.

        With a team, its jobs are named TEAM:NAME, for any NAME unless jobs has patterns. Without
        one they have no prefix, and their team is named after the first pattern.
        """
        if role == "job":
            _check_scope(jobs, team)
        elif jobs or team is not None:
            raise InvalidError(f"a {role}'s token has no team and no job")
        prefix = f"{team}:" if team else ""
        token = f"netsum_{secrets.token_urlsafe(32)}{self._pin()}"
        digest = token_digest(token)
        grant = Grant(
            id=digest[:_ID_LETTERS],
            role=role,
            team=team or (jobs[0] if jobs else ""),
            prefix=prefix,
            jobs=tuple(job.removeprefix(prefix) for job in jobs) or (("*",) if team else ()),
            created=datetime.now(timezone.utc),
            creator=user_name(invoker()),
        )
        try:
            make_private_folder(self._folder.parent)
            make_private_folder(self._folder)
            _write(self._folder / f"{digest}{_LIVE}", grant)
        except OSError as error:
            reason = f"cannot keep a token in {self._folder.parent}: {error.strerror}"
            raise InvalidError(reason) from None
        return token, grant

    def grant(self, token: str | None) -> Grant | None:
        return _read(f"{self._folder}/{token_digest(token or '')}{_LIVE}")

    def revoked_grant(self, token: str) -> Grant | None:
        """What the token allowed, if it has been revoked."""
        return _read(f"{self._folder}/{token_digest(token)}{_REVOKED}")

    def is_current(self, token: str, role: Role) -> bool:
        """Whether the token has this role, and pins the folder's present authority, or none."""
        grant = self.grant(token)
        return grant is not None and grant.role == role and pins.pin_in(token) == self._pin()

    def grants(self, revoked: bool = False) -> list[Grant]:
        """The tokens in force, or else the revoked ones, oldest first."""
        files = self._files(_REVOKED if revoked else _LIVE)
        return sorted(files.values(), key=lambda grant: grant.created)

    def listing(self) -> frozenset[str]:
        """The files' names, which change whenever a token is made or revoked."""
        try:
            return frozenset(os.listdir(self._folder))
        except OSError:
            return frozenset()

    def revoke(self, token_id: str) -> Grant:
        found = [each for each in self._files(_LIVE).items() if each[1].id == token_id]
        if not found:
            if any(grant.id == token_id for grant in self.grants(revoked=True)):
                raise InvalidError(f"the token {token_id} is revoked already")
            raise InvalidError(f"{self._folder.parent} has no token with the id {token_id!r}")
        path, grant = found[0]
        change = Change(time=datetime.now(timezone.utc), user=user_name(invoker()))
        with suppress(OSError):  # The renaming alone revokes it, and works on a full disk.
            if path.stat().st_uid == os.geteuid():  # The controller could not read root's file.
                _write(path, grant.model_copy(update={"revocation": change}))
        try:
            path.replace(path.with_suffix(_REVOKED))
        except OSError as error:
            raise InvalidError(f"cannot rename {path}: {error.strerror}") from None
        return grant

    def _pin(self) -> str:
        from netsum_controller.server.access.tls import own_pin  # Only TLS pays for the import.

        return own_pin(self._folder.parent)

    def _files(self, suffix: str) -> dict[Path, Grant]:
        paths = self._folder.glob(f"*{suffix}")
        return {path: grant for path in paths if (grant := _read(str(path)))}


def _write(path: Path, grant: Grant) -> None:
    write_whole(path, grant.model_dump_json().encode(), PRIVATE)
