"""The operator's client for the controller. controller.proto describes each field."""

import threading
from collections.abc import Generator, Mapping
from typing import TypeVar

import grpc

from netsum.control.contact import answer, controller_address, controller_credentials, explain
from netsum.control.records import (
    Event,
    Hints,
    JobChange,
    JobDetail,
    JobStatus,
    Parameter,
    Policy,
    PolicyChange,
    PolicyInfo,
    Rank,
    Settings,
    Share,
    SlotRange,
    Slots,
    Status,
    Team,
    TeamChange,
    TeamSettings,
    Update,
    Verdict,
    Waiting,
    from_message,
)
from netsum.errors import ControllerError
from netsum_protocol.channel import Credentials, connect
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2_grpc import ControllerStub

__all__ = [
    "Client",
    "Event",
    "Hints",
    "JobChange",
    "JobDetail",
    "JobStatus",
    "Parameter",
    "Policy",
    "PolicyChange",
    "PolicyInfo",
    "Rank",
    "Settings",
    "Share",
    "SlotRange",
    "Slots",
    "Status",
    "Team",
    "TeamChange",
    "TeamSettings",
    "Update",
    "Verdict",
    "Waiting",
]

_R = TypeVar("_R")
_T = TypeVar("_T")


def _texts(settings: Mapping[str, object] | None, more: Mapping[str, object]) -> dict[str, str]:
    given = {**(settings or {}), **more}
    return {key: "default" if value is None else str(value) for key, value in given.items()}


class Client:
    """A client of the controller at host:port, by default the one in NETSUM_CONTROLLER.

    A call that is refused, or has no answer within timeout seconds, raises ControllerError. Its
    __cause__ is the grpc.RpcError, with the status code.
    """

    def __init__(
        self,
        address: str | None = None,
        credentials: Credentials | None = None,
        *,
        timeout: float = 10.0,
    ) -> None:
        self.address = controller_address(address)
        self._timeout = timeout
        credentials = controller_credentials(credentials)
        self._tls = credentials.use_tls(self.address)
        self._channel = connect(self.address, credentials)
        self._stub = ControllerStub(self._channel)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def status(self) -> Status:
        return from_message(Status, self._call(self._stub.GetStatus, pb.GetStatusRequest()))

    def report_failure(self, request: pb.FailRequest) -> None:
        """Tells of a rank that failed where it had no lease. The library and launchers call it."""
        self._call(self._stub.Fail, request)

    def policies(self) -> list[PolicyInfo]:
        reply = self._call(self._stub.ListPolicies, pb.ListPoliciesRequest())
        return [from_message(PolicyInfo, info) for info in reply.policies]

    def get_policy(self) -> Policy:
        return from_message(Policy, self._call(self._stub.GetPolicy, pb.GetPolicyRequest()))

    def set_policy(
        self, name: str, params: Mapping[str, object] | None = None, dry_run: bool = False
    ) -> PolicyChange:
        """Switches policy, or with dry_run only says what that would do."""
        parameters = {key: str(value) for key, value in (params or {}).items()}
        request = pb.SetPolicyRequest(name=name, parameters=parameters, dry_run=dry_run)
        return from_message(PolicyChange, self._call(self._stub.SetPolicy, request))

    def tune_policy(
        self, params: Mapping[str, object] | None = None, dry_run: bool = False, **more: object
    ) -> PolicyChange:
        """Changes these parameters of the policy in force, and keeps the others."""
        parameters = {key: str(value) for key, value in {**(params or {}), **more}.items()}
        request = pb.TunePolicyRequest(parameters=parameters, dry_run=dry_run)
        return from_message(PolicyChange, self._call(self._stub.TunePolicy, request))

    def reload_policy(self, dry_run: bool = False) -> PolicyChange:
        """Has the controller read its policy file again. If that fails, the old policy stays."""
        request = pb.ReloadPolicyRequest(dry_run=dry_run)
        return from_message(PolicyChange, self._call(self._stub.ReloadPolicy, request))

    def job(self, name: str) -> JobDetail:
        """The running job of that name, or else the last to finish."""
        return from_message(JobDetail, self._call(self._stub.GetJob, pb.GetJobRequest(name=name)))

    def update_job(
        self,
        name: str,
        settings: Mapping[str, object] | None = None,
        dry_run: bool = False,
        **more: float | str | None,
    ) -> JobChange:
        """Sets weight, priority, min_slots or max_slots, by mapping or keyword. None resets one."""
        request = pb.UpdateJobRequest(name=name, settings=_texts(settings, more), dry_run=dry_run)
        return from_message(JobChange, self._call(self._stub.UpdateJob, request))

    def update_team(
        self,
        name: str,
        settings: Mapping[str, object] | None = None,
        dry_run: bool = False,
        **more: float | str | None,
    ) -> TeamChange:
        """Sets weight, max_slots, max_groups or max_priority, as update_job does."""
        request = pb.UpdateTeamRequest(name=name, settings=_texts(settings, more), dry_run=dry_run)
        return from_message(TeamChange, self._call(self._stub.UpdateTeam, request))

    def evict_job(self, name: str, dry_run: bool = False) -> JobChange:
        """Takes a job's slots away. It goes on through its reducers until it is restored."""
        request = pb.EvictJobRequest(name=name, dry_run=dry_run)
        return from_message(JobChange, self._call(self._stub.EvictJob, request))

    def restore_job(self, name: str, dry_run: bool = False) -> JobChange:
        request = pb.EvictJobRequest(name=name, restore=True, dry_run=dry_run)
        return from_message(JobChange, self._call(self._stub.EvictJob, request))

    def watch(self, interval: float = 1.0, after_event: int = 0) -> Generator[Update, None, None]:
        """The status at once and then every interval seconds, with the events since the last.

        It ends when it is closed, or with ControllerError when the controller stops or an update
        is timeout seconds late.
        """
        call = self._stub.Watch(pb.WatchRequest(interval_seconds=interval, after_event=after_event))
        seconds = self._timeout
        try:
            while True:
                watchdog = threading.Timer(seconds, call.cancel)
                watchdog.daemon = True
                watchdog.start()
                try:
                    update = next(call, None)
                except grpc.RpcError as error:
                    reason = explain(error, self.address, seconds, self._tls)
                    if error.code() == grpc.StatusCode.CANCELLED:
                        reason = f"the controller at {self.address} stopped answering"
                    raise ControllerError(reason) from error
                finally:
                    watchdog.cancel()
                if update is None:
                    raise ControllerError(f"the controller at {self.address} has stopped")
                yield from_message(Update, update)
                seconds = self._timeout + (interval or 1.0)
        finally:
            call.cancel()

    def _call(self, method: "grpc.UnaryUnaryMultiCallable[_R, _T]", request: _R) -> _T:
        try:
            return answer(method.future(request, timeout=self._timeout))
        except grpc.RpcError as error:
            raise ControllerError(explain(error, self.address, self._timeout, self._tls)) from error
