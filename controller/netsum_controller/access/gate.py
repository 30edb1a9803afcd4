"""Checks each call's token before the service sees it. What is not allowed here is refused."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc

from netsum_controller.access.tokens import Grant, Tokens
from netsum_protocol.v1 import controller_pb2 as pb

_CATALOGUE = (pb.ListPoliciesRequest, pb.GetPolicyRequest)
_VIEWS = (*_CATALOGUE, pb.GetStatusRequest, pb.GetJobRequest, pb.WatchRequest)
_Context = grpc.aio.ServicerContext[Any, Any]


class Gate(grpc.aio.ServerInterceptor):
    """Health checks need no token, and reflection takes any."""

    def __init__(self, tokens: Tokens, job_of_lease: Callable[[str], str | None]) -> None:
        self._tokens = tokens
        self._job_of_lease = job_of_lease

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
            grant = await self._admit(method, request, context)
            reply = await handler.unary_unary(request, context)
            own_only = grant.role == "job" and isinstance(reply, pb.Status)
            return _narrowed(reply, grant.job) if own_only else reply

        async def stream(request: Any, context: _Context) -> AsyncIterator[Any]:
            await self._admit(method, request, context)
            replies = (handler.unary_stream or handler.stream_stream)(request, context)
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

    async def _admit(self, method: str, request: Any, context: _Context) -> Grant:
        header = dict(tuple(context.invocation_metadata() or ())).get("authorization", "")
        scheme, _, token = str(header).partition(" ")
        grant = self._tokens.grant(token.strip()) if scheme.lower() == "bearer" else None
        if grant is None:
            problem = "does not know this token" if header else "needs a token"
            await context.abort(
                grpc.StatusCode.UNAUTHENTICATED,
                f"the controller {problem}: set NETSUM_TOKEN to one from `netsum token create`",
            )
        if not (method.startswith("/grpc.reflection.") or self._allows(grant, request)):
            may = f"run and see the job {grant.job!r}" if grant.role == "job" else "look"
            await context.abort(
                grpc.StatusCode.PERMISSION_DENIED,
                f"{method.rpartition('/')[2]} is refused: this token may only {may}",
            )
        return grant

    def _allows(self, grant: Grant, request: Any) -> bool:
        if grant.role != "job":
            return grant.role == "operator" or isinstance(request, _VIEWS)
        match request:
            case pb.JoinRequest(job=job) | pb.GetJobRequest(name=job):
                return job == grant.job
            case pb.RenewRequest(lease=lease) | pb.LeaveRequest(lease=lease):
                # The service answers for a lease that has ended.
                return self._job_of_lease(lease) in (grant.job, None)
        return isinstance(request, (*_CATALOGUE, pb.GetPathRequest, pb.GetStatusRequest))


def _narrowed(status: pb.Status, job: str) -> pb.Status:
    return pb.Status(
        policy=status.policy,
        slots=status.slots,
        words=status.words,
        jobs=[each for each in status.jobs if each.name == job],
        recent=[each for each in status.recent if each.name == job],
        waiting=[each for each in status.waiting if each.job == job],
    )
