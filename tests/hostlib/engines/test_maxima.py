"""Maxima in the slots, where the switch has to keep the check right itself."""

import numpy as np
import pytest
from hostlib.engines.test_leaving import lose
from support.simulated.cluster import Cluster
from support.simulated.network import MS, NO_FAULTS
from support.simulated.rooted import finish
from support.simulated.scenario import HARSH
from support.simulated.switch import shipped_build, sums_only_build

from netsum.codec.runs import raw_run
from netsum_pipelines import SHIPPED_WORDS
from netsum_protocol import wire
from netsum_protocol.wire import Header, Kind, Op

EDGES = np.uint32([0, 1, 0x7FFF_FFFF, 0x8000_0000, 0xFFFF_FFFF])


def launch(build, op, ranks=3, chunks=4, faults=NO_FAULTS):
    """Half of the words are extremes. Each program returns whether its result is right."""
    random = np.random.default_rng(op)
    shape = (ranks, chunks * build.pipeline.words)
    inputs = random.integers(1 << 32, size=shape, dtype=np.uint32)
    inputs = np.where(random.random(shape) < 0.5, inputs, random.choice(EDGES, shape))
    inputs = (
        inputs >> 8 if op == Op.SUM else inputs.view(np.uint64 if op == Op.MAX64 else np.uint32)
    )
    expected = inputs.sum(0) if op == Op.SUM else inputs.max(0)

    def program(rank):
        data = inputs[rank.rank].copy()
        yield from finish(rank, raw_run(data, data, data.nbytes, op=op))
        return bool((data == expected).all())

    cluster = Cluster(build, ranks, 0, faults, first_seq=0)
    return cluster, cluster.launch("job", cluster.hosts, program)


@pytest.mark.parametrize("op", [Op.MAX32, Op.MAX64], ids=lambda op: op.name)
@pytest.mark.parametrize("words", SHIPPED_WORDS)
def test_the_switch_takes_them_with_checks_that_hold(words, op):
    cluster, ranks = launch(shipped_build(words), op, ranks=32 if words == 32 else 3)
    assert cluster.finish(ranks)
    assert {(r.result, r.counters.switch_chunks, r.counters.corrupt) for r in ranks} == {
        (True, 4, 0)
    }


def damage_first(host, change):
    deliver = host.uplink.deliver

    def damaged(packet):
        header = Header.unpack(packet)
        first = header.kind in (Kind.CONTRIBUTION, Kind.MAXIMUM) and header.seq == 0
        deliver(change(packet) if first else packet)

    host.uplink.deliver = damaged


@pytest.mark.parametrize("op", [Op.MAX32, Op.MAX64], ids=lambda op: op.name)
@pytest.mark.parametrize("byte", [b"\x00", b"\xff"], ids=["lowered", "raised"])
@pytest.mark.parametrize("sender", range(3))
def test_damaged_words_fail_the_check_whether_they_win_or_lose(op, byte, sender):
    cluster, ranks = launch(shipped_build(32), op)
    damage_first(cluster.hosts[sender], lambda packet: packet[:-16] + 16 * byte)
    assert cluster.finish(ranks)
    assert all(rank.result and rank.counters.corrupt for rank in ranks)


@pytest.mark.parametrize(("op", "damaged"), [(a, b) for a in Op for b in Op if a != b])
@pytest.mark.parametrize("sender", range(3))
def test_a_damaged_op_changes_no_result(op, damaged, sender):
    cluster, ranks = launch(shipped_build(32), op)
    damage_first(
        cluster.hosts[sender],
        lambda p: Header.unpack(p)._replace(op=damaged).pack() + p[wire.HEADER_BYTES :],
    )
    assert cluster.finish(ranks)
    assert all(rank.result and rank.counters.reducer_chunks == 1 for rank in ranks)


def test_the_reducers_take_them_where_the_switch_does_not():
    cluster, ranks = launch(sums_only_build(), Op.MAX64, chunks=40, faults=HARSH)
    assert cluster.finish(ranks)
    assert {(rank.result, rank.counters.reducer_chunks) for rank in ranks} == {(True, 40)}


def test_a_switch_that_takes_none_has_each_sent_again_only_once():
    cluster, ranks = launch(sums_only_build(), Op.MAX32, chunks=1)
    lose(cluster.hosts[1], lambda h: h.kind == Kind.RESULT and cluster.clock.now < MS)
    assert cluster.finish(ranks) and all(rank.result for rank in ranks)
    assert (ranks[1].counters.retransmits, ranks[1].counters.probes) == (1, 2)
