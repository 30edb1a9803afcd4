"""netsum.v1.Controller over the core."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures import wait as wait_for_futures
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
from netsum_controller.routing.probes import PROBE_SECONDS
from netsum_controller.server import open_files
from netsum_controller.server.access import views
from netsum_controller.server.access.interceptor import address_of, describe_call
from netsum_controller.server.access.refusals import Refusal, Refusals
from netsum_controller.server.access.rights import RIGHTS, Rights
from netsum_controller.server.clock import Clock
from netsum_controller.server.lenders import Lenders
from netsum_controller.server.offers import Terms
from netsum_controller.server.streams import LeaseStreams
from netsum_controller.threads import detached
from netsum_protocol.bindings import NEEDS_PROOF
from netsum_protocol.launches import MAX_NAME, REVOKED_TRAILER
from netsum_protocol.units import name_ranks
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2_grpc import ControllerServicer

TICK_SECONDS = 0.5
_IDLE_TICK_SECONDS = 2.0
_SWEEP_SECONDS = 0.02
"""The pause between batches of sweeps."""
_CUT_SECONDS = 0.25
"""A controller that stops cuts off every stream. It is gone before it would tell anyone of that."""
_COUNTERS_SECONDS = 0.2
_DEFAULT_WAIT_SECONDS = 60.0
_LOAD_SECONDS = 8.0
"""For a policy's file, within the 10 seconds that a client waits."""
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
_log = logging.getLogger(__name__)


