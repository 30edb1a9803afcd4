"""One rank: an engine, and the program that gives it work."""

from types import SimpleNamespace

from netsum.codec.runs import Run
from netsum.engines.racks import in_rack
from netsum.native import ffi
from netsum.native import lib as native
from netsum_protocol import wire
from netsum_protocol.wire import State


class Rank:
    """An engine in simulated time, which runs a program.

    program(rank) is a generator. It yields each Run or call to wait for, or nanoseconds to compute
    for.

    What it returns becomes result. The rank then leaves as a worker does: it serves its peers until
    none can need it, and calls on_exit(rank). A server has no program, and only serves.
    """

    def __init__(self, lib, clock, config: dict, *, send, program, on_exit):
        self.config = config
        self.rank, self.ranks, self.words = config["rank"], config["ranks"], config["words"]
        racks = config.get("racks") or [0] * (self.rank + 1)
        self.local_rank = racks[: self.rank].count(racks[self.rank])
        self.result = None
        self.finished_at = None
        self.alive = True
        self.most_open = 0
        """The most chunks of the awaited run that were ever sent and had no result."""
        self.send_to = None
        """In a pool it takes the place of send, and is also given the switch's address and port."""
        self._lib = lib
        self._clock = clock
        self._send = send
        self._on_exit = on_exit
        engine = lib.ns_engine_new(ffi.new("ns_config *", config), clock.now)
        assert engine != ffi.NULL, f"the engine refuses {config}"
        self._engine = ffi.gc(engine, lib.ns_engine_free)
        self._packet = ffi.new("uint8_t[]", wire.packet_bytes(self.words))
        self._counters, self._health = ffi.new("ns_counters *"), ffi.new("ns_health *")
        self._awaited = self._queue = None
        self._runs = []
        self._alarm = None
        self.is_server = self.rank >= self.ranks
        self._steps = None if self.is_server else program(self)
        clock.after(0, self._serve if self.is_server else self._resume)

    @property
    def now(self):
        return self._clock.now

    @property
    def counters(self):
        self._lib.ns_engine_inspect(self._engine, self._clock.now, self._counters, self._health)
        return self._counters

    @property
    def health(self):
        self._lib.ns_engine_inspect(self._engine, self._clock.now, self._counters, self._health)
        return self._health

    @property
    def memory(self):
        return self._lib.ns_engine_memory(self._engine)

    def submit(self, run):
        self._runs = [*(earlier for earlier in self._runs if not earlier.done), run]
        self._lib.ns_engine_submit(self._engine, run.c)

    def attach(self, queue):
        """From now on the engine carries this CallQueue, whether or not the program waits."""
        self._queue = queue

    def set_window(self, window):
        self._lib.ns_engine_set_window(self._engine, window)
        self._serve()

    def set_pool(self, pool):
        assert native.ns_engine_set_pool(self._engine, ffi.new("ns_pool *", pool), self._clock.now)
        self._clock.after(0, self._serve)

    @property
    def switches(self):
        """The counters of its switches, by id."""
        out = ffi.new("ns_switch_counters[]", native.NS_MAX_SWITCHES)
        count = native.ns_engine_switches(self._engine, out)
        return {c.id: SimpleNamespace(chunks=c.chunks, silent=c.silent) for c in out[0:count]}

    def mark_ended(self, ranks):
        """The controller's word that these ranks have left, for when their farewells were lost."""
        racks = self.config.get("racks")
        for rank in ranks:
            rack, bitmap = in_rack(racks, 1 << rank) if racks else (0, 1 << rank)
            self._lib.ns_engine_mark_ended(self._engine, rack, bitmap)

    def receive(self, *datagrams):
        if not self.alive:
            return
        for datagram in datagrams:
            self._lib.ns_engine_receive(self._engine, datagram, len(datagram), self._clock.now)
        self._advance()
        if self._awaited and self._awaited.done:
            self._resume()
        else:
            self._serve()

    def interrupt(self):
        """Gives up the call, and tells the peers."""
        self._lib.ns_engine_stop(self._engine, State.INTERRUPTED, 1 << self.local_rank)
        self._serve()

    def kill(self):
        """The process ends, and its exit monitor tells the peers."""
        self.alive = False
        config = ffi.new("ns_config *", self.config)
        for turn in range(native.NS_ENDED_HEARTBEATS):
            size = native.ns_ended_heartbeat(config, turn, self._packet)
            self._clock.after(turn * 50_000_000, self._send, ffi.buffer(self._packet, size)[:])

    def pause(self):
        """Stops at once, tells nobody, and loses what arrives until it goes on."""
        self.alive = False

    def go_on(self):
        self.alive = True
        self._serve()

    def _advance(self):
        if self._queue and self.send_to:
            native.ns_queue_offer(self._queue.c, native.ns_engine_pool_version(self._engine))
        while self._queue and (run := native.ns_queue_advance(self._queue.c, self._clock.now)):
            self._lib.ns_engine_submit(self._engine, run)
        if self._queue and self.health.state:
            native.ns_queue_fail(self._queue.c)

    def _step(self):
        step = next(self._steps)
        self._advance()
        return step

    def _resume(self):
        self._awaited = None
        try:
            step = self._step()
            while not isinstance(step, int) and step.done:
                step = self._step()
        except StopIteration as end:
            self.result, self.finished_at = end.value, self._clock.now
            self._lib.ns_engine_stop(self._engine, State.LEAVING, 0)
        else:
            if isinstance(step, int):
                self._clock.after(step, self._resume)
            else:
                self._awaited = step
        self._serve()

    def _serve(self):
        if not self.alive:
            return
        lib, engine = self._lib, self._engine
        self._drain()
        if self._queue and self.health.state:
            self._advance()
        if isinstance(self._awaited, Run):
            assert not self._awaited.done, "hang: a run finished with no packet to wake its caller"
            self.most_open = max(self.most_open, self._awaited.c.sent - self._awaited.c.received)
        if (self.is_server or self.health.state) and lib.ns_engine_settled(engine):
            self._exit()
            return
        wakeup = lib.ns_engine_wakeup(engine)
        if self._alarm is None or wakeup < self._alarm:
            self._alarm = wakeup
            self._clock.at(wakeup, self._wake, wakeup)

    def _wake(self, alarm):
        if alarm == self._alarm:
            self._alarm = None
            self._serve()

    def _exit(self):
        """Each stop makes the engine send its last heartbeat again, and no peer will ask again."""
        for _ in range(4):
            self._lib.ns_engine_stop(self._engine, State.LEAVING, 0)
            self._drain()
        self.alive = False
        self._on_exit(self)

    def _drain(self):
        while size := self._lib.ns_engine_poll(self._engine, self._packet, self._clock.now):
            datagram = ffi.buffer(self._packet, size)[:]
            if self.send_to:
                switch = native.ns_engine_destination(self._engine)
                self.send_to(datagram, switch.ip, switch.udp_port)
            else:
                self._send(datagram)
