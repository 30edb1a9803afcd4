"""Serves the streams through which hosts lend their switches. Nothing they send is trusted."""

import asyncio
import hmac
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, NoReturn

import grpc
from google.protobuf.message import DecodeError

from netsum_controller import errors
from netsum_controller.core import Core
from netsum_controller.pool.links import Answer, Order
from netsum_controller.routing.locating import caller_ip
from netsum_controller.server import open_files
from netsum_controller.server.access.rights import RIGHTS
from netsum_controller.server.offers import Terms
from netsum_p4runtime import p4runtime
from netsum_protocol import lending
from netsum_protocol.v1 import controller_pb2 as pb

_ROUND_SECONDS = 0.25
"""Silence is counted in rounds, so the time for which the controller itself is stuck is not."""
_ANSWER_SECONDS = 10.0
_HEARTBEATS_IN_A_ROUND = 64
_PROOF_COPIES = 3
_LONGEST_ERROR = 500
MAX_LOANS = 128
"""The switches that one job, or one team, may lend from one address."""

_Context = grpc.aio.ServicerContext[Any, Any]
OnCore = Callable[[Callable[[float], None]], Awaitable[None]]


class _Stream:
    """One Lend call, and the core's link to its switch."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.outbox: asyncio.Queue[pb.LendResponse] = asyncio.Queue()
        self.ended: asyncio.Future[Exception | None] = self._loop.create_future()
        """Why it is over. None means that the lender has left in good order."""
        self.offer = pb.Offer()
        self.owner: tuple[str, str] | None = None
        """The caller's address, and the job or the team that it lends to."""
        self.lent: Any = None
        """The core's handle, which the core's thread sets."""
        self.asked: int | None = None
        """The entities that the unanswered order reads, if there is such an order."""
        self.silent_rounds = self.late_rounds = self.heartbeats = 0

    def send(self, order: Order) -> None:
        message = pb.Order(
            writes=[p4runtime.WriteRequest(updates=w).SerializeToString() for w in order.writes],
            frames=order.frames,
            reads=[p4runtime.ReadRequest(entities=r).SerializeToString() for r in order.reads],
        )
        self._loop.call_soon_threadsafe(self._post, message, sum(map(len, order.reads)))

    def close(self, reason: str) -> None:
        self._loop.call_soon_threadsafe(self.end, errors.SwitchError(reason) if reason else None)

    def end(self, why: Exception | None) -> None:
        if not self.ended.done():
            self.ended.set_result(why)

    def count_round(self) -> None:
        # While the core takes the offer in, nobody reads the stream.
        self.silent_rounds += bool(self.lent or not self.offer.udp_ports)
        self.late_rounds += self.asked is not None
        self.heartbeats = 0
        limit = lending.SILENCE_SECONDS * (lending.SPINE_FACTOR if self.offer.spine else 1)
        if self.silent_rounds * _ROUND_SECONDS > limit:
            self.end(errors.SwitchError(f"it was silent for {limit:g} s"))
        elif self.late_rounds * _ROUND_SECONDS > _ANSWER_SECONDS:
            self.end(errors.SwitchError(f"it did not answer in {_ANSWER_SECONDS:g} s"))

    def _post(self, order: pb.Order, asked: int) -> None:
        self.asked, self.late_rounds = asked, 0
        self.outbox.put_nowait(pb.LendResponse(order=order))