class Service(ControllerServicer):
    """The gRPC service.

    The core runs on one thread of its own. A waiting Join holds no thread, only an event.
    """

    def __init__(self, core: Core, terms: Terms, catalogue: Catalogue) -> None:
        open_files.raise_limit()
        self._core = core
        self._catalogue = catalogue
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "netsum-core")
        self._now = Clock()
        self._sweeps_wanted = asyncio.Event()
        self._held: dict[asyncio.Event, pb.RenewRequest] = {}
        """Renewals whose answers wait for a change of window."""
        self._streams = LeaseStreams(self._now, self._answer)
        self.lenders = Lenders(core, terms, self.request)
        self.refusals = Refusals(self._log_refusal)
        self._resizes = core.resizes
        # So the first tick gives stored jobs a fresh lease.
        self._last_tick = self._next_tick = -math.inf
        self._idle_until = -math.inf
        """Ticks are put off until then, or until a request comes."""

    async def status_update(self, after_event: int = 0) -> pb.Update:
        return await self._update(partial(self._core.update, after_event))

    async def job_detail(self, name: str) -> pb.JobDetail:
        """A running or recent job. Raises NotFoundError if none has the name."""
        await self._read_counters()
        return await self._run(lambda now: self._core.job_detail(name, now))

    async def log(self, subject: str, text: str, failure: bool = False) -> None:
        await self._run(lambda now: self._core.log(now, subject, text, failure=failure))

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
                return await self.request(lambda now: self._core.regain(request, now, rights.token))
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
            await self.request(join)
            await _wait(settled, wait)
            waiter = waiters[0]
            late = (
                "" if settled.is_set() else await self._run(lambda n: self._expire(waiter, wait, n))
            )
        except asyncio.CancelledError:
            with suppress(RuntimeError):  # The controller is closing.
                self._thread.submit(lambda: cancel(self._now()))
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

        def release() -> None:
            with suppress(RuntimeError):  # The controller is closing.
                self._thread.submit(holder.release)

        try:
            await self._streams.serve(holder, requests, context)
        finally:
            self._loop.call_later(_CUT_SECONDS, release)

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
        catalogue = self._catalogue
        # Leases are renewed while the file runs.
        loading = detached(catalogue.read_file, "netsum-policy")
        await asyncio.to_thread(wait_for_futures, [loading], _LOAD_SECONDS)

        def change(now: float, actor: str) -> pb.SetPolicyResponse:
            if not loading.done():
                raise errors.InvalidError(f"the policy file took over {_LOAD_SECONDS:g} s to load")
            kind = loading.result()
            reply = pb.SetPolicyResponse(policy=status.policy(self._core.policy))
            if policy := catalogue.reloaded(self._core.policy, kind):
                reply = self._set_policy(policy, now, request.dry_run, actor)
            if not request.dry_run:
                catalogue.accept(kind)
                self._core.log(now, "policy", f"reloaded {catalogue.file.spec}", actor=actor)
            return reply

        return await self._change(request, context, change)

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

    async def keep_ticking(self) -> NoReturn:
        """Ticks, and between ticks sweeps what requests have left to sweep."""
        while True:
            wait = max(max(self._next_tick, self._idle_until) - self._now(), 0)
            due = self._loop.call_later(wait, self._sweeps_wanted.set)
            await self._sweeps_wanted.wait()
            due.cancel()
            self._sweeps_wanted.clear()
            try:
                await self._run(self._tick_or_sweep)
            except Exception:
                _log.exception("a tick failed")
            if self._sweeps_wanted.is_set() or self._next_tick <= self._now():
                await asyncio.sleep(_SWEEP_SECONDS)

    async def keep_probing(self) -> NoReturn:
        """Probes the trunks for ever. Rounds do not wait behind the core's other work.

        One that starts late shortens the next, though probes always get time to arrive.
        """
        due = self._now()
        while True:
            try:
                if self._core.send_probes():
                    await self._run(self._core.reroute)
            except Exception:
                _log.exception("probing failed")
            due = max(due + PROBE_SECONDS, self._now() + PROBE_SECONDS / 2)
            await asyncio.sleep(due - self._now())

    async def resync(self, name: str | None = None) -> None:
        await self._run(lambda now: self._core.resync(name, now))

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    async def _update(self, view: Callable[[float], pb.Update]) -> pb.Update:
        fresh = await self._read_counters()
        update = await self._run(view)
        update.late_counts = not fresh
        return update

    async def _read_counters(self) -> bool:
        """Gives the lent switches a moment to send fresh counts, and returns whether all did."""
        if not self.lenders.any:
            return True
        read = asyncio.Event()
        done = partial(self._loop.call_soon_threadsafe, read.set)
        await self._run(lambda now: self._core.read_counters(now, done))
        await _wait(read, _COUNTERS_SECONDS)
        return read.is_set()

    async def _change(
        self, request: Any, context: _Context, work: Callable[[float, str], _T]
    ) -> _T:
        """Answers with work(now, actor)."""
        rights = _rights(context)
        try:
            return await self.request(lambda now: work(now, rights.actor))
        except errors.RefusedError as error:
            if not request.dry_run:
                call = describe_call(type(request).__name__.removesuffix("Request"), request)
                self.refusals.of(rights, f"{call} is refused: {error}")
            await _refuse(context, error)

    def _log_refusal(self, refusal: Refusal) -> None:
        """The refused call does not wait for it."""
        log = partial(self._core.log, team=refusal.team, actor=refusal.actor)
        with suppress(RuntimeError):  # The controller is closing.
            self._thread.submit(lambda: log(self._now(), REFUSAL, refusal.text, refusal.job, True))

    async def _answer(self, context: _Context, work: Callable[[float], _T]) -> _T:
        try:
            return await self.request(work)
        except errors.RefusedError as error:
            await _refuse(context, error)

    async def request(self, work: Callable[[float], _T]) -> _T:
        """Runs work that may give the next tick something to do."""
        try:
            return await self._run(work)
        finally:
            if self._idle_until > self._now():
                self._idle_until = -math.inf
                self._sweeps_wanted.set()

    async def _run(self, work: Callable[[float], _T]) -> _T:
        result = await self._loop.run_in_executor(self._thread, lambda: work(self._now()))
        if self._core.sweeps_pending:
            self._sweeps_wanted.set()
        if self._resizes != (resizes := self._core.resizes):
            self._resizes = resizes
            self._streams.push_windows()
            for resized, renewal in self._held.items():
                if self._core.window_of_lease(renewal.lease) != renewal.window:
                    resized.set()
        return result

    # These run on the core's thread.

    def _set_policy(
        self, policy: Policy, now: float, dry_run: bool, actor: str
    ) -> pb.SetPolicyResponse:
        shares = self._core.set_policy(policy, now, dry_run, actor)
        return pb.SetPolicyResponse(policy=status.policy(policy), shares=shares)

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

    def _tick_or_sweep(self, now: float) -> None:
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
        expiry = self._core.next_expiry
        self._next_tick = min(self._next_tick, expiry)
        self._idle_until = min(now + _IDLE_TICK_SECONDS, self._core.idle_until(now), expiry)


def _rights(context: _Context) -> Rights:
    """Where nobody is checked, every caller is an operator who is known only by an address."""
    return RIGHTS.get() or Rights(address_of(context), operator=True)


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(asyncio.TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)


async def _refuse(context: _Context, error: errors.RefusedError) -> NoReturn:
    trailers = ((_TRAILERS[type(error)], ""),) if type(error) in _TRAILERS else ()
    await context.abort(_CODES[type(error)], str(error)[:2000], trailers)
