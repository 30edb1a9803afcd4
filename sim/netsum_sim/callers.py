"""A rank that runs the library's queue of calls on its engine, and sums float32 tensors."""

from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import simpy
from numpy.typing import NDArray

from netsum.codec.dtypes import SHORT_BYTES
from netsum.collectives.calls import Checker
from netsum.collectives.plans import INLINE_BYTES
from netsum.collectives.queue import CallQueue, Ticket
from netsum_sim.native import address, allocated, lib
from netsum_sim.network import Network
from netsum_sim.ranks import Rank

Tensor = NDArray[np.float32]
_PERIOD = 1021
_RANK_STRIDE = 1031


class Tensors:
    """One job's tensors, which differ by rank, by call and by place, and their sums.

    The elements are whole numbers of like size, so that every sum is exact and none is refined.
    """

    def __init__(self, ranks: int, longest: int, seed: int) -> None:
        most, size = (1 << 24) // ranks, longest + _PERIOD
        drawn = np.random.default_rng(seed).integers(
            most // 2, most, size + ranks * _RANK_STRIDE, np.int32
        )
        self._values = drawn.astype(np.float32)
        self.sums = np.zeros(size, np.float32)
        for rank in range(ranks):
            self.sums += self._values[rank * _RANK_STRIDE :][:size]

    def input(self, rank: int, call: int, size: int) -> Tensor:
        return self._values[rank * _RANK_STRIDE + call % _PERIOD :][:size]

    def sum(self, call: int, size: int) -> Tensor:
        return self.sums[call % _PERIOD :][:size]


class _Open(NamedTuple):
    ticket: Ticket
    number: int
    output: Tensor


class Caller(Rank):
    """Its calls are opened and overlapped as the library's are. scale is the scenario's."""

    def __init__(
        self,
        network: Network,
        *,
        host: int,
        udp_port: int,
        config: Mapping[str, Any],
        words: Tensors,
        scale: float,
    ) -> None:
        super().__init__(network, host=host, udp_port=udp_port, config=config, words=None)
        self._tensors, self._rank, self._scale = words, config["rank"], scale
        self._checker = Checker(self._rank, self._ranks)
        self._queue = CallQueue(rank=self._rank, world_size=self._ranks, words=config["words"])
        self._queue_status = self._queue.status
        lib.sim_rank_attach(self._c, address(self._queue.c))
        self._open: deque[_Open] = deque()
        self._verified = self._wrong = 0

    def checked(self) -> tuple[int, int]:
        return self._verified, self._wrong

    def _submit(self, words: int, term: int, blocking: bool) -> None:
        # Its pages take memory only from when the sums reach them.
        output = np.zeros(words, np.float32)
        given = self._tensors.input(self._rank, self._sent, words)
        call = self._checker.all_reduce(output)
        call.inputs, call.layer = (given,), term
        # A short tensor travels in twice the words, but not one that only the scale makes short.
        call.narrow = max(INLINE_BYTES, SHORT_BYTES * self._scale) < given.nbytes <= SHORT_BYTES
        ticket = self._queue.ticket(call, blocking)
        self._queue.post(ticket)
        self._open.append(_Open(ticket, self._sent, output))
        allocated(lib.sim_rank_await(self._c, address(ticket.last), self._clock.now))

    def _finish(self, tensors: simpy.Event) -> None:
        while self._open and self._open[0].number < (tensors.value or 0):
            ticket, number, output = self._open.popleft()
            self._queue.retire(ticket)
            if (output == self._tensors.sum(number, output.size)).all():
                self._verified += output.nbytes
            else:
                self._wrong += output.nbytes
        super()._finish(tensors)
