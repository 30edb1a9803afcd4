"""A rank of a pool: the real queue of calls on the real engine, summing float32 tensors."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from ipaddress import IPv4Address
from typing import Any, NamedTuple

import numpy as np
import simpy
from numpy.typing import NDArray

from netsum import native as engine
from netsum.collectives.calls import Checker
from netsum.collectives.queue import CallQueue, Ticket
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_sim.errors import SimulationError
from netsum_sim.native import address, allocated, lib
from netsum_sim.network import SECOND, Network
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
    """It takes its pool from the controller, and reports on each switch."""

    def __init__(
        self,
        network: Network,
        *,
        host: int,
        udp_port: int,
        config: Mapping[str, Any],
        words: Tensors,
    ) -> None:
        super().__init__(network, host=host, udp_port=udp_port, config=config, words=None)
        self._tensors, self._rank = words, config["rank"]
        self._checker = Checker(self._rank, self._ranks)
        self._queue = CallQueue(rank=self._rank, world_size=self._ranks, words=config["words"])
        lib.sim_rank_attach(self._c, address(self._queue.c))
        self._open: deque[_Open] = deque()
        self._outputs: dict[int, list[Tensor]] = {}
        self._verified = self._wrong = 0
        self._pool = pb.Pool()

    def follow(self, limits: pb.RenewResponse) -> None:
        super().follow(limits)
        if (pool := limits.pool).version in (0, self._pool.version):
            return
        self._pool = pool
        switches = [(s.id, int(IPv4Address(s.host)), s.udp_port, s.share) for s in pool.switches]
        fields = pool.version, pool.stripe, len(switches), switches
        given = engine.ffi.new("ns_pool *", fields)
        if not engine.lib.ns_engine_set_pool(self._engine, given, self._clock.now):
            raise SimulationError(f"the engine refused the controller's pool: {fields}")

    def report(self) -> pb.Report:
        counters = engine.ffi.new("ns_switch_counters[]", engine.lib.NS_MAX_SWITCHES)
        switches = [
            pb.SwitchReport(
                id=each.id,
                chunks=each.chunks,
                pings=each.pings,
                ping_seconds=each.ping_time / SECOND,
                least_ping_seconds=each.least_ping / SECOND,
                silent=bool(each.silent),
            )
            for each in counters[0 : engine.lib.ns_engine_switches(self._engine, counters)]
        ]
        return pb.Report(busy_seconds=self.busy_seconds, switches=switches)

    def shares(self) -> dict[str, float]:
        """Each host's part of this rank's chunks."""
        names = {host.ip: host.name for host in self._network.hosts}
        total = sum(switch.share for switch in self._pool.switches)
        return {names[switch.host]: switch.share / total for switch in self._pool.switches}

    def checked(self) -> tuple[int, int]:
        return self._verified, self._wrong

    def close(self) -> None:
        super().close()
        self._outputs.clear()

    def _submit(self, words: int, term: int, blocking: bool) -> None:
        free = self._outputs.setdefault(words, [])
        output = free.pop() if free else np.zeros(words, np.float32)
        given = self._tensors.input(self._rank, self._sent, words)
        call = replace(self._checker.all_reduce(output), inputs=(given,), layer=term)
        ticket = self._queue.ticket(call, blocking)
        self._queue.post(ticket)
        self._open.append(_Open(ticket, self._sent, output))
        allocated(lib.sim_rank_await(self._c, address(ticket.last), self._clock.now))

    def _finish(self, tensors: simpy.Event) -> None:
        while self._open and self._open[0].number < (tensors.value or 0):
            ticket, number, output = self._open.popleft()
            self._queue.retire(ticket)
            if np.array_equal(output, self._tensors.sum(number, output.size)):
                self._verified += output.nbytes
            else:
                self._wrong += output.nbytes
            self._outputs[output.size].append(output)
        super()._finish(tensors)
