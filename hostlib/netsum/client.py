"""The operator's client for the controller. docs/controller.md describes each field."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import TypeVar

import grpc

from netsum.contact import controller_address, explain
from netsum.errors import ControllerError
from netsum_protocol.channel import connect
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2_grpc import ControllerStub

_T = TypeVar("_T")


@dataclass(frozen=True)
class Slots:
    total: int
    allocated: int
    in_use: int


@dataclass(frozen=True)
class Job:
    name: str
    launch: str
    world_size: int
    groups: int
    slots: int
    priority: int
    window: int
    switch_chunks: int
    reducer_chunks: int
    preempted: int
    retransmits: int
    seconds: float
    failure: str


@dataclass(frozen=True)
class Status:
    policy: str
    slots: Slots
    jobs: list[Job]
    recent: list[Job]
    """The last jobs to finish, oldest first."""
    words: int
    warnings: list[str]


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    default: str
    description: str


@dataclass(frozen=True)
class PolicyInfo:
    name: str
    description: str
    parameters: list[Parameter]


@dataclass(frozen=True)
class Policy:
    name: str
    parameters: dict[str, str]


@dataclass(frozen=True)
class Share:
    job: str
    slots: int
    priority: int
    window: int


@dataclass(frozen=True)
class PolicyChange:
    policy: Policy
    shares: list[Share]
    """What each running job gets under the policy."""


class Client:
    """Talks to the controller at host:port, by default the one in NETSUM_CONTROLLER.

    A call that is refused, or has no answer within timeout seconds, raises ControllerError. Its
    __cause__ is the grpc.RpcError, with the status code.
    """

    def __init__(self, address: str | None = None, *, timeout: float = 10.0) -> None:
        self.address = controller_address(address)
        self._timeout = timeout
        self._channel = connect(self.address)
        self._stub = ControllerStub(self._channel)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def status(self) -> Status:
        reply = self._call(self._stub.GetStatus, pb.GetStatusRequest())
        return Status(
            policy=reply.policy,
            slots=_flat(Slots, reply.slots),
            jobs=[_flat(Job, job) for job in reply.jobs],
            recent=[_flat(Job, job) for job in reply.recent],
            words=reply.words,
            warnings=list(reply.warnings),
        )

    def policies(self) -> list[PolicyInfo]:
        reply = self._call(self._stub.ListPolicies, pb.ListPoliciesRequest())
        return [
            PolicyInfo(info.name, info.description, [_flat(Parameter, p) for p in info.parameters])
            for info in reply.policies
        ]

    def get_policy(self) -> Policy:
        return _policy(self._call(self._stub.GetPolicy, pb.GetPolicyRequest()))

    def set_policy(
        self, name: str, params: Mapping[str, object] | None = None, dry_run: bool = False
    ) -> PolicyChange:
        """Switches policy, or with dry_run only says what that would do."""
        request = pb.SetPolicyRequest(
            name=name,
            parameters={key: str(value) for key, value in (params or {}).items()},
            dry_run=dry_run,
        )
        reply = self._call(self._stub.SetPolicy, request)
        return PolicyChange(_policy(reply.policy), [_flat(Share, s) for s in reply.shares])

    def _call(self, method: Callable[..., _T], request: object) -> _T:
        try:
            return method(request, timeout=self._timeout)
        except grpc.RpcError as error:
            raise ControllerError(explain(error, self.address, self._timeout)) from error


def _flat(kind: type[_T], message: object) -> _T:
    """A dataclass whose fields are the message's scalars of the same names."""
    return kind(**{f.name: getattr(message, f.name) for f in fields(kind)})  # type: ignore[arg-type]


def _policy(message: pb.Policy) -> Policy:
    return Policy(message.name, dict(sorted(message.parameters.items())))
