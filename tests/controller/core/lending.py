"""A rig with lent switches, each the compiled P4 behind a link that a test can stall or cut."""

from collections import deque
from dataclasses import replace
from itertools import count

from controller.core.rig import WIRING, FakeConnection, Rank, Rig, contribution, frame_of, parsed

from netsum_controller.pool.links import Offer, carry_out
from netsum_protocol import wire
from netsum_protocol.v1 import controller_pb2 as pb

HOME = "10.0.1.1"
_sockets = count(20000, 8)


def host_of(rank):
    return f"10.0.0.{rank + 1}"


class Lender:
    """Its orders wait until the rig delivers them."""

    def __init__(self, name, host, ticket=""):
        first = next(_sockets)
        self.offer = Offer(name, host, tuple(range(first, first + 8)), 128, ticket)
        self.switch = FakeConnection()
        self.stalled = False

    def dial(self, core, now):
        self.orders, self.closed = deque(), None
        self.handle = core.add_switch(self.offer, self, now)

    def send(self, order):
        assert not self.orders and self.closed is None
        self.orders.append(order)

    def close(self, reason):
        self.closed = reason


class PoolRig(Rig):
    """Rank r is on a host of its own. The home switch has another."""

    def __init__(self, wiring=None, **options):
        self.lenders = []
        super().__init__(wiring or WIRING.model_copy(update={"host": HOME}), **options)

    def lend(self, name, host=None, ticket="", **changes):
        lender = Lender(name, host or f"10.0.2.{len(self.lenders) + 1}", ticket)
        lender.offer = replace(lender.offer, **changes)
        self.redial(lender)
        return lender

    def redial(self, lender):
        lender.dial(self.core, self.now)
        self.lenders = [*(each for each in self.lenders if each is not lender), lender]
        self.deliver()

    def lose(self, lender):
        self.core.lose_switch(lender.handle, "its connection ended", self.now)
        self.deliver()

    def deliver(self):
        while busy := [each for each in self.lenders if each.orders and not each.stalled]:
            for lender in busy:
                answer = carry_out(lender.orders.popleft(), lender.switch)
                self.core.switch_answered(lender.handle, answer, self.now)

    def gather(self, job, world_size=2, tickets="", **fields):
        """The requests and their waiters. With tickets, rank r names the ticket f"{tickets}{r}"."""
        requests = [
            self.request(
                job,
                rank,
                world_size,
                **{"host": host_of(rank), "ticket": tickets and f"{tickets}{rank}", **fields},
            )
            for rank in range(world_size + fields.get("servers", 0))
        ]
        return requests, [self.core.join(request, self.now) for request in requests]

    def start(self, job, world_size=2, **fields):
        requests, waiters = self.gather(job, world_size, **fields)
        self.deliver()
        if waiters[0].error:
            raise waiters[0].error
        return [Rank(r, waiter.membership) for r, waiter in zip(requests, waiters, strict=True)]

    def leave(self, ranks, **fields):
        super().leave(ranks, **fields)
        self.deliver()

    def tick(self, seconds=0.0):
        super().tick(seconds)
        self.deliver()

    def run(self, seconds, ranks):
        """Ticks twice a second, while these ranks renew."""
        for _ in range(round(2 * seconds)):
            for rank in ranks:
                self.renew(rank)
            self.tick(0.5)

    def status(self):
        self.core.read_counters(self.now, lambda: None)
        self.deliver()
        return super().status()

    def pool(self, rank):
        """What the rank holds after a renewal."""
        answer = self.renew(rank)
        if answer.HasField("pool"):
            rank.membership.pool.CopyFrom(answer.pool)
        return rank.membership.pool

    def hosts(self, rank):
        return {switch.host for switch in self.pool(rank).switches}

    def shares(self, rank):
        whole = sum(switch.share for switch in self.pool(rank).switches)
        return {switch.host: switch.share / whole for switch in rank.membership.pool.switches}

    def regain(self, rank):
        request = pb.JoinRequest(resume=rank.membership)
        request.MergeFrom(rank.request)
        rank.membership = self.core.regain(request, self.now)
        self.deliver()

    def deliver_to(self, host, rank, packet):
        """Each frame that leaves the switch on this host, when the rank sends as its pool says."""
        (listed,) = (switch for switch in rank.membership.pool.switches if switch.host == host)
        frame = frame_of(rank.request.host, rank.request.udp_port, packet)
        if host == HOME:
            return self.link.device.process(listed.udp_port - 7000, frame)
        (lender,) = (each for each in self.lenders if listed.udp_port in each.offer.udp_ports)
        return lender.switch.device.process(
            lender.offer.udp_ports.index(listed.udp_port) + 1, frame
        )

    def send(self, rank, seq):
        packet = contribution(rank.membership, rank.request.rank, seq)
        out = self.deliver_to(self.via, rank, packet)
        return [(int.from_bytes(f[36:38], "big"), *parsed(f[wire.FRAMING_BYTES :])) for _, f in out]

    def summed_at(self, host, ranks, seqs):
        self.via = host
        return self.summed(ranks, seqs)


def groups_on(lender):
    """The ids of the groups that its switch admits."""
    return {{n: v for n, v, _ in key.match}["group"] for key in tables(lender, "members")}


def tables(lender, *names):
    return {key: call for key, call in lender.switch.entries().items() if key.table in names}


def taken(lender):
    return sum(map(bool, lender.switch.device.registers("slot_bitmap")))
