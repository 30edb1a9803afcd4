"""One rank's queue of calls, which native/calls turns into runs. It needs no clock or socket."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from netsum.codec.dtypes import DType
from netsum.codec.tensors import describe_array, describe_arrays, is_plain, spans
from netsum.collectives import plans
from netsum.collectives.calls import Call
from netsum.collectives.descriptors import Collective, check_agreement
from netsum.collectives.fusion import Layout, odd_member
from netsum.errors import MismatchError
from netsum.native import ffi, lib

GATHERED_BYTES = 16 << 10
"""If all ranks' tensors fit in this, sending them whole costs less than a second round trip."""
_PLANS_KEPT = 512
_CALLS = ffi.typeof("ns_call[]")


class Ticket:
    """A call as the queue takes it, with all that its parts point to."""

    __slots__ = ("deadline", "held", "last", "parts", "plan")

    def __init__(self, count: int) -> None:
        self.parts = ffi.new(_CALLS, count)
        self.last = self.parts + (count - 1)
        """Its state is the call's."""
        self.held: list[object] = []
        self.plan: Any = None
        """Of a ticket that is used again and again."""
        self.deadline = 0.0


class CallQueue:
    """Makes tickets of checked calls, and posts them. It takes one caller at a time."""

    def __init__(
        self,
        *,
        rank: int,
        world_size: int,
        words: int,
        precision: str = "single",
        loss_bound: float = 0.0,
        gathered_bytes: int = GATHERED_BYTES,
    ) -> None:
        config = words, world_size, rank, gathered_bytes
        if not (queue := lib.ns_queue_new(ffi.new("ns_queue_config *", config))):
            raise MemoryError("no memory is left for netsum's queue of calls")
        self.c = ffi.gc(queue, _destructor())
        self.status = lib.ns_queue_inspect(queue)
        self.pending: set[Ticket] = set()
        """The calls that the C code may still touch."""
        self.repeats: dict[tuple[DType, int, str], Ticket] = {}
        """A ticket for each type, size and op of a blocking all_reduce, which lacks only data."""
        self._rank, self._world_size = rank, world_size
        self._seeded, self._bounded = precision == "half", loss_bound > 0
        new_plan = functools.partial(plans.new_plan, world_size, precision, loss_bound)
        self._plan = functools.lru_cache(_PLANS_KEPT)(new_plan)
        self._parts = functools.lru_cache(64)(functools.partial(_spans, world_size))
        self._sums = 0

    def ticket(self, call: Call, blocking: bool = False) -> Ticket:
        """blocking says that no other call will be made before this one ends."""
        if call.layout and call.inputs:
            ticket = self._list(call, call.layout)
        else:
            ticket = self._single(call, blocking)
        ticket.last.blocking = blocking
        return ticket

    def post(self, ticket: Ticket) -> None:
        self.pending.add(ticket)
        lib.ns_queue_post(self.c, ticket.parts, len(ticket.parts))

    def retire(self, ticket: Ticket) -> None:
        """Lets go of a call that has ended. Raises MismatchError if the ranks' calls differed."""
        self.pending.discard(ticket)
        ticket.held.clear()
        if ticket.last.state != lib.NS_MISMATCHED:
            return
        first = ticket.parts[0]
        try:
            rows = first.evidence[0 : self._world_size]
            if first.odd_member:
                members = [(row.member.dtype, row.member.length) for row in rows]
                raise MismatchError(odd_member(first.odd_member - 1, members))
            check_agreement([ffi.buffer(row.descriptor)[:] for row in rows])
        finally:
            lib.ns_call_free_evidence(ticket.parts)

    def _single(self, call: Call, blocking: bool) -> Ticket:
        ticket, kind, world_size = Ticket(1), call.collective, self._world_size
        part, held = ticket.last, ticket.held
        way, size, roots = plans.COPY, 0, range(0)
        special = call.quarter or call.feedback is not None
        if call.feedback is not None:
            held.append(describe_array(part.feedback, call.feedback))
        if call.inputs:
            tensor = call.inputs[0]
            size = tensor.nbytes
            if special:
                way = plans.way_with_remainders(tensor.dtype, tensor.size, world_size, call.quarter)
            elif call.op:
                way = plans.way_of(tensor.dtype, tensor.size, call.op, world_size, call.narrow)
            if kind in (Collective.BROADCAST, Collective.REDUCE):
                roots = range(call.root, call.root + 1)
            elif kind != Collective.ALL_REDUCE or world_size == 1:
                roots = range(world_size)
            held.append(describe_array(part.input, tensor))
            if kind == Collective.ALL_GATHER:
                plain = all(is_plain(out.dtype) for out in call.outputs)
                held.append(describe_arrays(part.output, call.outputs, self._parts(size), plain))
            elif call.outputs and call.outputs[0] is tensor:
                part.output = part.input
            elif call.outputs:
                held.append(describe_array(part.output, call.outputs[0]))
        self._fill(ticket, part, call, way, size, roots)
        in_blocks = way.method == lib.NS_BLOCKS
        self._sums += in_blocks
        # Seeds change with each sum, and complete with each call.
        varies = (in_blocks and self._seeded) or (self._bounded and size > plans.INLINE_BYTES)
        if blocking and kind == Collective.ALL_REDUCE and not (varies or call.narrow or special):
            self._remember(call, held[-1])
        return ticket

    def _remember(self, call: Call, plan: Any) -> None:
        tensor = call.inputs[0]
        key = tensor.dtype, tensor.size, call.op
        if key in self.repeats or not is_plain(tensor.dtype):
            return
        if len(self.repeats) == _PLANS_KEPT:
            self.repeats.clear()
        self.repeats[key] = ticket = Ticket(1)
        ticket.plan = ticket.last.plan = plan
        ticket.last.blocking = True

    def _list(self, call: Call, layout: Layout) -> Ticket:
        ticket = Ticket(len(layout.batches))
        members = ffi.from_buffer("ns_member[]", layout.members)
        ticket.parts[0].members, ticket.parts[0].member_count = members, len(members)
        ticket.held += layout, members
        roots = range(self._world_size == 1)
        for part, batch in zip(ticket.parts, layout.batches, strict=True):
            arrays = list(map(call.inputs.__getitem__, batch.indices))
            ticket.held.append(describe_arrays(part.input, arrays, batch.spans, batch.plain))
            part.output, part.seeds = part.input, batch.seeds
            self._fill(ticket, part, call, batch.way, batch.size, roots)
        self._sums += layout.sums
        return ticket

    def _fill(
        self, ticket: Ticket, part: Any, call: Call, way: plans.Way, size: int, roots: range
    ) -> None:
        # A seed is in the descriptor, so its plan would only push others out of the cache.
        new_plan = self._plan if call.seed is None else self._plan.__wrapped__
        part.plan = plan = new_plan(
            descriptor=call.descriptor,
            way=way,
            size=size,
            op=call.op,
            roots=roots,
            narrow=call.narrow,
        )
        ticket.held.append(plan)
        part.layer = call.layer
        if call.seed is not None:
            part.seed, part.has_seed = call.seed, True
        elif self._seeded:
            part.seed = plans.block_seed(self._sums, self._rank)


def _destructor() -> Callable[[Any], None]:
    """A forked child's copy may be half changed, and at exit an engine may still be running."""
    process, getpid, exiting = os.getpid(), os.getpid, sys.is_finalizing  # Globals go at exit.
    free = lib.ns_queue_free  # A first look-up takes cffi's lock, under which the collector runs.
    return lambda queue: None if exiting() or getpid() != process else free(queue)


def _spans(count: int, size: int) -> Any:
    return spans([index * size for index in range(count)], [size] * count)
