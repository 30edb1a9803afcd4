"""Chunks with an owner or a source: the same sums, in fewer bytes."""

from dataclasses import replace

import numpy as np
import pytest
from hostlib.engines.test_leaving import lose
from support.simulated import scapy_lib
from support.simulated.cluster import Cluster
from support.simulated.network import MS, SECOND, Faults
from support.simulated.rooted import Rooted, finish
from support.simulated.scenario import HARSH, Scenario, Trial
from support.simulated.switch import shipped_build, sums_only_build

from netsum import native
from netsum.codec.runs import raw_run
from netsum_protocol import wire
from netsum_protocol.wire import Header, Kind

ENGINES = pytest.mark.parametrize("lib", [native.lib, scapy_lib], ids=["native", "scapy"])


def launch(ranks, chunks, route, lib=native.lib, words=32, **options):
    """Each rank is the root of so many chunks. Its program returns whether it got what it needs."""
    whole = np.arange(ranks * chunks * words, dtype=np.uint32).reshape(ranks, -1)

    def program(rank):
        data, mine = whole + np.uint32(rank.rank), whole[rank.rank]
        if route == "owner":
            yield from finish(rank, raw_run(data, data, data.nbytes).to_owner(share=mine.nbytes))
            right = (data[rank.rank] == mine * ranks + sum(range(ranks))).all()
            data[:] = 0
            return bool(right)
        run = raw_run(mine, data, data.nbytes, start=rank.rank * mine.nbytes)
        yield from finish(rank, run.from_source(share=mine.nbytes))
        return bool((data == whole).all())

    cluster = Cluster(shipped_build(words), ranks, 0, lib=lib, first_seq=0, **options)
    return cluster, cluster.launch("job", cluster.hosts, program)


def test_a_random_scenario(root_seed):
    scenario = replace(Scenario.at_random(root_seed), workload=Rooted)
    Trial(scenario.over_random_racks() if root_seed % 8 == 7 else scenario).verify()


@pytest.mark.parametrize("racks", [False, True], ids=["star", "racks"])
def test_switches_that_only_sum(racks):
    scenario = Scenario(0, (4,), 40, slots=8, faults=HARSH, workload=Rooted)
    Trial(scenario.over_random_racks() if racks else scenario, sums_only_build()).verify()


@pytest.mark.parametrize("ring", [1, 2, 8])
def test_a_small_ring_with_flipped_bits(ring):
    faults = replace(HARSH, corruption=0.1)
    scenario = Scenario(ring, (3,), 80, slots=8, ring=ring, faults=faults, workload=Rooted)
    assert Trial(scenario).verify().total("corrupt")


@pytest.mark.parametrize("slots", [0, 64])
def test_the_scapy_engine_over_lossy_links(slots):
    faults = Faults(loss=0.05, duplication=0.05, reordering=0.1)
    trial = Trial(Scenario(1, (3,), 16, slots=slots, faults=faults, workload=Rooted), lib=scapy_lib)
    assert trial.cluster.finish(trial.ranks)
    for rank in trial.ranks:
        trial.workloads[0].check(rank.result)


@pytest.mark.parametrize(("route", "whole_results"), [("owner", 10), ("source", 70)])
@pytest.mark.parametrize("slots", [0, 256])
def test_only_the_words_that_a_rank_needs_come_back(route, whole_results, slots):
    cluster, ranks = launch(8, 10, route, slots=slots)
    for host in cluster.hosts:
        host.downlink.tap = []
    assert cluster.finish(ranks) and all(rank.result for rank in ranks)
    for host in cluster.hosts:
        sizes = [len(p) for p in host.downlink.tap if Header.unpack(p).kind == Kind.RESULT]
        assert (len(sizes), sizes.count(wire.packet_bytes(32))) == (80, whole_results)


def test_a_gather_takes_as_long_as_the_other_ranks_words():
    rate, chunks = 200e6, 150
    cluster, ranks = launch(4, chunks, "source", words=360)
    for host in cluster.hosts:
        host.uplink.rate = host.downlink.rate = rate
    assert cluster.finish(ranks) and all(rank.result for rank in ranks)
    others = 3 * chunks * 8 * (wire.FRAMING_BYTES + wire.packet_bytes(360)) * SECOND / rate
    assert max(rank.finished_at for rank in ranks) < 1.05 * others


@ENGINES
@pytest.mark.parametrize("seq", [0, 1], ids=["it is the reducer", "another is"])
def test_an_owner_that_loses_the_only_sum_gathers_it_from_ranks_that_are_done(lib, seq):
    cluster, ranks = launch(3, 2, "owner", lib)
    lost = []

    def is_first_result(header):
        first = (header.kind, header.seq) == (Kind.RESULT, seq) and not lost
        lost.extend([header] * first)
        return first

    lose(cluster.hosts[0], is_first_result)
    cluster.clock.run(MS // 2)
    assert [rank.result for rank in ranks] == [None, True, True]
    assert cluster.finish(ranks) and ranks[0].result


@ENGINES
def test_a_damaged_seq_earns_no_receipt(lib):
    """Rank 0 lacks result 1, so it cannot have sent chunk 3. A receipt for that would make the
    others forget their words for chunk 1."""
    cluster, ranks = launch(3, 4, "owner", lib, ring=2)
    owner, deliver = cluster.hosts[0], cluster.hosts[0].uplink.deliver
    lose(owner, lambda h: (h.kind, h.seq) == (Kind.RESULT, 1) and cluster.clock.now < MS)
    damaged = []

    def damage(packet):
        header = Header.unpack(packet)
        if (header.kind, header.seq) == (Kind.CONTRIBUTION, 2) and not damaged:
            damaged.append(header._replace(seq=3).pack() + packet[wire.HEADER_BYTES :])
            packet = damaged[0]
        deliver(packet)

    owner.uplink.deliver = damage
    assert cluster.finish(ranks, 20 * SECOND) and all(rank.result for rank in ranks) and damaged