class Lenders:
    """The open Lend calls. on_core runs work on the core's thread, in the order of asking."""

    def __init__(self, core: Core, terms: Terms, on_core: OnCore) -> None:
        self._core, self._terms, self._on_core = core, terms, on_core
        self._streams: set[_Stream] = set()
        self._ports: dict[tuple[str, int], _Stream] = {}
        self._spines: dict[bytes, _Stream] = {}
        """By instance, which a lender's switch and its spine share."""
        self._round: asyncio.TimerHandle | None = None
        self._told: set[asyncio.Future[None]] = set()
        self._stopping = False

    @property
    def any(self) -> bool:
        return bool(self._streams)

    def stop(self) -> None:
        """The controller is about to cut every stream, and that is the loss of no switch."""
        self._stopping = True

    async def serve(self, requests: AsyncIterator[pb.LendRequest], context: _Context) -> None:
        """Returns when the lender may leave. Raises RefusedError for any other end."""
        stream = _Stream()
        self._streams.add(stream)
        self._plan_round()
        tasks = [
            asyncio.create_task(self._listen(stream, requests, caller_ip(context.peer()))),
            asyncio.create_task(_write(stream, context)),
        ]
        why: Exception | None = errors.SwitchError("its connection has closed")
        try:
            if why := await asyncio.shield(stream.ended):
                raise why
        finally:
            for task in tasks:
                task.cancel()
            spine = self._spines.get(stream.offer.instance)
            if why and spine and stream in self._streams:
                spine.end(errors.SwitchError(_words(why)))
            self._forget(stream, _words(why))

    async def _listen(
        self, stream: _Stream, requests: AsyncIterator[pb.LendRequest], caller: str
    ) -> None:
        try:
            offer = (await _next(stream, requests)).offer
            await self._admit(stream, offer, requests, caller)
            await self._follow(stream, requests)
        except Exception as error:
            stream.end(error)

    async def _admit(
        self, stream: _Stream, offer: pb.Offer, requests: AsyncIterator[pb.LendRequest], caller: str
    ) -> None:
        checked = self._terms.checked(offer, caller)
        open_files.check_room()
        if offer.host != caller:
            await _prove(stream, offer, requests, caller)
        ports = [(offer.host, port) for port in offer.udp_ports]
        holders = {self._ports[port] for port in ports if port in self._ports}
        if not all(hmac.compare_digest(h.offer.instance, offer.instance) for h in holders):
            raise errors.ConflictError(f"another lender has those ports of {offer.host}")
        for earlier in holders:
            earlier.end(why := errors.SwitchError("it has called again"))
            self._forget(earlier, str(why))
        if offer.job:
            rights = RIGHTS.get()
            stream.owner = caller, rights.team if rights and rights.team else offer.job
            if sum(each.owner == stream.owner for each in self._streams) > MAX_LOANS:
                raise errors.FullError(f"one host lends a job at most {MAX_LOANS} switches")
        stream.offer = offer
        if offer.spine:
            self._spines[offer.instance] = stream
        self._ports.update(dict.fromkeys(ports, stream))

        def add(now: float) -> None:
            stream.lent = self._core.add_switch(checked, stream, now)

        await self._on_core(add)
        stream.outbox.put_nowait(pb.LendResponse(accepted=True))

    async def _follow(self, stream: _Stream, requests: AsyncIterator[pb.LendRequest]) -> NoReturn:
        leaving = False
        while True:
            request = await _next(stream, requests)
            if request.HasField("answer") and stream.asked is not None:
                self._tell(self._answered(stream, request.answer))
            elif request.leave and not leaving:
                leaving = True
                self._tell(lambda now: self._core.withdraw_switch(stream.lent, now))
            else:
                raise errors.InvalidError(f"its {request.WhichOneof('content')} came out of turn")

    def _answered(self, stream: _Stream, given: pb.Answer) -> Callable[[float], None]:
        asked, stream.asked = stream.asked or 0, None
        try:
            entities = p4runtime.ReadResponse.FromString(given.found).entities
        except DecodeError:
            raise errors.InvalidError("its answer is not P4Runtime's") from None
        if len(entities) > (asked and asked + self._terms.entries):
            raise errors.InvalidError("its answer is longer than the switch's tables")
        error = "".join(filter(str.isprintable, given.error[:_LONGEST_ERROR]))
        answer = Answer(list(entities), error or ("it failed" if given.error else ""))
        return lambda now: self._core.switch_answered(stream.lent, answer, now)

    def _forget(self, stream: _Stream, why: str) -> None:
        if stream not in self._streams:
            return
        self._streams.remove(stream)
        if self._spines.get(stream.offer.instance) is stream:
            del self._spines[stream.offer.instance]
        for port in stream.offer.udp_ports:
            del self._ports[stream.offer.host, port]

        def lose(now: float) -> None:
            if stream.lent:
                self._core.lose_switch(stream.lent, why, now)

        if stream.offer.udp_ports and not self._stopping:
            self._tell(lose)

    def _tell(self, work: Callable[[float], None]) -> None:
        """Does not wait for the core, so that heartbeats are heard while it is busy."""
        self._told.add(task := asyncio.ensure_future(self._on_core(work)))
        task.add_done_callback(self._told.remove)

    def _plan_round(self) -> None:
        if self._streams and not self._round:
            self._round = asyncio.get_running_loop().call_later(_ROUND_SECONDS, self._count_round)

    def _count_round(self) -> None:
        self._round = None
        for stream in self._streams:
            stream.count_round()
        self._plan_round()


async def _next(stream: _Stream, requests: AsyncIterator[pb.LendRequest]) -> pb.LendRequest:
    """The next request that is no heartbeat."""
    while (request := await anext(requests, None)) is not None:
        stream.silent_rounds = 0
        if request.WhichOneof("content"):
            return request
        stream.heartbeats += 1
        if stream.heartbeats > _HEARTBEATS_IN_A_ROUND:
            raise errors.InvalidError("it sent a flood of heartbeats")
    raise errors.SwitchError("its connection has closed")


async def _write(stream: _Stream, context: _Context) -> None:
    with suppress(grpc.aio.BaseError):  # The call has just ended.
        while True:
            await context.write(await stream.outbox.get())


async def _prove(
    stream: _Stream, offer: pb.Offer, requests: AsyncIterator[pb.LendRequest], caller: str
) -> None:
    """Ranks send gradients to the offer's address, so the lender must show that it is there."""
    secret = secrets.token_bytes(lending.PROOF_BYTES)
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.setblocking(False)
        for _ in range(_PROOF_COPIES):
            sender.sendto(secret, (offer.host, offer.proof_port))
    stream.outbox.put_nowait(pb.LendResponse(prove=True))
    if not hmac.compare_digest((await _next(stream, requests)).proof, secret):
        raise errors.UnprovedError(
            f"the lender calls from {caller or 'an IPv6 address'}, and the controller's datagrams "
            f"do not reach it at {offer.host}. A switch cannot be behind NAT, and needs UDP open"
        )


def _words(why: Exception | None) -> str:
    if isinstance(why, grpc.aio.AbortError):
        return "it may no longer lend"
    return str(why or "it has left")
