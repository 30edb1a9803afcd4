"""Hosts on cables around one switch or several, and their controller."""

from functools import partial
from random import Random

from support.simulated.network import MS, NO_FAULTS, SECOND, Clock, FaultyLink
from support.simulated.rank import Rank
from support.simulated.switch import SWITCH_IP, WORKER_UDP_PORT, Build, Switch, cable, framing

from netsum import native
from netsum_controller import PROBE_SECONDS, Core, Topology, Trunk, Wiring
from netsum_protocol import wire
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.wire import FRAMING_BYTES

TICK = 500 * MS
FIRST_TRUNK_PORT = 256


class Host:
    """One cable's far end. Whichever rank runs there now gets what arrives."""

    def __init__(self, number, leaf: Switch, link, at_switch):
        self.leaf = leaf
        self.port = cable(number, len(leaf.outputs))
        self.rank = None
        self.uplink = link(partial(at_switch, self))
        self.downlink = link(self.receive)
        leaf.outputs[self.port.number] = lambda frame: self.downlink.send(frame[FRAMING_BYTES:])

    def receive(self, datagram):
        if self.rank:
            self.rank.receive(datagram)


class Cluster:
    """Switches, hosts and their controller.

    leaves gives each host's leaf, and repeats. Each leaf has a trunk to each spine.

    options are the controller's: policy, slots, ring and first_seq.
    """

    def __init__(
        self, build: Build, hosts, seed, faults=NO_FAULTS, *, window=256, lib=native.lib,
        leaves=(0,), spines=0, **options,
    ):  # fmt: skip
        self.clock = Clock()
        self.random = Random(seed)
        link = partial(FaultyLink, self.clock, self.random, faults)
        homes = [f"leaf{leaves[number % len(leaves)]}" for number in range(hosts)]
        self.leaves = {name: Switch(build) for name in sorted(set(homes))}
        self.spines = {f"spine{number}": Switch(build) for number in range(spines)}
        self.switches = self.leaves | self.spines
        self.switch = self.leaves[homes[0]]
        self.hosts = [
            Host(number, self.leaves[home], link, self._at_switch)
            for number, home in enumerate(homes)
        ]
        self.trunks = {}
        """A link for each pair of switches' names: from, to."""
        wirings = [self._wire(name, link, window) for name in self.switches]
        topology = Topology(switches=wirings)
        self.core = Core(build.pipeline, topology, self.switches, seed=seed, **options)
        self.packets = 0
        self.triggers = {}
        """What to do when the hosts' switches have received so many packets from them."""
        self._words = build.pipeline.words
        self._lib = lib
        self._leases = {}
        self.clock.after(TICK, self._tick_regularly)

    def launch(self, job, hosts, program, remaining_time=0.0, servers=0, **tuning) -> list[Rank]:
        """Joins one rank on each host, and starts the program there. The last hosts are servers.

        tuning is for the engines' configuration.
        """
        ranks = len(hosts) - servers
        requests = [
            pb.JoinRequest(
                job=job,
                rank=rank,
                world_size=ranks,
                servers=servers,
                host=host.port.ip,
                udp_port=WORKER_UDP_PORT,
                hints={"remaining_time": remaining_time},
            )
            for rank, host in enumerate(hosts)
        ]
        tickets = [self.core.join(request, self.clock.seconds) for request in requests]
        for host, request, ticket in zip(hosts, requests, tickets, strict=True):
            granted = ("group", "epoch", "first_seq", "ring", "window", "servers", "key")
            config = {name: getattr(ticket.membership, name) for name in granted}
            config.update(words=self._words, ranks=ranks, rank=request.rank, **tuning)
            config.update(reminder=round(ticket.membership.reminder_seconds * SECOND))
            config.update(racks=list(ticket.membership.racks))
            renewal = pb.RenewRequest(lease=ticket.membership.lease, hints=request.hints)
            self._leases[self.start(host, config, program, ticket.membership)] = renewal
        return [host.rank for host in hosts]

    def start(self, host, config, program, membership=None) -> Rank:
        """Starts an engine, whether or not the controller knows of it."""
        host.rank = Rank(
            self._lib,
            self.clock,
            config,
            send=host.uplink.send,
            program=program,
            on_exit=self._leave,
        )
        return host.rank

    def finish(self, ranks, limit=60 * SECOND) -> bool:
        """Runs until these ranks have all exited, or gives up after limit."""
        waiting = list(ranks)

        def all_exited():
            while waiting and not waiting[-1].alive:
                waiting.pop()
            return not waiting

        return self.clock.run(limit, all_exited)

    def tick(self):
        """The controller's periodic work, and each live rank's renewal of its lease."""
        self.core.tick(self.clock.seconds)
        self._sweep()
        for rank, renewal in list(self._leases.items()):
            if rank.alive:
                answer = self.core.renew(renewal, self.clock.seconds)
                rank.mark_ended(answer.ended)
                rank.set_window(answer.window)

    def status(self) -> pb.Status:
        return self.core.status(self.clock.seconds)

    def watch_trunks(self):
        """From now on the controller probes the trunks, and reroutes round those that fail."""
        for switch in self.switches.values():
            switch.outputs[wire.CPU_PORT] = self.core.packet_in
        self.core.probe(self.clock.seconds)
        self.clock.after(int(PROBE_SECONDS * SECOND), self.watch_trunks)

    def any_switch(self) -> str:
        names = list(self.switches)
        return self.random.choice(names) if self.spines else names[0]

    def taken_slots(self):
        return {(name, slot) for name, s in self.switches.items() for slot in s.taken_slots()}

    def _wire(self, name, link, window) -> Wiring:
        switch, trunks = self.switches[name], []
        for port, spine in enumerate(self.spines if name in self.leaves else (), FIRST_TRUNK_PORT):
            trunks.append(Trunk(port=port, to=spine, to_port=list(self.leaves).index(name)))
            ends = ((name, port), (spine, trunks[-1].to_port))
            for (near, near_port), (far, far_port) in (ends, ends[::-1]):
                deliver = partial(self.switches[far].receive, far_port)
                self.trunks[near, far] = link(deliver, FRAMING_BYTES)
                self.switches[near].outputs[near_port] = self.trunks[near, far].send
        ports = [host.port for host in self.hosts if host.leaf is switch]
        return Wiring(name=name, host=SWITCH_IP, window=window, ports=ports, trunks=trunks)

    def count_packet(self):
        self.packets += 1
        if action := self.triggers.pop(self.packets, None):
            action()

    def _at_switch(self, host, datagram):
        self.count_packet()
        port = host.port
        host.leaf.receive(port.number, framing(port.mac, port.ip, len(datagram)) + datagram)

    def _sweep(self):
        while self.core.sweeps_pending:
            self.core.sweep()

    def _tick_regularly(self):
        self.tick()
        self.clock.after(TICK, self._tick_regularly)

    def _leave(self, rank):
        if renewal := self._leases.pop(rank, None):
            self.core.leave(pb.LeaveRequest(lease=renewal.lease), self.clock.seconds)
            self._sweep()
