"""Ranks that leave while others run, fail or die: no long wait, and the right blame."""

import pytest
from hostlib.engines.test_racks import named
from support.simulated import scapy_lib
from support.simulated.cluster import Cluster
from support.simulated.network import MS, SECOND
from support.simulated.switch import shipped_build
from support.simulated.workloads import summing

from netsum import native
from netsum_protocol.wire import Header, Kind, State

pytestmark = pytest.mark.parametrize("lib", [native.lib, scapy_lib], ids=["native", "scapy"])


def launch(lib, leaves, calls):
    """Each rank sums one chunk so many times. A rack's first rank is its delegate for seq 0."""

    def program(rank):
        for _ in range(calls[rank.rank]):
            yield from summing(1)(rank)

    cluster = Cluster(
        shipped_build(32), len(leaves), 0, lib=lib, leaves=leaves, spines=1, first_seq=0
    )
    return cluster, cluster.launch("job", cluster.hosts, program)


def lose(host, is_lost):
    deliver = host.downlink.deliver
    host.downlink.deliver = lambda packet: is_lost(Header.unpack(packet)) or deliver(packet)


def test_every_rank_hears_that_a_rank_left_and_not_that_it_died(lib):
    """Rank 3 hears of rank 1 only from its mate, which hears from rank 1's."""
    cluster, ranks = launch(lib, (0, 0, 1, 1), calls=(2, 1, 2, 2))
    lose(cluster.hosts[3], lambda header: header.kind == Kind.HEARTBEAT and header.level)
    others = ranks[0], *ranks[2:]
    assert cluster.clock.run(SECOND, lambda: all(rank.health.state for rank in others))
    causes = [(r.health.state, named(r, "blame"), r.health.witness) for r in others]
    assert causes == [(State.PEER_LOST, {1}, 1)] * 3


def test_a_leaver_whose_speaker_has_exited_does_not_wait_for_a_dead_rack(lib):
    cluster, (speaker, leaver, other) = launch(lib, (0, 0, 1), calls=(1, 1, 1))
    lose(cluster.hosts[2], lambda header: header.kind == Kind.RESULT)
    assert cluster.clock.run(SECOND, lambda: speaker.health.state and leaver.health.state)
    speaker.kill()
    other.kill()
    assert cluster.finish([leaver], limit=5 * SECOND)


@pytest.mark.parametrize("dead", [0, 1], ids=["speaker", "other"])
def test_a_death_is_reported_by_a_rack_whose_other_rank_is_leaving(lib, dead):
    calls = [1, 1, 1]
    calls[dead] = 2
    cluster, ranks = launch(lib, (0, 0, 1), calls)
    lose(cluster.hosts[2], lambda header: header.kind == Kind.RESULT)
    lose(cluster.hosts[dead], lambda header: header.kind == Kind.HEARTBEAT)
    assert cluster.clock.run(SECOND, lambda: ranks[1 - dead].health.state == State.LEAVING)
    cluster.clock.run(MS)
    ranks[dead].kill()
    assert cluster.finish(ranks, limit=5 * SECOND)
    assert (ranks[2].health.state, named(ranks[2], "blame")) == (State.PEER_LOST, {dead})
