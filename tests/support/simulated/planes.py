"""Ordinary hosts on one network, which lend the switches over which wide groups are summed."""

import struct
from dataclasses import dataclass
from functools import partial
from ipaddress import IPv4Address
from random import Random

from support.simulated.direct_link import DirectLink
from support.simulated.network import MS, NO_FAULTS, SECOND, Clock, FaultyLink
from support.simulated.rank import Rank
from support.simulated.switch import WORKER_UDP_PORT, Switch, framing

from netsum import native
from netsum_controller import Core, Port, Wiring
from netsum_controller.pool.links import Offer
from netsum_protocol import wire
from netsum_protocol.v1 import controller_pb2 as pb

TICK = 100 * MS
HOME = Wiring(host="10.3.0.1", window=256, ports=(Port(number=1, udp_port=7001),))
_LEAF_SOCKETS, _SPINE_SOCKETS = range(20001, 20001 + wire.MAX_RANKS), range(21001, 21002)
_ENDS = struct.Struct("!IIHH")
"""A datagram's source and destination addresses, and then their ports, as a frame has them."""
_ENDS_AT = 26


def worker(number):
    return str(IPv4Address("10.1.0.1") + number)


def spare(number):
    return str(IPv4Address("10.2.0.1") + number)


@dataclass
class Lender:
    """A host's leaf and spine, with what the controller knows them by."""

    switches: list
    handles: list


class Lan:
    """Each host sends by one faulty link. The controller's pools reach the ranks at its ticks."""

    def __init__(self, build, seed=0, faults=NO_FAULTS, **options):
        self.clock, self.random = Clock(), Random(seed)
        self.home = Switch(build)
        self.core = Core(build.pipeline, HOME, self.home, seed=seed, keyed=True, **options)
        self.lenders = {}
        """By host."""
        self._build, self._faults = build, faults
        self._sockets, self._links, self._leases = {}, {}, {}
        self._severed = set()
        self._jobs = 0
        self.clock.after(TICK, self._tick)

    def lend(self, host, ticket=""):
        lender = self.lenders[host] = Lender([], [])
        ip = int(IPv4Address(host))
        for sockets in (_LEAF_SOCKETS, _SPINE_SOCKETS):
            switch = Switch(self._build)
            for port, socket in enumerate(sockets, 1):
                switch.outputs[port] = partial(self._leave_switch, ip, socket)
                self._sockets[ip, socket] = partial(self._enter_switch, switch, port)
            offer = Offer(host, host, tuple(sockets), 256, ticket, sockets is _SPINE_SOCKETS)
            lender.switches.append(switch)
            lender.handles.append(
                self.core.add_switch(offer, DirectLink(switch), self.clock.seconds)
            )

    def kill(self, host, noticed=True):
        """Its switches answer no more. If it is noticed, the controller hears of that at once."""
        for socket in (*_LEAF_SOCKETS, *_SPINE_SOCKETS):
            del self._sockets[int(IPv4Address(host)), socket]
        for handle in self.lenders.pop(host).handles if noticed else ():
            self.core.lose_switch(handle, "its connection ended", self.clock.seconds)

    def sever(self, source, destination):
        """From now on no packet passes from the one host to the other."""
        self._severed.add((int(IPv4Address(source)), int(IPv4Address(destination))))

    def gather(self, size, job="job", **fields):
        """The requests of a rank on each of the first hosts, and their waiters."""
        self._jobs += 1
        requests = [
            pb.JoinRequest(
                job=job,
                rank=rank,
                world_size=size,
                host=worker(rank),
                udp_port=WORKER_UDP_PORT + self._jobs,
                path={"udp_port": HOME.ports[0].udp_port},
                **{"ticket": worker(rank), **fields},
            )
            for rank in range(size)
        ]
        return requests, [self.core.join(request, self.clock.seconds) for request in requests]

    def launch(self, size, program, job="job"):
        return list(map(partial(self._start, program), *self.gather(size, job)))

    def finish(self, ranks, limit=30 * SECOND):
        """Runs until these ranks all have their results, or gives up after limit."""
        waiting = list(ranks)

        def all_done():
            while waiting and waiting[-1].finished_at is not None:
                waiting.pop()
            return not waiting

        return self.clock.run(limit, all_done)

    def _start(self, program, request, waiter):
        granted, end = waiter.membership, (int(IPv4Address(request.host)), request.udp_port)
        names = ("group", "epoch", "first_seq", "ring", "window", "key")
        config = {name: getattr(granted, name) for name in names}
        config.update(words=self._build.pipeline.words, racks=list(granted.racks))
        config.update(ranks=request.world_size, rank=request.rank)
        rank = Rank(native.lib, self.clock, config, send=None, program=program, on_exit=id)
        rank.send_to = partial(self._send, *end)
        self._sockets[end] = lambda _, datagram: rank.receive(datagram)
        self._leases[rank] = pb.RenewRequest(lease=granted.lease)
        _give(rank, granted.pool)
        return rank

    def _tick(self):
        self.core.tick(self.clock.seconds)
        for rank, renewal in self._leases.items():
            pool = self.core.renew(renewal, self.clock.seconds).pool
            if pool.version not in (0, rank.pool_version):
                _give(rank, pool)
        self.clock.after(TICK, self._tick)

    def _send(self, ip, udp_port, datagram, to_ip, to_port):
        if (ip, to_ip) in self._severed:
            return
        if ip not in self._links:
            link = FaultyLink(self.clock, self.random, self._faults, self._arrive, _ENDS.size)
            self._links[ip] = link
        self._links[ip].send(_ENDS.pack(ip, to_ip, udp_port, to_port) + datagram)

    def _arrive(self, packet):
        _, ip, _, udp_port = _ENDS.unpack_from(packet)
        if receive := self._sockets.get((ip, udp_port)):
            receive(packet[: _ENDS.size], packet[_ENDS.size :])

    def _enter_switch(self, switch, port, ends, datagram):
        """As a UDP port frames it: from its sender, to the switch's usual port."""
        head = framing("02:00:00:00:00:01", HOME.host, len(datagram))
        switch.receive(port, head[:_ENDS_AT] + ends[:-2] + head[_ENDS_AT + 10 :] + datagram)

    def _leave_switch(self, ip, udp_port, frame):
        _, to_ip, _, to_port = _ENDS.unpack_from(frame, _ENDS_AT)
        self._send(ip, udp_port, frame[wire.FRAMING_BYTES :], to_ip, to_port)


def _give(rank, pool):
    rank.pool_version = pool.version
    switches = [
        {"id": s.id, "ip": int(IPv4Address(s.host)), "udp_port": s.udp_port, "share": s.share}
        for s in pool.switches
    ]
    sizes = {"version": pool.version, "stripe": pool.stripe, "count": len(switches)}
    rank.set_pool({**sizes, "switches": switches})
