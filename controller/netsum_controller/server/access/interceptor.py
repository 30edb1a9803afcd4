"""Checks each call before the service sees it. What is not allowed here is refused."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from typing import Any

import grpc

from netsum_controller.server.access.actors import ACTOR
from netsum_controller.server.access.private import PrivateAccess
from netsum_controller.server.access.rights import Rights
from netsum_controller.server.access.tokens import Tokens
from netsum_controller.server.access.users import Users
from netsum_os.users import grpc_peer
from netsum_protocol.v1 import controller_pb2 as pb

_RECHECK_SECONDS = 0.25

_Context = grpc.aio.ServicerContext[Any, Any]


class AuthInterceptor(grpc.aio.ServerInterceptor):
    """The gRPC interceptor that authenticates and authorizes each call.

    Health checks are open to all, and reflection to any caller who has some rights.

    It knows callers by their tokens, or as the users who connect to hosts and port.
    """

    port = 0
    """The server's, once it is bound."""

    def __init__(
        self,
        callers: Tokens | PrivateAccess | Users,
        hosts: Collection[str],
        job_of_lease: Callable[[str], str | None],
    ) -> None:
        self._callers = callers
        self._hosts = hosts
        self._job_of_lease = job_of_lease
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
            rights = await self._admit(method, request, context)
            reply = await handler.unary_unary(request, context)
            if isinstance(reply, pb.JobDetail) and not rights.sees_all:
                reply.ClearField("switches")  # A spare's name and load are the operator's to see.
            return rights.narrowed(reply) if isinstance(reply, pb.Status) else reply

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

    async def _admit(self, method: str, request: Any, context: _Context) -> Rights:
        rights = await self._rights(context)
        if method.startswith("/grpc.reflection."):
            return rights
        rights.qualify(request)
        ACTOR.set(rights.holder)
        if not rights.allows(request, map(self._job_of_lease, _leases(request))):
            await context.abort(
                grpc.StatusCode.PERMISSION_DENIED,
                f"{method.rpartition('/')[2]} is refused: {rights.limits}",
            )
        return rights

    async def _rights(self, context: _Context) -> Rights:
        if isinstance(self._callers, Users):
            try:
                return self._callers.rights(grpc_peer(context.peer()), self._hosts, self.port)
            except PermissionError as error:
                await context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))
        header = _header(context)
        scheme, _, token = header.partition(" ")
        grant = self._callers.grant(token.strip()) if scheme.lower() == "bearer" else None
        if grant is None:
            problem = "does not know this token" if header else "needs a token"
            await context.abort(
                grpc.StatusCode.UNAUTHENTICATED,
                f"the controller {problem}: set NETSUM_TOKEN to one from `netsum token create`",
            )
        return Rights.of_token(grant)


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
