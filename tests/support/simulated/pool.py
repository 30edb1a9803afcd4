"""A cluster whose hosts also reach a pool of spares, with shares that a test dictates."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Address

from support.simulated.cluster import Cluster
from support.simulated.direct_link import DirectLink
from support.simulated.network import MS, FaultyLink
from support.simulated.switch import SWITCH_IP, Switch, framing

from netsum_controller.pool.links import Offer
from netsum_protocol import wire

FIRST_UDP_PORT = 20000


class PooledCluster(Cluster):
    """Each host has links of its own to each spare, so that one pair can be cut apart.

    The controller programs the spares, but hears of no fault, and its later pools reach no rank.
    """

    def __init__(self, build, hosts, seed, faults, *, spares, **options):
        super().__init__(build, hosts, seed, faults, **options)
        self.spares = {f"10.0.200.{n + 1}": Switch(build) for n in range(spares)}
        self.paths = {}
        """The link to a spare and the link back, by the host's address and the spare's."""
        self._faults = faults
        self._pools = defaultdict(dict)
        self._given = {}
        self._version = 1
        by_ip = {host.port.ip: host for host in self.hosts}
        link = partial(FaultyLink, self.clock, self.random, faults)
        ports = range(1, wire.MAX_RANKS + 1)
        for ip, spare in self.spares.items():
            self.switches[ip] = spare
            spare.outputs = dict.fromkeys(ports, partial(self._leave_spare, ip))
            for near, host in by_ip.items():
                up = link(partial(self._at_spare, host, ip), skip=1)
                self.paths[near, ip] = up, link(host.receive)
            offer = Offer(ip, ip, tuple(FIRST_UDP_PORT + port for port in ports), 256)
            self.core.add_switch(offer, DirectLink(spare), self.clock.seconds)

    def start(self, host, config, program, membership=None):
        rank = super().start(host, config, program)
        rank.send_to = partial(self._send, host)
        self._pools[config["group"]][rank] = [
            {"id": s.id, "ip": int(IPv4Address(s.host)), "udp_port": s.udp_port}
            for s in membership.pool.switches
        ]
        self._give(rank, self._pools[config["group"]][rank], 1, 3, lambda _: 1)
        return rank

    def reshare(self, unlist=0, lag=MS):
        """Gives every group new shares, which reach its ranks up to lag apart."""
        for ranks in self._pools.values():
            self._version += 1
            ids = [switch["id"] for switch in next(iter(ranks.values()))]
            listed = self.random.sample(ids, max(1, len(ids) - unlist))
            shares = {id_: self.random.choice((0, 1, 1, 5)) for id_ in listed}
            stripe = self.random.choice((1, 2, 7))
            for rank, switches in ranks.items():
                give = partial(self._give, rank, switches, self._version, stripe, shares.get)
                self.clock.after(self.random.randrange(lag + 1), give)

    def set_stripe(self, stripe):
        """Before any chunk is sent."""
        for ranks in self._pools.values():
            for rank, switches in ranks.items():
                self._give(rank, switches, 2, stripe, lambda _: 1)

    def sever(self, spare, hosts=None):
        """No packet passes between the spare and these hosts, or any."""
        for host in hosts or self.hosts:
            for link in self.paths[host.port.ip, spare]:
                link.faults = replace(self._faults, loss=1)

    def mend(self):
        for up, down in self.paths.values():
            up.faults = down.faults = self._faults

    def _give(self, rank, switches, version, stripe, share_of):
        if version < self._given.get(rank, 0):
            return  # a stream keeps its order
        self._given[rank] = version
        listed = [
            s | {"share": share_of(s["id"])} for s in switches if share_of(s["id"]) is not None
        ]
        rank.set_pool(
            {"version": version, "stripe": stripe, "count": len(listed), "switches": listed}
        )

    def _send(self, host, datagram, ip, udp_port):
        if (ip := str(IPv4Address(ip))) == SWITCH_IP:
            host.uplink.send(datagram)
        else:
            self.paths[host.port.ip, ip][0].send(bytes([udp_port - FIRST_UDP_PORT]) + datagram)

    def _at_spare(self, host, ip, addressed):
        self.count_packet()
        port, datagram = addressed[0], addressed[1:]
        frame = framing(host.port.mac, host.port.ip, len(datagram)) + datagram
        self.spares[ip].receive(port, frame)

    def _leave_spare(self, ip, frame):
        self.paths[str(IPv4Address(frame[30:34])), ip][1].send(frame[wire.FRAMING_BYTES :])
