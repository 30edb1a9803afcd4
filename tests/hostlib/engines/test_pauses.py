"""Silent is not dead: a paused rank is waited for and named, and one that has ended is lost."""

import pytest
from hostlib.engines.test_leaving import lose
from support.simulated import scapy_lib
from support.simulated.cluster import Cluster
from support.simulated.network import MS, SECOND
from support.simulated.switch import shipped_build
from support.simulated.workloads import summing

from netsum import native
from netsum.engines.racks import in_group
from netsum_protocol.wire import Kind, State

ENGINES = pytest.mark.parametrize("lib", [native.lib, scapy_lib], ids=["native", "scapy"])
PLACES = pytest.mark.parametrize(
    ("leaves", "odd"), [(None, 1), ((0, 0, 1), 0), ((0, 0, 1), 2)], ids=["star", "speaker", "rack"]
)


def named(rank, what):
    racks = rank.config.get("racks") or [0] * rank.ranks
    ranks = in_group(racks, getattr(rank.health, f"{what}_rack"), getattr(rank.health, what))
    return {each for each in range(rank.ranks) if ranks >> each & 1}


def launch(lib, leaves):
    def program(rank):
        yield from summing(1)(rank)
        yield 10 * MS
        yield from summing(1)(rank)
        return "done"

    racks = {"leaves": leaves, "spines": 2} if leaves else {}
    cluster = Cluster(shipped_build(32), 3, 0, lib=lib, first_seq=0, **racks)
    ranks = cluster.launch("job", cluster.hosts, program)
    cluster.tick = lambda: None
    cluster.clock.run(5 * MS)
    return cluster, ranks


@ENGINES
@PLACES
def test_a_paused_rank_is_waited_for(lib, leaves, odd):
    cluster, ranks = launch(lib, leaves)
    others = [rank for rank in ranks if rank.rank != odd]
    ranks[odd].pause()
    cluster.clock.run(12 * SECOND if lib is native.lib else 4 * SECOND)
    assert [(rank.health.state, named(rank, "behind")) for rank in others] == [(0, {odd})] * 2
    ranks[odd].go_on()
    assert cluster.finish(ranks, limit=5 * SECOND)
    assert [rank.result for rank in ranks] == ["done"] * 3


@ENGINES
@PLACES
def test_a_rank_that_ends_while_paused_is_named(lib, leaves, odd):
    cluster, ranks = launch(lib, leaves)
    others = [rank for rank in ranks if rank.rank != odd]
    ranks[odd].pause()
    cluster.clock.run(SECOND)
    ranks[odd].kill()
    assert cluster.clock.run(2 * SECOND, lambda: all(rank.health.state for rank in others))
    assert [(r.health.state, named(r, "blame")) for r in others] == [(State.PEER_LOST, {odd})] * 2


@ENGINES
def test_a_leaver_waits_for_a_paused_rank_that_lacks_its_result(lib):
    cluster, ranks = launch(lib, None)
    losing = [True]
    lose(cluster.hosts[0], lambda header: losing and header.kind == Kind.RESULT)
    assert cluster.clock.run(SECOND, lambda: ranks[1].result and ranks[2].result)
    ranks[0].pause()
    cluster.clock.run(4 * SECOND)
    losing.clear()
    ranks[0].go_on()
    assert cluster.finish(ranks, limit=5 * SECOND)
    assert ranks[0].result == "done"
