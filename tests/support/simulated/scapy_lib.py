"""The Scapy engine's roles behind the C engine's functions, for Cluster's lib."""

from collections import deque
from dataclasses import fields
from types import SimpleNamespace

from support.simulated.network import MS, SECOND

from netsum.engines.interface import Config
from netsum.engines.racks import in_group, in_rack
from netsum.engines.scapy.roles import Roles
from netsum.native import ffi
from netsum_protocol.wire import State

TICK = 50 * MS


class _Engine:
    """It is also its roles' socket."""

    def __init__(self, c, now):
        given = {field.name: getattr(c, field.name) for field in fields(Config)}
        given |= {"racks": tuple(c.racks[0 : c.ranks]), "reminder": c.reminder / SECOND}
        self.inbox, self.outbox, self.now = deque(), deque(), now
        self.roles = Roles(Config(**given), self, now / SECOND)

    def setblocking(self, _):
        pass

    def recvfrom(self, _):
        if not self.inbox:
            raise BlockingIOError
        return self.inbox.popleft(), None

    def send(self, datagram):
        self.outbox.append(datagram)
        return len(datagram)


def ns_engine_new(config, now):
    return ffi.new_handle(_Engine(config, now))


def ns_engine_free(_):
    pass


def ns_engine_submit(handle, c):
    ffi.from_handle(handle).roles.submit(SimpleNamespace(c=c))


def ns_engine_set_window(handle, window):
    ffi.from_handle(handle).roles.worker.set_window(window)


def ns_engine_receive(handle, datagram, _, now):
    engine = ffi.from_handle(handle)
    engine.inbox.append(datagram)
    for packet in engine.roles.transport.receive(limit=1):
        engine.roles.dispatch(packet, now / SECOND)


def ns_engine_poll(handle, packet, now):
    engine = ffi.from_handle(handle)
    engine.now = now
    engine.roles.act(now / SECOND)
    datagram = engine.outbox.popleft() if engine.outbox else b""
    ffi.memmove(packet, datagram, len(datagram))
    return len(datagram)


def ns_engine_wakeup(handle):
    return ffi.from_handle(handle).now + TICK


def ns_engine_stop(handle, state, blame):
    roles = ffi.from_handle(handle).roles
    roles.stop(State(state), in_group(roles.transport.racks, roles.transport.me[1], blame))


def ns_engine_mark_ended(handle, rack, ranks):
    roles = ffi.from_handle(handle).roles
    roles.peers.mark_ended(in_group(roles.transport.racks, rack, ranks))


def ns_engine_settled(handle):
    return ffi.from_handle(handle).roles.peers.settled()


def ns_engine_inspect(handle, _now, _counters, health):
    """Only why it stopped, and whom it waits for."""
    roles = ffi.from_handle(handle).roles
    health.state, blame, health.witness, _ = roles.peers.cause
    health.blame_rack, health.blame = in_rack(roles.transport.racks, blame) if blame else (0, 0)
    silent = roles.peers.silent()
    health.behind_rack, health.behind = in_rack(roles.transport.racks, silent) if silent else (0, 0)
