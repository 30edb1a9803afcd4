"""What a caller may do, whether a token or the kernel says who that is."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from netsum_controller.server.access.tokens import Grant
from netsum_protocol.launches import asked_name
from netsum_protocol.v1 import controller_pb2 as pb

_CATALOGUE = (pb.ListPoliciesRequest, pb.GetPolicyRequest)
_VIEWS = (*_CATALOGUE, pb.GetStatusRequest, pb.GetJobRequest, pb.WatchRequest)
_FOR_ANY_JOB = (*_CATALOGUE, pb.GetPathRequest, pb.LocateRequest, pb.GetStatusRequest)
_FOR_LEASES = (pb.RenewRequest, pb.KeepRequest, pb.LeaveRequest)
_FOR_LENDERS = (pb.GetPathRequest, pb.LendRequest)


@dataclass(frozen=True)
class Rights:
    """What one caller may do."""

    holder: str
    """Names the caller in a refusal."""
    operator: bool = False
    viewer: bool = False
    job: str = ""
    """The one job that it may run."""
    prefix: str = ""
    """It may run any job, whose name then begins with this. So no two users' names ever meet."""
    lender: bool = False
    """It may lend a spare, and so see the gradients of every job."""

    @classmethod
    def of_token(cls, grant: Grant) -> "Rights":
        role = grant.role
        return cls(
            "this token", role == "operator", role == "viewer", grant.job, lender=role == "lender"
        )

    @property
    def sees_all(self) -> bool:
        return self.operator or self.viewer

    @property
    def limits(self) -> str:
        may = ["look"] if self.viewer else []
        may += [f"run and see the job {self.job!r}"] if self.job else []
        may += ["run and see their own jobs"] if self.prefix else []
        may += ["lend a spare switch"] if self.lender else []
        return f"{self.holder} may only {', and '.join(may)}"

    def owns(self, job: str) -> bool:
        if self.prefix:
            return job.startswith(self.prefix)
        return bool(self.job) and self.job in (job, asked_name(job))

    def qualify(self, request: Any) -> None:
        """Rewrites a guest's request: its job gets the prefix, and its report blames no slot.

        A retired slot is lost to every job, and only a rank's word says that it is faulty.
        """
        if isinstance(request, pb.JoinRequest) and not self.operator:
            request.team = self.prefix.removesuffix(":")
        match request:
            case pb.JoinRequest(job=job) if job and not job.startswith(self.prefix):
                request.job = self.prefix + job
            case pb.LendRequest(offer=offer) if offer.job and not offer.job.startswith(self.prefix):
                offer.job = self.prefix + offer.job
            case pb.GetJobRequest(name=job) if not (self.viewer or job.startswith(self.prefix)):
                request.name = self.prefix + job
            case pb.RenewRequest() | pb.LeaveRequest() if self.prefix:
                request.report.ClearField("corrupt_seqs")
            case pb.KeepRequest(renewals=renewals):
                for renewal in renewals:
                    self.qualify(renewal)

    def allows(self, request: Any, leased_jobs: Iterable[str | None]) -> bool:
        """Whether the caller may make this request.

        leased_jobs have the request's leases. The service answers for a lease that has ended.
        """
        if self.operator or (self.viewer and isinstance(request, _VIEWS)):
            return True
        if isinstance(request, pb.LendRequest) and request.HasField("offer"):
            return self.owns(request.offer.job) if request.offer.ticket else self.lender
        if self.lender:
            return isinstance(request, _FOR_LENDERS)
        if not (self.job or self.prefix) or not all(map(self.owns, filter(None, leased_jobs))):
            return False
        match request:
            case pb.JoinRequest(job=job) | pb.GetJobRequest(name=job):
                return self.owns(job)
        return isinstance(request, (*_FOR_ANY_JOB, *_FOR_LEASES, *_FOR_LENDERS))

    def narrowed(self, status: pb.Status) -> pb.Status:
        if self.sees_all:
            return status
        return pb.Status(
            policy=status.policy,
            slots=status.slots,
            words=status.words,
            jobs=[each for each in status.jobs if self.owns(each.name)],
            recent=[each for each in status.recent if self.owns(each.name)],
            waiting=[each for each in status.waiting if self.owns(each.job)],
        )
