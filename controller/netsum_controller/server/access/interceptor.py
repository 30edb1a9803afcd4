"""Checks each call before the service sees it. What is not allowed here is refused."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from typing import Any, NoReturn

import grpc

from netsum_controller.server.access.private import PrivateAccess
from netsum_controller.server.access.refusals import Refusals
from netsum_controller.server.access.rights import RIGHTS, LeasedJob, Rights
from netsum_controller.server.access.tokens import Tokens
from netsum_controller.server.access.users import StrangerError, Users
from netsum_os.users import grpc_peer
from netsum_protocol.launches import MAX_NAME, REVOKED_CALL, REVOKED_TRAILER
from netsum_protocol.v1 import controller_pb2 as pb

_RECHECK_SECONDS = 0.25

_Context = grpc.aio.ServicerContext[Any, Any]


class AuthInterceptor(grpc.aio.ServerInterceptor):
    """The gRPC interceptor that authenticates and authorizes each call.

    Health checks are open to all, and reflection to any caller who has some rights.

    It knows callers by their tokens, or as the users who connect to hosts and port.
    end_revoked returns once the jobs of every revoked token have ended.
    """

    port = 0
    """The server's, once it is bound."""

    def __init__(
        self,
        callers: Tokens | PrivateAccess | Users,
        hosts: Collection[str],
        job_of_lease: Callable[[str], LeasedJob | None],
        refusals: Refusals,
        end_revoked: Callable[[], Awaitable[None]],
    ) -> None:
        self._callers = callers
        self._hosts = hosts
        self._job_of_lease = job_of_lease
        self._refusals, self._end_revoked = refusals, end_revoked
        self._lending: set[str] = set()
        """The tokens that were just found good. One serves the heartbeats of a thousand lenders."""

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        handler, method = await continuation(handler_call_details), handler_call_details.method
        if handler is None or method.startswith("/grpc.health."):
            return handler
        codecs = handler.request_deserializer, handler.response_serializer

        async def unary(request: Any, context: _Context) -> Any:
            await self._admit(method, request, context)
            return await handler.unary_unary(request, context)

        async def admitted(requests: AsyncIterator[Any], context: _Context) -> AsyncIterator[Any]:
            header = _header(context)
            async for request in requests:
                if not isinstance(request, pb.LendRequest) or request.HasField("offer"):
                    await self._admit(method, request, context)
                elif header not in self._lending:
                    await self._admit(method, request, context)
                    self._lending.add(header)
                    loop = asyncio.get_running_loop()
                    loop.call_later(_RECHECK_SECONDS, self._lending.discard, header)
                yield request

        async def stream(given: Any, context: _Context) -> AsyncIterator[Any]:
            # A stream of requests is let in as an empty one would be, and then each is checked.
            request = handler.request_deserializer(b"") if handler.request_streaming else given
            await self._admit(method, request, context)
            if handler.request_streaming:
                replies = handler.stream_stream(admitted(given, context), context)
            else:
                replies = handler.unary_stream(request, context)
            if inspect.isawaitable(replies):  # It writes to the context instead of yielding.
                await replies
                return
            try:
                async for reply in replies:
                    await self._admit(method, request, context)  # It may have been revoked.
                    yield reply
            finally:
                await replies.aclose()

        if not handler.response_streaming:
            return grpc.unary_unary_rpc_method_handler(unary, *codecs)
        if handler.request_streaming:
            return grpc.stream_stream_rpc_method_handler(stream, *codecs)
        return grpc.unary_stream_rpc_method_handler(stream, *codecs)

    async def _admit(self, method: str, request: Any, context: _Context) -> None:
        call = method.rpartition("/")[2]
        rights = await self._rights(call, context)
        if method.startswith("/grpc.reflection."):
            return
        rights.qualify(request)
        RIGHTS.set(rights)
        if not rights.allows(request, map(self._job_of_lease, _leases(request))):
            self._refusals.of(rights, f"{describe_call(call, request)} is refused: {rights.limits}")
            await context.abort(
                grpc.StatusCode.PERMISSION_DENIED, f"{call} is refused: {rights.limits}"
            )

    async def _rights(self, call: str, context: _Context) -> Rights:
        if isinstance(self._callers, Users):
            try:
                return self._callers.rights(grpc_peer(context.peer()), self._hosts, self.port)
            except StrangerError as error:
                self._refusals.of_stranger(error.actor, f"{call} is refused: the user is no guest")
                await context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))
        header = _header(context)
        scheme, _, token = header.partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        if grant := self._callers.grant(token):
            return Rights.of_token(grant)
        if grant := self._callers.revoked_grant(token):
            await self._refuse_revoked(Rights.of_token(grant), context)
        problem = "does not know this token" if header else "needs a token"
        text = f"{call} is refused: the controller {problem}"
        self._refusals.of_stranger(address_of(context), text)
        await context.abort(
            grpc.StatusCode.UNAUTHENTICATED,
            f"the controller {problem}: set NETSUM_TOKEN to one from `netsum token create`",
        )

    async def _refuse_revoked(self, rights: Rights, context: _Context) -> NoReturn:
        """Its jobs leave the switch first, so that no rank blames a peer who has heard sooner."""
        await asyncio.shield(self._end_revoked())
        text = f"a call from {address_of(context)} is refused: the token was revoked"
        self._refusals.of(rights, text)
        await context.abort(grpc.StatusCode.UNAUTHENTICATED, REVOKED_CALL, ((REVOKED_TRAILER, ""),))


def address_of(context: _Context) -> str:
    return grpc_peer(context.peer())[0]


def describe_call(call: str, request: Any) -> str:
    """The call's name, with that of the job, team or policy that it is about."""
    name = getattr(request, "job", "") or getattr(request, "name", "")
    return f"{call} of {name[:MAX_NAME]!r}" if name else call


def _header(context: _Context) -> str:
    return str(dict(tuple(context.invocation_metadata() or ())).get("authorization", ""))


def _leases(request: Any) -> list[str]:
    match request:
        case pb.RenewRequest(lease=lease) | pb.LeaveRequest(lease=lease):
            return [lease]
        case pb.KeepRequest(renewals=renewals):
            return [renewal.lease for renewal in renewals]
        case pb.JoinRequest(resume=resume):
            return [resume.lease]
    return []
