"""The TLS and the tokens of a controller that serves one job, and keeps nothing in files."""

import glob
from collections.abc import Iterable
from datetime import datetime, timezone

from netsum_controller.server.access.tokens import Grant
from netsum_protocol.channel import token_digest


class PrivateAccess:
    """A new authority for one host, and the digests of the tokens that may run one job."""

    def __init__(self, host: str, job: str, digests: Iterable[str]) -> None:
        from netsum_controller.server.access.tls import fresh_identity  # It is slow to load.

        self.identity, self.authority = fresh_identity([host])
        self._digests = frozenset(digests)
        self._grant = Grant(
            id="private", role="job", jobs=(glob.escape(job),), created=datetime.now(timezone.utc)
        )

    def grant(self, token: str | None) -> Grant | None:
        return self._grant if token and token_digest(token) in self._digests else None

    def revoked_grant(self, token: str) -> Grant | None:
        return None
