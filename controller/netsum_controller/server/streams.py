"""Serves the streams through which processes keep their leases."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import grpc

from netsum_controller.jobs.holders import Holder
from netsum_protocol.v1 import controller_pb2 as pb

_PUSH_SECONDS = 0.005
"""Changes of window are gathered for this long, since finding whom they concern takes a search."""

_Context = grpc.aio.ServicerContext[Any, Any]
OnCore = Callable[[_Context, Callable[[float], None]], Awaitable[None]]
"""Runs work on the core's thread, and ends the call if the work is refused."""


@dataclass(eq=False)
class _Stream:
    holder: Holder
    context: _Context
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    push: "asyncio.Task[None] | None" = None


class LeaseStreams:
    """The open Keep calls. A request with nothing to report does not wait for the core."""

    def __init__(self, clock: Callable[[], float], on_core: OnCore) -> None:
        self._clock, self._on_core = clock, on_core
        self._streams: set[_Stream] = set()
        self._search: asyncio.TimerHandle | None = None

    async def serve(
        self, holder: Holder, requests: AsyncIterator[pb.KeepRequest], context: _Context
    ) -> None:
        stream = _Stream(holder, context)
        self._streams.add(stream)
        try:
            async for request in requests:
                async with stream.turn:
                    holder.renew_all(self._clock())
                    if request.renewals or request.dropped:
                        await self._on_core(context, partial(holder.update, request))
                    lost, limits = holder.lost(), holder.changed_limits()
                    await context.write(pb.KeepResponse(renewed=True, limits=limits, lost=lost))
        finally:
            self._streams.remove(stream)
            if stream.push:
                stream.push.cancel()

    def push_windows(self) -> None:
        """Soon tells each process whose windows have changed, or whose job has been ended."""
        loop = asyncio.get_running_loop()
        self._search = self._search or loop.call_later(_PUSH_SECONDS, self._find_resized)

    def _find_resized(self) -> None:
        self._search = None
        for stream in self._streams:
            idle = not stream.push or stream.push.done()
            if idle and (stream.holder.resized or stream.holder.gone):
                stream.push = asyncio.create_task(_push(stream))


async def _push(stream: _Stream) -> None:
    async with stream.turn:
        while limits := stream.holder.changed_limits():
            with suppress(grpc.aio.BaseError):  # The call has just ended.
                await stream.context.write(pb.KeepResponse(limits=limits))
        if gone := stream.holder.gone:
            with suppress(grpc.aio.BaseError):
                await stream.context.write(pb.KeepResponse(lost=gone))
