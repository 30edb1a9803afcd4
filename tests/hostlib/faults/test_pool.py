"""Native and Scapy ranks in one pool, under TLS and so with a key, on loopback."""

import socket
from contextlib import ExitStack

import numpy as np
import pytest
from support.ranks import ThreadedJob
from support.waiting import until

from netsum_cli.fabric.embedded import embedded_switch
from netsum_cli.fabric.lender import Lender, Loan
from netsum_cli.fabric.options import FabricOptions
from netsum_controller import Controller, Fabric
from netsum_controller.server.access.tokens import Tokens
from netsum_protocol import pins
from netsum_protocol.channel import Credentials
from netsum_protocol.wire import Header, Kind

ENGINES = ("scapy", "native")
CHUNKS = 48


class Site(ExitStack):
    """A job of two ranks, with the fabric's switch and one spare."""

    def __init__(self, tls):
        super().__init__()
        self._tls = tls

    def start(self):
        self._fabric = Fabric(
            switches=(self.enter_context(embedded_switch(FabricOptions(words=32))),)
        )
        self.start_controller()
        token, _ = Tokens(self._tls).create("operator")
        self._credentials = Credentials(token, pins.authority_in(token))
        self.add_spare()
        each = [{"engine": engine} for engine in ENGINES]
        options = {"each": each, "credentials": self._credentials, "timeout": 30}
        self.job = self.enter_context(ThreadedJob(self.controller.address, 2, **options))
        self.endpoints = [group._backend.transport.endpoint for group in self.job.groups]

    def start_controller(self, listen=None):
        controller = Controller(self._fabric, tls=self._tls, listen=listen, lease_seconds=2.5)
        self.controller = self.enter_context(controller)

    def add_spare(self):
        self.enter_context(Lender(Loan(self.controller.address, self._credentials)))

    def sum(self):
        """Returns, for each rank, the chunks of one right sum by switch, and those of reducers."""

        def one(group):
            before, values = group.stats(), np.arange(32 * CHUNKS, dtype=np.int32)
            assert np.array_equal(group.all_reduce(values * (group.rank + 1)), 3 * values)
            after, earlier = group.stats(), before.chunks_by_switch
            taken = [n - earlier.get(at, 0) for at, n in after.chunks_by_switch.items()]
            return taken, after.reducer_chunks - before.reducer_chunks

        return self.job(one)

    def stripes_over(self, count):
        """Whether the ranks agree on that many switches, which then finish every chunk."""
        (taken, reduced), other = self.sum()
        return (taken, reduced) == other and sum(map(bool, taken)) == count and not reduced


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path / "tls") as made:
        made.start()
        yield made


def test_ranks_follow_the_pool_and_keep_their_key_under_a_new_controller(site):
    assert all(endpoint.config.key for endpoint in site.endpoints)
    until(lambda: site.stripes_over(2))
    site.controller.close()
    site.start_controller(site.controller.address)
    site.add_spare()
    until(lambda: site.stripes_over(3))
    assert [group.stats().corrupt for group in site.job.groups] == [0, 0]

    # Both engines take packets from their switches alone.
    config = site.endpoints[0].config
    ask = Header(kind=Kind.ASK, group=config.group, epoch=config.epoch, seq=config.first_seq)
    before = [group.stats().foreign for group in site.job.groups]
    with socket.socket(type=socket.SOCK_DGRAM) as stranger:
        for endpoint in site.endpoints:
            stranger.sendto(ask.pack(), endpoint.socket.getsockname())
    until(lambda: all(g.stats().foreign > n for g, n in zip(site.job.groups, before, strict=True)))

    # Switches are reported on only while the group is busy.
    transport = site.job.groups[1]._backend.transport
    until(lambda: site.sum() and len(transport.reporter.report(transport.endpoint).switches) == 3)
    assert not transport.reporter.report(transport.endpoint).switches


@pytest.mark.parametrize("cut", range(2), ids=ENGINES)
def test_a_rank_that_loses_a_switch_has_its_peer_avoid_it_with_no_controller(site, cut):
    until(lambda: site.stripes_over(2))
    site.controller.close()
    engine, pool = site.endpoints[cut].engine, site.endpoints[cut].lease.pool
    with socket.socket(type=socket.SOCK_DGRAM) as nowhere:
        nowhere.bind(("127.0.0.1", 0))
        home, spare = pool.switches
        engine.set_pool(
            pool._replace(switches=(home, spare._replace(address=nowhere.getsockname())))
        )
        until(lambda: site.stripes_over(1))
        silent = [[each.silent for each in e.engine.switches()] for e in site.endpoints]
        assert (silent[cut], silent[1 - cut]) == ([False, True], [False, False])
    engine.set_pool(pool)
    until(lambda: site.stripes_over(2))


@pytest.mark.parametrize("told", range(2), ids=ENGINES)
def test_a_job_outlives_a_controller_that_told_one_rank_alone_to_leave_a_switch(site, told):
    until(lambda: site.stripes_over(2))
    site.controller.close()
    pool = site.endpoints[told].lease.pool
    latest = pool._replace(version=pool.version + 1, switches=pool.switches[:1])
    site.endpoints[told].engine.set_pool(latest)
    assert all(reduced for _, reduced in site.sum())
