"""Hosts on cables around one switch, and its controller."""

from functools import partial
from random import Random

from properties.harness.network import MS, NO_FAULTS, SECOND, Clock, Link
from properties.harness.rank import Rank
from properties.harness.switch import SWITCH_IP, WORKER_UDP_PORT, Build, Switch, cable

from netsum import native
from netsum_controller import Core, Wiring
from netsum_protocol.v1 import controller_pb2 as pb

TICK = 500 * MS


class Host:
    """One cable's far end. Whichever rank runs there now gets what arrives."""

    def __init__(self, number, link, at_switch):
        self.port = cable(number)
        self.rank = None
        self.uplink = link(partial(at_switch, number))
        self.downlink = link(self._receive)

    def _receive(self, datagram):
        if self.rank:
            self.rank.receive(datagram)


class Cluster:
    """options are the controller's: policy, slots, ring and first_seq."""

    def __init__(
        self, build: Build, hosts, seed, faults=NO_FAULTS, window=256, lib=native.lib, **options
    ):
        self.clock = Clock()
        self.random = Random(seed)
        link = partial(Link, self.clock, self.random, faults, set())
        self.hosts = [Host(number, link, self._at_switch) for number in range(hosts)]
        self.switch = Switch(build, lambda port, data: self.hosts[port].downlink.send(data))
        wiring = Wiring(host=SWITCH_IP, window=window, ports=[host.port for host in self.hosts])
        self.core = Core(build.pipeline, wiring, self.switch, seed=seed, **options)
        self.packets = 0
        self.triggers = {}
        """What to do when the switch has received so many packets."""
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
            granted = ("group", "epoch", "first_seq", "ring", "window", "servers")
            config = {name: getattr(ticket.membership, name) for name in granted}
            config.update(words=self._words, ranks=ranks, rank=request.rank, **tuning)
            config.update(reminder=round(ticket.membership.reminder_seconds * SECOND))
            renewal = pb.RenewRequest(lease=ticket.membership.lease, hints=request.hints)
            self._leases[self.start(host, config, program)] = renewal
        return [host.rank for host in hosts]

    def start(self, host, config, program) -> Rank:
        """Starts an engine, whether or not the controller knows of it."""
        host.rank = Rank(self._lib, self.clock, config, host.uplink.send, program, self._leave)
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
                rank.set_window(self.core.renew(renewal, self.clock.seconds).window)

    def status(self) -> pb.Status:
        return self.core.status(self.clock.seconds)

    def _at_switch(self, port, datagram):
        self.packets += 1
        if action := self.triggers.pop(self.packets, None):
            action()
        self.switch.receive(port, datagram)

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
