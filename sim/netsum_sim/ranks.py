"""A real engine on a simulated host, and the worker that gives it a job's steps."""

import struct
from array import array
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from ipaddress import IPv4Address
from typing import Any

import numpy as np
import simpy

from netsum import native as engine
from netsum.collectives.calls import layer_term
from netsum.control.reports import compose
from netsum.engines.readings import read_counters, read_health, read_switches
from netsum_protocol import wire
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_sim.native import address, allocated, ffi, lib
from netsum_sim.network import SECOND, Host, Network
from netsum_sim.timeline import Compute, Send, Step, Wait
from netsum_sim.wiring import SWITCH_IP

Process = Generator[simpy.Event, Any, None]

_FRAMING = struct.Struct("!6s6sH Bx2x4xBB2x4s4s HH4x")
_PIECE_CHUNKS = 32
_PERIOD = 1021
_RANK_STRIDE = 1031


class Pattern:
    """One job's words, which differ by rank and by place, and their sum."""

    def __init__(self, ranks: int, words: int, seed: int) -> None:
        self._piece = _PIECE_CHUNKS * words
        size = _PERIOD + self._piece
        most, count = (1 << 31) // ranks, size + ranks * _RANK_STRIDE
        pool = np.random.default_rng(seed).integers(-most, most, count, np.int32).view(np.uint32)
        self.inputs = [pool[rank * _RANK_STRIDE :][:size] for rank in range(ranks)]
        self.expected = np.sum(self.inputs, axis=0, dtype=np.uint32)

    def of(self, rank: int) -> Any:
        arrays = (self.inputs[rank], self.expected)
        pointers = [ffi.from_buffer("uint32_t[]", each) for each in arrays]
        return ffi.new("struct sim_pattern *", [*pointers, _PERIOD, self._piece])


def _framing(host: Host, udp_port: int) -> bytes:
    macs = [bytes.fromhex(mac.replace(":", "")) for mac in (wire.SWITCH_MAC, host.mac)]
    ips = [IPv4Address(ip).packed for ip in (host.ip, SWITCH_IP)]
    return _FRAMING.pack(*macs, 0x0800, 0x45, 64, 17, *ips, udp_port, wire.UDP_PORT)


class Rank:
    """One engine on a simulated host, which sums bare words. config has the fields of ns_config."""

    def __init__(
        self,
        network: Network,
        *,
        host: int,
        udp_port: int,
        config: Mapping[str, Any],
        words: Pattern | None,
    ) -> None:
        self._network, self._clock, self._pattern = network, network.clock, words
        self._ranks: int = config["ranks"]
        self._racks = tuple(config.get("racks", ()))
        self._queue_status: Any = None
        self._pending: deque[simpy.Event] = deque()
        self._sent = 0
        self.busy = 0.0
        """Nanoseconds with a tensor under way, up to the last that finished."""
        self.calls: list[float] = []
        """The part of that for each tensor: from its start, or the end of the one before."""
        self.step_times = array("d", [self._clock.now / SECOND])
        """When it began, and when each of its steps ended."""
        self.first_call = 0.0
        self.slowdown = 1.0
        """Multiplies the time that it computes."""
        self.pause = 0.0
        """Seconds that are added to the next time only."""
        self._busy_since = 0.0
        made = engine.lib.ns_engine_new(engine.ffi.new("ns_config *", config), self._clock.now)
        self._engine = engine.ffi.gc(allocated(made), engine.lib.ns_engine_free)
        framing, node = _framing(network.hosts[host], udp_port), network.hosts[host].node
        pattern = words.of(config["rank"]) if words else ffi.NULL
        self._c = allocated(
            lib.sim_rank_new(node, address(self._engine), framing, pattern, self._clock.now)
        )
        network.listeners[address(self._c)] = self._on_finished

    def work(self, steps: Sequence[Step], layers: int) -> Process:
        sums: list[simpy.Event] = []
        for at, step in enumerate(steps):
            if isinstance(step, Compute):
                seconds, self.pause = step.seconds * self.slowdown + self.pause, 0.0
                yield self._clock.timeout(round(seconds * SECOND))
            elif isinstance(step, Send):
                term = layer_term(step.layer, layers)
                sums.append(self._send(step.words, term, isinstance(steps[at + 1], Wait)))
            else:
                yield sums[step.number]
            self.step_times.append(self._clock.now / SECOND)

    def follow(self, limits: pb.RenewResponse) -> None:
        engine.lib.ns_engine_set_window(self._engine, limits.window or 1)
        lib.sim_rank_wake(self._c, self._clock.now)

    @property
    def busy_seconds(self) -> float:
        """With a tensor under way, up to now."""
        return (self.busy + (self._clock.now - self._busy_since if self._pending else 0)) / SECOND

    def checked(self) -> tuple[int, int]:
        """The bytes of its results that were right, and of those that were not."""
        return self.counts().verified, self.counts().wrong

    def counts(self) -> Any:
        return lib.sim_rank_counts(self._c)

    def inspect(self) -> tuple[Any, Any]:
        """The engine's ns_counters and ns_health."""
        counters, health = engine.ffi.new("ns_counters *"), engine.ffi.new("ns_health *")
        engine.lib.ns_engine_inspect(self._engine, self._clock.now, counters, health)
        return counters, health

    def report(self, comm_ratio: float = 0.0, switches: bool = True) -> pb.Report:
        """What the library would tell the controller."""
        counters, health = self.inspect()
        rows = engine.ffi.new("ns_switch_counters[]", engine.lib.NS_MAX_SWITCHES)
        count = engine.lib.ns_engine_switches(self._engine, rows) if switches else 0
        return compose(
            read_counters(counters),
            read_health(counters, health, self._racks),
            read_switches(rows, count),
            self._queue_status,
            self.busy_seconds,
            comm_ratio,
        )

    def close(self) -> None:
        del self._network.listeners[address(self._c)]
        lib.sim_rank_free(self._c)
        engine.ffi.release(self._engine)

    def _submit(self, words: int, term: int, blocking: bool) -> None:
        allocated(lib.sim_rank_send(self._c, words, term, self._clock.now))

    def _send(self, words: int, term: int, blocking: bool = False) -> simpy.Event:
        """blocking says that the worker will now wait."""
        self._submit(words, term, blocking)
        self._busy_since = self._busy_since if self._pending else self._clock.now
        self.first_call = self.first_call if self._sent else self._clock.now
        self._sent += 1
        self._pending.append(self._clock.event())
        return self._pending[-1]

    def _on_finished(self) -> None:
        counts = self.counts()
        wait = self._clock.timeout(counts.finished_at - self._clock.now, counts.finished)
        wait.callbacks.append(self._finish)

    def _finish(self, tensors: simpy.Event) -> None:
        while self._sent - len(self._pending) < (tensors.value or 0):
            self.calls.append(self._clock.now - self._busy_since)
            self.busy += self.calls[-1]
            self._busy_since = self._clock.now
            self._pending.popleft().succeed()
