"""netsum.v1.Controller over the core."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn, TypeVar

import grpc

from netsum_controller import errors
from netsum_controller.core import Core
from netsum_controller.jobs import status
from netsum_controller.jobs.admission import Waiter
from netsum_controller.policies import Policy, create
from netsum_controller.policies.catalogue import Catalogue, tuned
from netsum_controller.recorder import REFUSAL
from netsum_controller.routing.locating import caller_ip
from netsum_controller.server import open_files
from netsum_controller.server.access import views
from netsum_controller.server.access.interceptor import address_of, describe_call
from netsum_controller.server.access.refusals import Refusal, Refusals
from netsum_controller.server.access.rights import RIGHTS, Rights
from netsum_controller.server.core_thread import CoreThread
from netsum_controller.server.lenders import Lenders
from netsum_controller.server.offers import Terms
from netsum_controller.server.streams import LeaseStreams
from netsum_protocol.bindings import NEEDS_PROOF
from netsum_protocol.launches import MAX_NAME, REVOKED_TRAILER
from netsum_protocol.units import name_ranks
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2_grpc import ControllerServicer

TICK_SECONDS = 0.5
_CUT_SECONDS = 0.25
"""A controller that stops cuts off every stream. It is gone before it would tell anyone of that."""
_COUNTERS_SECONDS = 0.2
_DEFAULT_WAIT_SECONDS = 60.0
_WATCH_SECONDS = (0.05, 3600)
_CODES = {
    errors.InvalidError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.ConflictError: grpc.StatusCode.ALREADY_EXISTS,
    errors.UnprovedError: grpc.StatusCode.ALREADY_EXISTS,
    errors.FullError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.StoreError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.NotFoundError: grpc.StatusCode.NOT_FOUND,
    errors.RevokedError: grpc.StatusCode.UNAUTHENTICATED,
    # UNAVAILABLE is left to mean that the controller itself is out of reach.
    errors.SwitchError: grpc.StatusCode.FAILED_PRECONDITION,
}
_TRAILERS = {errors.UnprovedError: NEEDS_PROOF, errors.RevokedError: REVOKED_TRAILER}
_LOGGED_AT_JOIN = (errors.InvalidError, errors.ConflictError, errors.FullError)

_T = TypeVar("_T")
_Context = grpc.aio.ServicerContext[Any, Any]


class Service(ControllerServicer):
    """The gRPC service.

    The core runs on one thread of its own. A waiting Join holds no thread, only an event.
    """

    def __init__(self, core: Core, terms: Terms, catalogue: Catalogue) -> None:
        open_files.raise_limit()
        self._core = core
        self._catalogue = catalogue
        self._loop = asyncio.get_running_loop()
        self.thread = CoreThread(core, TICK_SECONDS, self._tell_resized)
        self._held: dict[asyncio.Event, pb.RenewRequest] = {}
        """Renewals whose answers wait for a change of window."""
        self._streams = LeaseStreams(self.thread.now, self._answer)
        self.lenders = Lenders(core, terms, self.thread.request)
        self.refusals = Refusals(self._log_refusal)

    async def status_update(self, after_event: int = 0) -> pb.Update:
        return await self._update(partial(self._core.update, after_event))

    async def job_detail(self, name: str) -> pb.JobDetail:
        """A running or recent job. Raises NotFoundError if none has the name."""
        await self._read_counters()
        return await self.thread.run(lambda now: self._core.job_detail(name, now))

    async def log(self, subject: str, text: str, failure: bool = False) -> None:
        await self.thread.run(lambda now: self._core.log(now, subject, text, failure=failure))

    async def GetPath(self, request: pb.GetPathRequest, context: _Context) -> pb.Path:
        await self._answer(context, lambda _: open_files.check_room())
        return await self._answer(context, lambda _: self._core.get_path())

    async def Locate(self, request: pb.LocateRequest, context: _Context) -> pb.Location:
        caller = caller_ip(context.peer())
        return await self._answer(context, lambda now: self._core.locate(request, caller, now))

    async def Join(self, request: pb.JoinRequest, context: _Context) -> pb.Membership:
        rights = _rights(context)
        try:
            if request.HasField("resume"):
                return await self.thread.request(
                    lambda now: self._core.regain(request, now, rights.token)
                )
            return await self._join(request, rights.token, context)
        except errors.RefusedError as error:
            if type(error) in _LOGGED_AT_JOIN:
                self.refusals.of(rights, f"Join is refused: {error}", request.job[:MAX_NAME])
            await _refuse(context, error)

    async def _join(self, request: pb.JoinRequest, token: str, context: _Context) -> pb.Membership:
        wait = request.wait_seconds or _DEFAULT_WAIT_SECONDS
        if not 0 < wait < math.inf:
            raise errors.InvalidError(f"cannot wait for {wait} seconds")
        settled = asyncio.Event()
        # Filled on the core's thread, so that it is there even if this call is cancelled first.
        waiters: list[Waiter] = []

        def join(now: float) -> None:
            wake = partial(self._loop.call_soon_threadsafe, settled.set)
            waiters.append(self._core.join(request, now, wake, token))

        def cancel(now: float) -> None:
            for waiter in waiters:
                self._core.cancel(waiter, now)

        try:
            await self.thread.request(join)
            await _wait(settled, wait)
            waiter = waiters[0]
            expire = partial(self._expire, waiter, wait)
            late = "" if settled.is_set() else await self.thread.run(expire)
        except asyncio.CancelledError:
            self.thread.submit(cancel)
            raise
        if waiter.membership:
            return waiter.membership
        if waiter.error:
            raise waiter.error.with_traceback(None)
        await context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, late)

    async def Renew(self, request: pb.RenewRequest, context: _Context) -> pb.RenewResponse:
        if not 0 <= request.wait_seconds < math.inf:
            await _refuse(
                context, errors.InvalidError(f"cannot wait for {request.wait_seconds} seconds")
            )
        caller = _rights(context).caller
        reply = await self._answer(context, lambda now: self._core.renew(request, now, caller))
        if request.wait_seconds and self._core.window_of_lease(request.lease) == request.window:
            resized = asyncio.Event()
            self._held[resized] = request
            try:
                await _wait(resized, min(request.wait_seconds, self._core.lease_seconds / 2))
            finally:
                del self._held[resized]
        return self._core.limits_of_lease(request.lease) or reply

    async def Leave(self, request: pb.LeaveRequest, context: _Context) -> pb.LeaveResponse:
        await self._answer(context, lambda now: self._core.leave(request, now))
        return pb.LeaveResponse()

    async def Fail(self, request: pb.FailRequest, context: _Context) -> pb.FailResponse:
        rights = _rights(context)
        team = None if rights.operator else rights.team
        await self._answer(context, lambda now: self._core.fail(request, now, team))
        return pb.FailResponse()

    # The stubs do not know that a handler may write its replies to the context.
    async def Keep(  # type: ignore[override]
        self, requests: AsyncIterator[pb.KeepRequest], context: _Context
    ) -> None:
        holder = self._core.holder(_rights(context).caller)
        try:
            await self._streams.serve(holder, requests, context)
        finally:
            self._loop.call_later(_CUT_SECONDS, self.thread.submit, lambda _: holder.release())

    async def Lend(  # type: ignore[override]
        self, requests: AsyncIterator[pb.LendRequest], context: _Context
    ) -> None:
        try:
            await self.lenders.serve(requests, context)
        except errors.RefusedError as error:
            await _refuse(context, error)

    async def GetStatus(self, request: pb.GetStatusRequest, context: _Context) -> pb.Status:
        await self._read_counters()
        return await self._answer(context, partial(views.status, self._core, _rights(context)))

    async def ListPolicies(
        self, request: pb.ListPoliciesRequest, context: _Context
    ) -> pb.ListPoliciesResponse:
        kinds = self._catalogue.loaded.values()
        return pb.ListPoliciesResponse(policies=map(status.policy_info, kinds))

    async def GetPolicy(self, request: pb.GetPolicyRequest, context: _Context) -> pb.Policy:
        return status.policy(self._core.policy)

    async def SetPolicy(
        self, request: pb.SetPolicyRequest, context: _Context
    ) -> pb.SetPolicyResponse:
        def change(now: float, actor: str) -> pb.SetPolicyResponse:
            policy = create(request.name, request.parameters, self._catalogue.loaded)
            return self._set_policy(policy, now, request.dry_run, actor)

        return await self._change(request, context, change)

    async def TunePolicy(
        self, request: pb.TunePolicyRequest, context: _Context
    ) -> pb.SetPolicyResponse:
        def change(now: float, actor: str) -> pb.SetPolicyResponse:
            policy = tuned(self._core.policy, request.parameters)
            return self._set_policy(policy, now, request.dry_run, actor)

        return await self._change(request, context, change)

    async def ReloadPolicy(
        self, request: pb.ReloadPolicyRequest, context: _Context
    ) -> pb.SetPolicyResponse:
        actor = _rights(context).actor

        def use(kind: type[Policy]) -> pb.SetPolicyResponse:
            work = self.thread.request(partial(self._reload, kind, request.dry_run, actor))
            return asyncio.run_coroutine_threadsafe(work, self._loop).result()

        # Leases are renewed meanwhile, and a caller who hangs up leaves nothing half done.
        return await self._changed(request, context, asyncio.to_thread(self._catalogue.reload, use))

    async def GetJob(self, request: pb.GetJobRequest, context: _Context) -> pb.JobDetail:
        await self._read_counters()
        view = partial(views.job_detail, self._core, _rights(context), request.name)
        return await self._answer(context, view)

    async def UpdateJob(self, request: pb.UpdateJobRequest, context: _Context) -> pb.JobChange:
        update = partial(self._core.update_job, request.name, request.settings)
        return await self._change(
            request, context, lambda now, actor: update(now, request.dry_run, actor)
        )

    async def UpdateTeam(self, request: pb.UpdateTeamRequest, context: _Context) -> pb.TeamChange:
        update = partial(self._core.update_team, request.name, request.settings)
        return await self._change(
            request, context, lambda now, actor: update(now, request.dry_run, actor)
        )

    async def EvictJob(self, request: pb.EvictJobRequest, context: _Context) -> pb.JobChange:
        def change(now: float, actor: str) -> pb.JobChange:
            return self._core.evict_job(request.name, now, request.restore, request.dry_run, actor)

        return await self._change(request, context, change)

    async def Watch(self, request: pb.WatchRequest, context: _Context) -> AsyncIterator[pb.Update]:
        interval, after = request.interval_seconds or 1.0, request.after_event
        least, most = _WATCH_SECONDS
        if not least <= interval <= most:
            cause = f"an interval is {least} to {most} seconds, not {interval}"
            await _refuse(context, errors.InvalidError(cause))
        while True:
            update = await self._update(partial(views.update, self._core, _rights(context), after))
            after = update.events[-1].number if update.events else after
            yield update
            await asyncio.sleep(interval)

    async def resync(self, name: str | None = None) -> None:
        await self.thread.run(lambda now: self._core.resync(name, now))

    async def _update(self, view: Callable[[float], pb.Update]) -> pb.Update:
        fresh = await self._read_counters()
        update = await self.thread.run(view)
        update.late_counts = not fresh
        return update

    async def _read_counters(self) -> bool:
        """Gives the lent switches a moment to send fresh counts, and returns whether all did."""
        if not self.lenders.any:
            return True
        read = asyncio.Event()
        done = partial(self._loop.call_soon_threadsafe, read.set)
        await self.thread.run(lambda now: self._core.read_counters(now, done))
        await _wait(read, _COUNTERS_SECONDS)
        return read.is_set()

    async def _change(
        self, request: Any, context: _Context, work: Callable[[float, str], _T]
    ) -> _T:
        """Answers with work(now, actor)."""
        actor = _rights(context).actor
        return await self._changed(
            request, context, self.thread.request(lambda now: work(now, actor))
        )

    async def _changed(self, request: Any, context: _Context, change: Awaitable[_T]) -> _T:
        """Answers with the change's result, or logs that it was refused."""
        try:
            return await change
        except errors.RefusedError as error:
            if not request.dry_run:
                call = describe_call(type(request).__name__.removesuffix("Request"), request)
                self.refusals.of(_rights(context), f"{call} is refused: {error}")
            await _refuse(context, error)

    def _log_refusal(self, refusal: Refusal) -> None:
        """The refused call does not wait for it."""
        log = partial(self._core.log, team=refusal.team, actor=refusal.actor)
        self.thread.submit(lambda now: log(now, REFUSAL, refusal.text, refusal.job, True))

    async def _answer(self, context: _Context, work: Callable[[float], _T]) -> _T:
        try:
            return await self.thread.request(work)
        except errors.RefusedError as error:
            await _refuse(context, error)

    def _tell_resized(self) -> None:
        self._streams.push_windows()
        for resized, renewal in self._held.items():
            if self._core.window_of_lease(renewal.lease) != renewal.window:
                resized.set()

    # These run on the core's thread.

    def _set_policy(
        self, policy: Policy, now: float, dry_run: bool, actor: str
    ) -> pb.SetPolicyResponse:
        shares = self._core.set_policy(policy, now, dry_run, actor)
        return pb.SetPolicyResponse(policy=status.policy(policy), shares=shares)

    def _reload(
        self, kind: type[Policy], dry_run: bool, actor: str, now: float
    ) -> pb.SetPolicyResponse:
        reply = pb.SetPolicyResponse(policy=status.policy(self._core.policy))
        if policy := self._catalogue.reloaded(self._core.policy, kind):
            reply = self._set_policy(policy, now, dry_run, actor)
        if not dry_run:
            self._catalogue.accept(kind)
            self._core.log(now, "policy", f"reloaded {self._catalogue.file.spec}", actor=actor)
        return reply

    def _expire(self, waiter: Waiter, wait: float, now: float) -> str:
        """Gives up on a waiter that is still waiting, and says why."""
        if waiter.membership or waiter.error:
            return ""
        pending = waiter.pending
        why = f"{name_ranks(pending.absent)} of {pending} did not join within {wait:.3g} s"
        self._core.cancel(waiter, now)
        if pending.no_room and len(pending.came) == pending.size:
            why = f"queued for {wait:.3g} s, with {pending.no_room}"
            waiter.error = errors.FullError(why)
        self._core.log(now, "job", why, pending.job, failure=True, team=pending.team)
        return why


def _rights(context: _Context) -> Rights:
    """Where nobody is checked, every caller is an operator who is known only by an address."""
    return RIGHTS.get() or Rights(address_of(context), operator=True)


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(asyncio.TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)


async def _refuse(context: _Context, error: errors.RefusedError) -> NoReturn:
    trailers = ((_TRAILERS[type(error)], ""),) if type(error) in _TRAILERS else ()
    await context.abort(_CODES[type(error)], str(error)[:2000], trailers)
