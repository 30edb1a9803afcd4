"""netsum.v1.Controller over the core."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

import grpc

from netsum_controller import errors, policies, status
from netsum_controller.admission import Ticket
from netsum_controller.core import Core
from netsum_controller.p4client import P4RuntimeSwitch
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2_grpc import ControllerServicer

TICK_SECONDS = 0.5
_SWEEP_SECONDS = 0.02
"""The pause between batches of sweeps."""
_RECONNECT_SECONDS = 0.2
_DEFAULT_WAIT_SECONDS = 60.0
_CODES = {
    errors.InvalidError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.ConflictError: grpc.StatusCode.ALREADY_EXISTS,
    errors.FullError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.NotFoundError: grpc.StatusCode.NOT_FOUND,
    # UNAVAILABLE is left to mean that the controller itself is out of reach.
    errors.SwitchError: grpc.StatusCode.FAILED_PRECONDITION,
}

_T = TypeVar("_T")
_Context = grpc.aio.ServicerContext[Any, Any]
_log = logging.getLogger(__name__)


class Service(ControllerServicer):
    """The core runs on one thread of its own. A waiting Join holds no thread, only an event."""

    def __init__(self, core: Core, switch: P4RuntimeSwitch) -> None:
        self._core = core
        self._switch = switch
        self._policies = {**policies.BUILT_IN, core.policy.name: type(core.policy)}
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "netsum-core")
        self._sweeps_wanted = asyncio.Event()
        self._waiting: dict[Ticket, asyncio.Event] = {}
        self._last_tick = self._next_tick = time.monotonic()

    async def GetPath(self, request: pb.GetPathRequest, context: _Context) -> pb.Path:
        return await self._answer(context, lambda _: self._core.get_path())

    async def Join(self, request: pb.JoinRequest, context: _Context) -> pb.Membership:
        wait = request.wait_seconds or _DEFAULT_WAIT_SECONDS
        if not 0 < wait < math.inf:
            await _refuse(context, errors.InvalidError(f"cannot wait for {wait} seconds"))
        settled = asyncio.Event()
        # Filled on the core's thread, so that it is there even if this call is cancelled first.
        tickets: list[Ticket] = []
        try:
            await self._answer(
                context, lambda now: tickets.append(self._join(request, settled, now))
            )
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(settled.wait(), wait)
            ticket = tickets[0]
            missing = [] if settled.is_set() else await self._run(lambda n: self._expire(ticket, n))
        except asyncio.CancelledError:
            with suppress(RuntimeError):  # The controller is closing.
                self._thread.submit(lambda: self._cancel(tickets, time.monotonic()))
            raise
        if ticket.membership:
            return ticket.membership
        if ticket.error:
            await _refuse(context, ticket.error)
        ranks = f"rank{'s' * (len(missing) > 1)} {', '.join(map(str, missing))}"
        await context.abort(
            grpc.StatusCode.DEADLINE_EXCEEDED,
            f"{ranks} of {ticket.gathering} did not join within {wait:.3g} s",
        )

    async def Renew(self, request: pb.RenewRequest, context: _Context) -> pb.RenewResponse:
        return await self._answer(context, lambda now: self._core.renew(request, now))

    async def Leave(self, request: pb.LeaveRequest, context: _Context) -> pb.LeaveResponse:
        await self._answer(context, lambda now: self._core.leave(request, now))
        return pb.LeaveResponse()

    async def GetStatus(self, request: pb.GetStatusRequest, context: _Context) -> pb.Status:
        return await self._answer(context, self._core.status)

    async def ListPolicies(
        self, request: pb.ListPoliciesRequest, context: _Context
    ) -> pb.ListPoliciesResponse:
        return pb.ListPoliciesResponse(policies=map(status.policy_info, self._policies.values()))

    async def GetPolicy(self, request: pb.GetPolicyRequest, context: _Context) -> pb.Policy:
        return status.policy(self._core.policy)

    async def SetPolicy(
        self, request: pb.SetPolicyRequest, context: _Context
    ) -> pb.SetPolicyResponse:
        def change(now: float) -> pb.SetPolicyResponse:
            policy = policies.create(request.name, request.parameters, self._policies)
            shares = self._core.set_policy(policy, now, request.dry_run)
            return pb.SetPolicyResponse(policy=status.policy(policy), shares=shares)

        return await self._answer(context, change)

    async def keep_house(self) -> NoReturn:
        """Ticks, and between ticks sweeps what requests have left to sweep."""
        while True:
            pause = self._next_tick - time.monotonic()
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._sweeps_wanted.wait(), max(pause, 0))
            self._sweeps_wanted.clear()
            try:
                await self._run(self._chores)
            except Exception:
                _log.exception("a tick failed")
            await asyncio.sleep(_SWEEP_SECONDS)

    async def keep_switch(self, report: Callable[[bool], Awaitable[None]]) -> NoReturn:
        """Reconnects off the core's thread, so that a silent switch holds up no lease."""
        while True:
            await asyncio.sleep(_RECONNECT_SECONDS)
            if not self._switch.connected:
                await report(False)
                try:
                    with suppress(errors.SwitchError):  # The next tick reports it.
                        await asyncio.to_thread(self._switch.connect)
                        await self._run(lambda _: self._core.resync())
                except Exception:
                    _log.exception("reconnecting failed")
                await report(self._switch.connected)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    async def _answer(self, context: _Context, work: Callable[[float], _T]) -> _T:
        try:
            return await self._run(work)
        except errors.RefusedError as error:
            await _refuse(context, error)

    async def _run(self, work: Callable[[float], _T]) -> _T:
        result = await self._loop.run_in_executor(self._thread, lambda: work(time.monotonic()))
        if self._core.sweeps_pending:
            self._sweeps_wanted.set()
        return result

    # These run on the core's thread.

    def _join(self, request: pb.JoinRequest, settled: asyncio.Event, now: float) -> Ticket:
        ticket = self._core.join(request, now)
        self._waiting[ticket] = settled
        if not ticket.gathering.missing:
            for peer in ticket.gathering.tickets.values():
                self._loop.call_soon_threadsafe(self._waiting.pop(peer).set)
        return ticket

    def _expire(self, ticket: Ticket, now: float) -> list[int]:
        """Gives up on a ticket that is still waiting, and returns the ranks that never came."""
        if ticket not in self._waiting:
            return []
        missing = ticket.gathering.absent
        self._cancel([ticket], now)
        return missing

    def _cancel(self, tickets: list[Ticket], now: float) -> None:
        for ticket in tickets:
            self._waiting.pop(ticket, None)
            self._core.cancel(ticket, now)

    def _chores(self, now: float) -> None:
        if now < self._next_tick:
            self._core.sweep()
            return
        since = now - self._last_tick
        self._last_tick, self._next_tick = now, now + TICK_SECONDS
        # Nobody could renew while this process was stopped or stuck on the switch.
        if since > TICK_SECONDS + self._core.lease_seconds / 2:
            self._core.extend_leases(now + self._core.lease_seconds)
        self._core.tick(now)
        # A lease ends when it runs out, not up to a tick later.
        self._next_tick = min(self._next_tick, self._core.next_expiry)


async def _refuse(context: _Context, error: errors.RefusedError) -> NoReturn:
    await context.abort(_CODES[type(error)], str(error)[:2000])
