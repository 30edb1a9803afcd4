"""Lends this host's embedded switch to a controller's pool: as a spare, or to one job.

A rank waits for this to start, so it imports neither the controller nor the host library.
"""

import random
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, cast

import grpc

from netsum_cli.errors import UsageError
from netsum_cli.fabric.builds import pipeline_files
from netsum_cli.fabric.lend_call import LendCall
from netsum_cli.fabric.lent_switch import Build, LentSwitch
from netsum_cli.fabric.links import address_to_lend, check_carries
from netsum_cli.fabric.options import FabricOptions
from netsum_protocol import lending, wire
from netsum_protocol.bindings import NEEDS_PROOF
from netsum_protocol.channel import Credentials, connect
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2_grpc import ControllerStub

_CALL_SECONDS = 10.0
_LEAVE_SECONDS = 3.0
_REDIAL_SECONDS = 0.5
"""On average. Lenders that lost one controller should not all call the next together."""
_FINAL = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.UNIMPLEMENTED,
)
"""Refusals that calling again would not change."""


def _may_pass(error: grpc.RpcError) -> bool:
    """A full controller or a lost proof stops a lender from starting, but ends none that runs."""
    unproved = NEEDS_PROOF in dict(cast("Any", error.trailing_metadata() or ()))
    return unproved or error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


@dataclass(frozen=True)
class Loan:
    """What is lent, and to whom. With no job and no ticket, it is a spare."""

    controller: str
    credentials: Credentials
    host: str | None = None
    """By default, the address of the interface that leads to the controller."""
    job: str = ""
    ticket: str = ""
    spine: bool = False
    """Whether a second switch is lent beside the first, for groups of over 32 ranks."""
    options: FabricOptions = field(default_factory=FabricOptions)

    def explain(self, error: grpc.RpcError) -> str:
        match error.code():
            case grpc.StatusCode.UNAVAILABLE:
                return (
                    f"cannot reach the controller at {self.controller}: is it running, and is this "
                    f"the command that it gave, with its token? (gRPC: {error.details()})"
                )
            case grpc.StatusCode.DEADLINE_EXCEEDED:
                return f"the controller at {self.controller} did not answer in {_CALL_SECONDS:g} s"
            case grpc.StatusCode.UNIMPLEMENTED:
                return f"the server at {self.controller} is no netsum controller of this version"
        return error.details() or error.code().name


