"""How soon a loss is repaired, and what the probes cost when nothing was lost."""

import numpy as np
import pytest
from hostlib.engines.test_congestion import RATE, finish, links, total
from support.simulated.cluster import Cluster
from support.simulated.network import MS, SECOND, Faults
from support.simulated.pool import PooledCluster
from support.simulated.switch import shipped_build
from support.simulated.workloads import summing

FABRICS = {
    "star": (Cluster, {}),
    "no slots": (Cluster, {"slots": 0}),
    "racks": (Cluster, {"leaves": (0, 1), "spines": 2}),
    "pool": (PooledCluster, {"spares": 3}),
}


def lossy(loss, fabric="star"):
    kind, options = FABRICS[fabric]
    return kind(shipped_build(32), 4, 0, Faults(loss=loss), **options)


def call(cluster, calls, chunks, late=0):
    """Returns the ranks and each call's time. The ranks take turns to be late."""

    def program(rank):
        times = []
        for turn in range(calls):
            began = rank.now
            yield late * (turn % rank.ranks == rank.rank)
            assert (yield from summing(chunks)(rank))
            times.append(rank.now - began)
        return times

    ranks = cluster.launch("job", cluster.hosts, program)
    assert cluster.clock.run(30 * SECOND, lambda: all(rank.result for rank in ranks))
    return ranks, np.max([rank.result for rank in ranks], axis=0)


@pytest.mark.parametrize("fabric", FABRICS)
def test_a_lost_tail_costs_no_long_stall(fabric):
    ranks, times = call(lossy(0.02, fabric), calls=100, chunks=4)
    assert total(ranks, "retransmits") > 40
    assert np.percentile(times[20:], 95) < 10 * MS


@pytest.mark.parametrize(("loss", "limit"), [(0.2, 0.4), (0.3, 0.8), (0.4, 2), (0.5, 6)])
def test_the_time_grows_smoothly_with_the_loss(loss, limit):
    _, (time,) = call(lossy(loss), calls=1, chunks=300)
    assert time < limit * SECOND


@pytest.mark.parametrize("fabric", ["no slots", "racks", "pool"])
def test_heavy_loss_is_no_cliff_on_any_fabric(fabric):
    _, (time,) = call(lossy(0.15 if fabric == "racks" else 0.3, fabric), calls=1, chunks=200)
    assert time < 1.5 * SECOND


def test_with_no_loss_a_peer_may_be_a_little_late_for_free():
    ranks, _ = call(lossy(0), calls=8, chunks=40, late=15 * MS)
    assert not total(ranks, "probes")


def test_after_a_loss_a_late_peer_costs_few_headers_and_no_words():
    cluster = lossy(0.05)

    def program(rank):
        yield from summing(100)(rank)
        yield SECOND - rank.now + 100 * MS * (rank.rank == 0)
        return (yield from summing(40)(rank))

    ranks = cluster.launch("job", cluster.hosts, program)
    cluster.clock.run(900 * MS)
    for host in cluster.hosts:
        host.uplink.faults = host.downlink.faults = Faults()
    probes, words = total(ranks, "probes"), total(ranks, "retransmits")
    finish(cluster, ranks)
    assert total(ranks, "retransmits") == words > 0
    assert 0 < total(ranks, "probes") - probes < 3 * 100


def test_probes_do_not_choke_a_slow_lossy_link():
    """A chunk takes 12 ms there, and its probe a third of that."""
    cluster = lossy(0.01)
    cluster.hosts[0].uplink.rate = RATE / 200
    _, (time,) = call(cluster, calls=1, chunks=300)
    assert time < 2.5 * 300 * 12 * MS


def test_loss_at_a_full_queue_does_not_hasten_the_probes():
    cluster = links(4, uplinks=None, queue=40)
    ranks = cluster.launch("job", cluster.hosts, summing(2000))
    finish(cluster, ranks)
    assert 0 < total(ranks, "probes") < 0.75 * total(ranks, "chunks")
