"""Bearer tokens. Each is a file named by the token's digest, so the token itself is never kept."""

import os
import secrets
from datetime import datetime, timezone
from functools import lru_cache
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from netsum_controller.errors import InvalidError
from netsum_os.files import PRIVATE, make_private_folder, write_whole
from netsum_protocol import pins
from netsum_protocol.channel import token_digest
from netsum_protocol.launches import MAX_NAME

Role = Literal["operator", "viewer", "job", "lender"]
_ID_LETTERS = 12


class Grant(BaseModel, frozen=True):
    """What a token allows."""

    id: str
    role: Role
    job: str = ""
    created: datetime


def _read(path: Path) -> Grant | None:
    try:
        return Grant.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return None


@lru_cache(4096)
def _read_once(path: str, *_version: int) -> Grant:
    return Grant.model_validate_json(Path(path).read_bytes())


class Tokens:
    """The tokens of a TLS folder. Changes apply to a running controller at once."""

    def __init__(self, tls: Path) -> None:
        self._folder = tls / "tokens"

    def create(self, role: Role = "operator", job: str = "") -> tuple[str, Grant]:
        """A new token. It pins the folder's authority, if netsum has made one there."""
        if (role == "job") != bool(job.strip()) or len(job) > MAX_NAME or not job.isprintable():
            raise InvalidError(
                f"a job's token needs a name of 1 to {MAX_NAME} printable characters"
            )
        token = f"netsum_{secrets.token_urlsafe(32)}{self._pin()}"
        digest, now = token_digest(token), datetime.now(timezone.utc)
        grant = Grant(id=digest[:_ID_LETTERS], role=role, job=job, created=now)
        try:
            make_private_folder(self._folder.parent)
            make_private_folder(self._folder)
            write_whole(self._folder / f"{digest}.json", grant.model_dump_json().encode(), PRIVATE)
        except OSError as error:
            reason = f"cannot keep a token in {self._folder.parent}: {error.strerror}"
            raise InvalidError(reason) from None
        return token, grant

    def grant(self, token: str | None) -> Grant | None:
        """Every message of every stream asks, so a file is read only when it has changed."""
        path = f"{self._folder}/{token_digest(token or '')}.json"
        try:
            found = os.stat(path)
            return _read_once(path, found.st_ctime_ns, found.st_size)
        except (OSError, ValidationError):
            return None

    def is_current(self, token: str, role: Role) -> bool:
        """Whether the token has this role, and pins the folder's present authority, or none."""
        grant = self.grant(token)
        return grant is not None and grant.role == role and pins.pin_in(token) == self._pin()

    def may_view(self, token: str | None) -> bool:
        """Whether the token may see every job, as the live page and the metrics show them."""
        grant = self.grant(token)
        return grant is not None and grant.role in ("operator", "viewer")

    def grants(self) -> list[Grant]:
        return sorted(self._files().values(), key=lambda grant: grant.created)

    def revoke(self, token_id: str) -> None:
        paths = [path for path, grant in self._files().items() if grant.id == token_id]
        if not paths:
            raise InvalidError(f"{self._folder.parent} has no token with the id {token_id!r}")
        try:
            paths[0].unlink()
        except OSError as error:
            raise InvalidError(f"cannot remove {paths[0]}: {error.strerror}") from None

    def _pin(self) -> str:
        from netsum_controller.server.access.tls import own_pin  # Only TLS pays for the import.

        return own_pin(self._folder.parent)

    def _files(self) -> dict[Path, Grant]:
        return {path: grant for path in self._folder.glob("*.json") if (grant := _read(path))}
