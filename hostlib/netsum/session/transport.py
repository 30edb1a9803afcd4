"""A rank's ways to the switch: its own endpoint, its host's shared memory, or both."""

import contextlib
from dataclasses import replace

from netsum.control.lease import Lease
from netsum.engines.hierarchy.aggregator import Aggregator
from netsum.engines.hierarchy.bootstrap import Listener, connect_to_leader
from netsum.engines.hierarchy.engine import HybridEngine, SharedEngine
from netsum.engines.hierarchy.hosts import Hosts, arrange, this_host
from netsum.engines.interface import Engine
from netsum.engines.native import NativeEngine
from netsum.session.endpoint import Endpoint
from netsum.session.reports import Reporter
from netsum.settings import Identity, JoinOptions
from netsum_protocol.v1 import controller_pb2 as pb


class Transport:
    """The endpoints that a rank has joined with, and the one engine that stands for them all.

    The first endpoint is the rank's own. A host's leader has a second, in the group of hosts.
    """

    def __init__(
        self, who: Identity, lease: Lease, options: JoinOptions, reporter: Reporter
    ) -> None:
        """Joins the group. The lease is closed if that fails."""
        self._who, self._reporter = who, reporter
        self.endpoints: list[Endpoint] = []
        self.shared: SharedEngine | None = None
        with contextlib.closing(Listener()) as listener, contextlib.ExitStack() as undo:

            def place(ip: str) -> pb.Place:
                return pb.Place(
                    host=this_host(ip), socket_name=listener.name, hierarchy=options.hierarchy
                )

            own = self._add(Endpoint(who, lease, options, place=place), undo)
            if hosts := arrange(who, own.places):
                self.shared = self._join_host(hosts, listener, options, undo)
            flat, shared = own.engine, self.shared
            engine = HybridEngine(flat, shared) if flat and shared else flat or shared
            assert engine
            self.engine: Engine = engine
            undo.pop_all()
        self.sum_at_once = flat.sum_at_once if isinstance(flat, NativeEngine) else None

    def update_hints(self, changes: pb.Hints) -> None:
        for endpoint in self.endpoints:
            endpoint.lease.update_hints(changes)

    def leave(self, failure: pb.Failure | None) -> None:
        """Closes the endpoints, with a last report for each. The engine must be closed first."""
        # Each is closed even if Ctrl-C comes while the controller hears of another.
        with contextlib.ExitStack() as closing:
            for endpoint in self.endpoints[::-1]:
                closing.callback(endpoint.close, self._reporter.report(endpoint), failure)

    def _add(self, endpoint: Endpoint, undo: contextlib.ExitStack) -> Endpoint:
        undo.callback(endpoint.close)
        self.endpoints.append(endpoint)
        if endpoint.engine:
            endpoint.lease.keep(lambda: self._reporter.report(endpoint), endpoint.engine)
        return endpoint

    def _join_host(
        self, hosts: Hosts, listener: Listener, options: JoinOptions, undo: contextlib.ExitStack
    ) -> SharedEngine:
        """Connects to this host's ranks. The leaders also form a group, with a rank a host."""
        who, own, leader = self._who, self.endpoints[0], hosts.local[0]
        if who.rank != leader:
            memory, channel = connect_to_leader(
                who, leader, own.places[leader].socket_name, own.deadline
            )
            return SharedEngine(rank=who.rank, hosts=hosts, memory=memory, channel=channel)
        host = replace(
            who,
            group=f"{who.group}/hosts",
            rank=hosts.index,
            world_size=len(hosts.ranks),
            stands_for=who.world_size,
        )
        lease = Lease(own.lease.address, host, own.lease.hints())
        options = replace(options, timeout=own.seconds_left)
        engine = self._add(Endpoint(host, lease, options), undo).engine
        assert engine
        memory, channels, channel = listener.accept_all(who, hosts.local, own.deadline)
        aggregator = Aggregator(engine=engine, hosts=hosts, memory=memory, channels=channels)
        return SharedEngine(
            rank=who.rank, hosts=hosts, memory=memory, channel=channel, aggregator=aggregator
        )
