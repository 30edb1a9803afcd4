"""Ends the jobs of a token that has been revoked."""

from dataclasses import dataclass

from netsum_controller.errors import RevokedError
from netsum_controller.jobs import failures
from netsum_controller.jobs.joining import GroupStarter
from netsum_controller.jobs.lifecycle import Jobs
from netsum_controller.recorder import Recorder
from netsum_controller.state import Failure, JobState, State
from netsum_protocol.launches import REVOKED

_REMEMBERED_LEASES = 1 << 16


@dataclass(frozen=True)
class Caller:
    """The id of the token with which a rank calls, and that token's team."""

    token: str = ""
    team: str = ""


NO_TOKEN = Caller()


class Revocations:
    """The revoked tokens, and the leases that ended with them.

    A job ends whole, though only some of its ranks have the token.
    """

    def __init__(self, state: State, recorder: Recorder, jobs: Jobs, starter: GroupStarter) -> None:
        self._state, self._recorder, self._jobs, self._starter = state, recorder, jobs, starter
        self._tokens: set[str] = set()
        self._leases: dict[str, None] = {}
        self.ended = 0
        """How many jobs have ended so."""

    def check(self, token: str, lease: str = "") -> None:
        """Raises RevokedError for a call that was let in just before, or that would undo an end."""
        if token in self._tokens or lease in self._leases:
            raise RevokedError(REVOKED)

    def revoke(self, token: str, now: float) -> None:
        self._tokens.add(token)
        jobs = [job for job in self._state.jobs.values() if _has_token(job, token)]
        self._starter.refuse(token, {job.name for job in jobs}, RevokedError(REVOKED))
        for job in jobs:
            self._end(job, token, now)

    def _end(self, job: JobState, token: str, now: float) -> None:
        failures.add(job, Failure("ended", REVOKED))
        self._recorder.log(now, "job", f"its token, {token}, was revoked", job.name, failure=True)
        self.ended += 1
        for group in list(job.groups.values()):
            for member in group.members:
                self._remember(member.lease)
                if not member.left:
                    self._jobs.depart(group, member, None, now)

    def _remember(self, lease: str) -> None:
        if lease:
            self._leases[lease] = None
        if len(self._leases) > _REMEMBERED_LEASES:
            del self._leases[next(iter(self._leases))]


def _has_token(job: JobState, token: str) -> bool:
    """A rank that has left counts, since its entries stay for as long as its peers'."""
    return any(member.token == token for group in job.groups.values() for member in group.members)
