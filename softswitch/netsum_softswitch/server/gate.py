"""Keeps other users of the machine out of a P4Runtime server on loopback."""

from collections.abc import Callable, Sequence
from typing import Any

import grpc

from netsum_os.users import Callers, grpc_peer, owners

_SHAPES = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")


class OwnerInterceptor(grpc.ServerInterceptor):
    """An interceptor that refuses every caller but the server's own user and root."""

    port = 0
    """The server's, once it is bound."""

    def __init__(self, hosts: Sequence[str]) -> None:
        self._hosts = hosts
        self._owners = owners()
        self._callers = Callers()

    def close(self) -> None:
        self._callers.close()

    def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Any],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        if (handler := continuation(handler_call_details)) is None:
            return None
        shape = _SHAPES[2 * handler.request_streaming + handler.response_streaming]

        def guarded(request: Any, context: grpc.ServicerContext) -> Any:
            user = self._callers.user(grpc_peer(context.peer()), self._hosts, self.port)
            if user not in self._owners:
                reason = "this switch answers only the user who started it"
                context.abort(grpc.StatusCode.PERMISSION_DENIED, reason)
            return getattr(handler, shape)(request, context)

        return getattr(grpc, f"{shape}_rpc_method_handler")(
            guarded, handler.request_deserializer, handler.response_serializer
        )