class Lender:
    """Entering returns once the switch is in the pool, or raises UsageError with the cause.

    It then goes on summing whatever becomes of the controller, and calls it again for ever. Leaving
    gives the ranks a few seconds to move to other switches.

    A job's lender does not give up on a busy controller: entering returns, and it goes on calling.
    """

    host: str
    refusal = ""
    """Why the controller will not have the switch any more, once that is so."""

    def __init__(self, loan: Loan, on_news: Callable[[str], None] = lambda _: None) -> None:
        self._loan, self._on_news = loan, on_news
        self._build = cache(self._read_build)
        self._instance = secrets.token_bytes(lending.INSTANCE_BYTES)
        self._changed = threading.Condition()
        self._calls: set[LendCall] = set()
        self._accepted: set[LentSwitch] = set()
        self._started = self._leaving = False

    def __enter__(self) -> "Lender":
        loan, options = self._loan, self._loan.options
        with ExitStack() as stack:
            channel = stack.enter_context(connect(loan.controller, loan.credentials))
            self._api = ControllerStub(channel)
            try:
                path = self._api.GetPath(pb.GetPathRequest(), timeout=_CALL_SECONDS)
            except grpc.RpcError as error:
                if not loan.job or error.code() != grpc.StatusCode.DEADLINE_EXCEEDED:
                    raise UsageError(loan.explain(error)) from None
                path = pb.Path()
            self.host = address_to_lend(loan.host, loan.controller, path.host)
            switches = [
                LentSwitch(stack, self.host, ports, options.faults, options.switch_threads or 1)
                for ports in ((wire.MAX_RANKS, 1) if loan.spine else (wire.MAX_RANKS,))
            ]
            for switch in switches if path.words else ():
                switch.load(self._build(path.words))
            stack.callback(self._leave)
            for switch in switches:
                work = (switch, switch is not switches[0], path.words)
                thread = threading.Thread(target=self._lend, args=work, name="netsum-lender")
                thread.daemon = True
                thread.start()
            with self._changed:
                answered = self._changed.wait_for(
                    lambda: bool(self.refusal) or len(self._accepted) == len(switches),
                    _CALL_SECONDS,
                )
                self._started = answered or bool(loan.job)
                if self.refusal or not self._started:
                    raise UsageError(self.refusal or "the controller did not answer the offer")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def wait_for_refusal(self) -> str:
        with self._changed:
            while not self.refusal:
                # Python runs handlers in the main thread, but a signal may wake only another.
                self._changed.wait(1)
        return self.refusal

    def _read_build(self, words: int) -> Build:
        check_carries(self.host, words)
        return Build(*pipeline_files(replace(self._loan.options, words=words)))

    def _lend(self, switch: LentSwitch, spine: bool, words: int) -> None:
        offer = pb.Offer(
            version=lending.VERSION,
            instance=self._instance,
            name=socket.gethostname(),
            host=switch.host,
            udp_ports=switch.udp_ports,
            job=self._loan.job,
            ticket=self._loan.ticket,
            spine=spine,
        )
        again = not words
        while True:
            passing = False
            try:
                if again:  # A controller that has restarted may run another build.
                    words = self._api.GetPath(pb.GetPathRequest(), timeout=_CALL_SECONDS).words
                    switch.load(self._build(words))
                offer.digest = switch.digest
                offer.window = wire.window_for(switch.receive_buffer, words)
                self._call(switch, offer)
                why, final = "the controller let it go", False
            except grpc.RpcError as error:
                why, final = self._loan.explain(error), error.code() in _FINAL
                passing = _may_pass(error)
            except Exception as error:
                why, final = str(error), True
            with self._changed:
                if self._leaving:
                    return
                if final or (passing and not self._started):
                    self.refusal = self.refusal or why
                    self._changed.notify_all()
                    return
                if switch in self._accepted and self._started and not spine:
                    self._on_news(f"the switch goes on summing, and calls again after this: {why}")
                self._accepted.discard(switch)
                pause = random.uniform(0.5, 1.5) * _REDIAL_SECONDS
                if self._changed.wait_for(lambda: self._leaving, pause):
                    return
            again = True

    def _call(self, switch: LentSwitch, offer: pb.Offer) -> None:
        def accepted() -> None:
            with self._changed:
                if self._started and not offer.spine:
                    self._on_news("back in the pool")
                self._accepted.add(switch)
                self._changed.notify_all()

        with self._changed:
            if self._leaving:
                return
            self._calls.add(call := LendCall(self._api, switch, offer))
        try:
            call.serve(accepted)
        finally:
            with self._changed:
                self._calls.remove(call)
                self._changed.notify_all()

    def _leave(self) -> None:
        with self._changed:
            self._leaving = True
            self._changed.notify_all()
            try:
                for call in self._calls:
                    call.leave()
                self._changed.wait_for(lambda: not self._calls, _LEAVE_SECONDS * self._started)
            finally:
                for call in self._calls:
                    call.cancel()
                # An order in hand is finished before its switch closes.
                self._changed.wait_for(lambda: not self._calls)


@contextmanager
def lend_to_job(
    controller: str, credentials: Credentials, host: str, launch: pb.JoinRequest
) -> Iterator[None]:
    """Lends a switch at host to the job whose ranks join with this name and ticket."""
    spine = launch.world_size > wire.MAX_RANKS
    with Lender(Loan(controller, credentials, host, launch.job, launch.ticket, spine)):
        yield
