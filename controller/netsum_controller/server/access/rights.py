"""What a caller may do, whether a token or the kernel says who that is."""

from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from netsum_controller.jobs.revocation import Caller
from netsum_controller.server.access.tokens import Grant
from netsum_protocol.launches import asked_name, base_name
from netsum_protocol.v1 import controller_pb2 as pb

_OVERVIEWS = (pb.ListPoliciesRequest, pb.GetPolicyRequest, pb.GetStatusRequest, pb.WatchRequest)
_VIEWS = (*_OVERVIEWS, pb.GetJobRequest)
_FOR_ANY_JOB = (*_OVERVIEWS, pb.GetPathRequest, pb.LocateRequest)
_FOR_LEASES = (pb.RenewRequest, pb.KeepRequest, pb.LeaveRequest)
_FOR_LENDERS = (pb.GetPathRequest, pb.LendRequest)

LeasedJob = tuple[str, str | None]
"""The name of a lease's job, and its team if a token has vouched for that."""


@dataclass(frozen=True)
class Rights:
    """What one caller may do."""

    actor: str
    """Names the caller in the log."""
    operator: bool = False
    viewer: bool = False
    lender: bool = False
    """It may lend a spare, and so see the gradients of every job."""
    token: str = ""
    """Its token's id."""
    team: str = ""
    prefix: str = ""
    """Begins the name of each of its jobs, so that no two teams' names meet."""
    jobs: tuple[str, ...] = ()
    """It may run the jobs whose names, after the prefix, match one of these."""

    @classmethod
    def of_token(cls, grant: Grant) -> "Rights":
        return cls(
            str(grant),
            operator=grant.role == "operator",
            viewer=grant.role == "viewer",
            lender=grant.role == "lender",
            token=grant.id,
            team=grant.team,
            prefix=grant.prefix,
            jobs=grant.jobs,
        )

    @property
    def caller(self) -> Caller:
        return Caller(self.token, self.team)

    @property
    def sees_all(self) -> bool:
        return self.operator or self.viewer

    @property
    def limits(self) -> str:
        may = ["look"] if self.viewer else []
        if self.jobs and self.token:
            names = ", ".join(repr(self.prefix + job) for job in self.jobs)
            may.append(f"run and see the job{'s' * (len(self.jobs) > 1 or '*' in names)} {names}")
        elif self.jobs:
            may.append("run and see their own jobs")
        may += ["lend a spare switch"] if self.lender else []
        holder = "this token" if self.token else f"the {self.actor}"
        return f"{holder} may only {', and '.join(may)}"

    def covers(self, name: str) -> bool:
        """Whether it may use the name. With no prefix, no wildcard stands for a team's colon."""
        rest = name.removeprefix(self.prefix)
        return name.startswith(self.prefix) and any(
            (self.prefix or asked.count(":") == pattern.count(":"))
            and (asked == pattern or fnmatchcase(asked, pattern))
            for asked in (rest, asked_name(rest), base_name(rest))
            for pattern in self.jobs
        )

    def owns(self, name: str, team: str | None) -> bool:
        return team in (None, self.team) and self.covers(name)

    def qualify(self, request: Any) -> None:
        """Rewrites a tenant's request, so that its job has the tenant's team and prefix."""
        if isinstance(request, pb.JoinRequest) and not self.operator:
            request.team = self.team
        match request:
            case pb.JoinRequest(job=job) | pb.FailRequest(job=job) if job:
                request.job = self.prefix + job.removeprefix(self.prefix)
            case pb.LendRequest(offer=offer) if offer.job and not offer.job.startswith(self.prefix):
                offer.job = self.prefix + offer.job
            case pb.GetJobRequest(name=job) if not (self.viewer or job.startswith(self.prefix)):
                request.name = self.prefix + job

    def allows(self, request: Any, leased: Iterable[LeasedJob | None]) -> bool:
        """Whether the caller may make this request.

        leased has the jobs of the request's leases. The service answers for one that has ended.
        """
        if self.operator or (self.viewer and isinstance(request, _VIEWS)):
            return True
        if isinstance(request, pb.LendRequest) and request.HasField("offer"):
            return self.covers(request.offer.job) if request.offer.ticket else self.lender
        if self.lender:
            return isinstance(request, _FOR_LENDERS)
        if not self.jobs or not all(self.owns(*job) for job in leased if job):
            return False
        match request:
            case pb.JoinRequest(job=job) | pb.FailRequest(job=job) | pb.GetJobRequest(name=job):
                return self.covers(job)
        return isinstance(request, (*_FOR_ANY_JOB, *_FOR_LEASES, *_FOR_LENDERS))


RIGHTS = ContextVar[Rights | None]("RIGHTS", default=None)
"""Those of the call that a task serves. The interceptor sets them, if the server has one."""
