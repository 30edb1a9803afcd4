"""With a loss bound every rank still gets the same bytes: the sum of the ranks that arrived.

Gradients.check holds the sums and the bound.
"""

from dataclasses import replace
from functools import partial
from random import Random

import numpy as np
import pytest
from support.simulated.cluster import Cluster
from support.simulated.gradients import Gradients
from support.simulated.network import MS, US, Faults
from support.simulated.scenario import Scenario, Trial
from support.simulated.switch import shipped_build

from netsum.codec.runs import Run
from netsum.native import ffi, lib
from netsum_protocol.wire import Flag, Header, Kind

RACKS = {"leaves": (0, 1, 2), "spines": 2}
ANYWHERE = pytest.mark.parametrize("where", [{}, RACKS], ids=["star", "racks"])


def arrivals(trial):
    return trial.workloads[0].arrivals(trial.ranks[0].result)


def lose_first_copies(link, kind, seqs):
    seqs, deliver = set(seqs), link.deliver

    def filtered(datagram):
        header = Header.unpack(datagram)
        if header.kind == kind and header.seq in seqs:
            seqs.remove(header.seq)
        else:
            deliver(datagram)

    link.deliver = filtered


def averaging(values, bound):
    """Each rank's float32 values, of one scale in each block."""
    blocks = np.arange(values.shape[1] // lib.NS_BLOCK, dtype=np.uint32)
    codes = np.empty(len(blocks), np.uint16)
    largest = np.abs(values).max(axis=0)
    lib.ns_block_codes(
        lib.NS_FLOAT32, ffi.from_buffer(largest), len(largest), ffi.from_buffer("uint16_t[]", codes)
    )

    def program(rank):
        data = values[rank.rank].copy()
        run = Run(
            {"input": data, "output": data, "blocks": blocks, "codes": codes},
            format=lib.NS_SINGLE, dtype=lib.NS_FLOAT32, length=len(data), ranks=rank.ranks,
            divisor=rank.ranks, loss_bound=bound,
        )  # fmt: skip
        rank.submit(run)
        yield run
        return data, run.c.left_out

    return program


def test_a_random_scenario_with_a_bound(bound_seed):
    scenario = Scenario.at_random(bound_seed)
    workload = partial(Gradients, bound=Random(bound_seed).choice((0.02, 0.1, 0.5, 0.9)))
    scenario = replace(scenario, workload=workload, disturbances=scenario.disturbances[:2])
    Trial(scenario.over_random_racks() if bound_seed % 2 else scenario).verify()


@ANYWHERE
def test_lost_contributions_are_left_out_and_counted(where):
    trial = Trial(
        Scenario(jobs=(6,), chunks=200, faults=Faults(loss=0.02), workload=Gradients, **where)
    )
    absences = (arrivals(trial.verify()) == 0).sum(axis=(1, 2))
    assert absences.sum() > 10
    for rank in trial.ranks:
        members = rank.config["racks"] or range(6)
        assert [rank.counters.left_out[member] for member in members] == absences.tolist()
        assert rank.counters.contributions == 6 * 200


@ANYWHERE
def test_with_no_loss_nothing_is_left_out_or_resent(where):
    trial = Trial(Scenario(jobs=(6, 3), slots=8, workload=Gradients, **where)).verify()
    assert arrivals(trial).all()
    assert not trial.total("retransmits")


@ANYWHERE
def test_a_rank_whose_words_are_always_lost_is_still_heard(where):
    """The bound would let it go unheard after its first chunk. Only what it resends arrives."""
    workload = partial(Gradients, bound=0.5, tensors=1)
    trial = Trial(Scenario(jobs=(6,), chunks=90, first_seq=0, workload=workload, **where))
    lose_first_copies(trial.cluster.hosts[4].uplink, Kind.CONTRIBUTION, range(2, 91))
    assert 0.3 < arrivals(trial.verify())[4].mean() < 1


def test_a_slow_rank_skips_the_chunks_that_were_decided_without_it():
    trial = Trial(
        Scenario(jobs=(4,), chunks=100, workload=partial(Gradients, bound=0.5, tensors=1))
    )
    link = trial.cluster.hosts[3].uplink
    link.tap = []
    trial.cluster.hosts[3].downlink.latency = 15 * MS
    trial.ranks[3].set_window(2)
    trial.verify()
    assert len({h.seq for h in map(Header.unpack, link.tap) if h.kind == Kind.CONTRIBUTION}) < 90


def test_a_rank_that_hears_nothing_holds_the_others_within_a_ring():
    """Their results must stay in their rings until it has them too."""
    workload = partial(Gradients, bound=0.9, tensors=1)
    trial = Trial(Scenario(jobs=(3,), chunks=120, ring=16, workload=workload))
    cluster, deaf = trial.cluster, trial.ranks[2]
    cluster.clock.run(MS, lambda: deaf.counters.chunks > 20)
    cluster.hosts[2].downlink.faults = Faults(loss=1)
    cluster.clock.run(300 * MS)
    assert deaf.counters.chunks < trial.ranks[0].counters.chunks <= deaf.counters.chunks + 16
    cluster.hosts[2].downlink.faults = Faults()
    trial.verify()


@ANYWHERE
def test_an_average_divides_by_the_ranks_that_arrived(where):
    cluster = Cluster(shipped_build(32), 7, 0, Faults(loss=0.03), **where)
    values = np.random.default_rng(0).uniform(1, 2, 12 * lib.NS_BLOCK).astype(np.float32)
    ranks = cluster.launch("job", cluster.hosts, averaging(np.tile(values, (7, 1)), 0.3))
    assert cluster.finish(ranks)
    for average, left_out in (rank.result for rank in ranks):
        assert left_out
        np.testing.assert_allclose(average, values, rtol=1e-6)


@pytest.mark.parametrize("bound", [0, 0.1])
def test_only_chunks_of_small_gradients_are_marked_small(bound):
    cluster = Cluster(shipped_build(32), 2, 0)
    scales = np.repeat(np.float32([1, 1e-4, 1, 1e-5]), lib.NS_BLOCK)
    tap = cluster.hosts[0].uplink.tap = []
    assert cluster.finish(
        cluster.launch("job", cluster.hosts, averaging(np.tile(scales, (2, 1)), bound))
    )
    sent = list(map(Header.unpack, tap))
    large, small = (Flag.DROPPABLE, Flag.DROPPABLE | Flag.SMALL) if bound else (0, 0)
    assert [h.flags for h in sent if h.kind == Kind.CONTRIBUTION] == ([large] * 8 + [small] * 8) * 2
    assert not any(h.flags & Flag.DROPPABLE for h in sent if h.kind == Kind.RESULT)


def test_a_delegate_soon_gets_a_lost_result_that_left_its_rack_out():
    """Its mate has the result, and so never sends what the leaf's tracker lacks."""
    workload = partial(Gradients, bound=0.5, tensors=1)
    trial = Trial(Scenario(chunks=60, first_seq=0, workload=workload, leaves=(0, 1), spines=1))
    lose_first_copies(trial.cluster.hosts[3].uplink, Kind.CONTRIBUTION, range(20, 28, 2))
    lose_first_copies(trial.cluster.hosts[1].downlink, Kind.RESULT, range(20, 28, 2))
    assert not arrivals(trial.verify())[1].all()
    assert max(rank.finished_at for rank in trial.ranks) < 100 * MS


def test_a_lost_tail_costs_no_long_stall():
    def slowest(**options):
        workload = partial(Gradients, tensors=40, **options)
        trial = Trial(
            Scenario(chunks=40 * 12, skew=10 * US, faults=Faults(loss=0.02), workload=workload)
        )
        return np.percentile(trial.verify().workloads[0].times[:, 10:], 99)

    assert slowest(bound=0, eager=False) > 1.6 * slowest(bound=0.1)


def test_a_bound_shortens_the_tail_behind_slow_uplinks():
    """A burst queues there, and that wait must not lengthen the timers for its last repairs."""

    def slowest(**options):
        workload = partial(Gradients, tensors=60, **options)
        trial = Trial(Scenario(chunks=60 * 32, workload=workload, leaves=(0, 0, 1, 1), spines=2))
        for host in trial.cluster.hosts:
            host.uplink.faults = host.downlink.faults = Faults(loss=0.03)
        for link in trial.cluster.trunks.values():
            link.rate = 5e6
        return np.percentile(trial.verify().workloads[0].times[:, 20:], 95)

    assert slowest(bound=0, eager=False) > 1.6 * slowest(bound=0.1)


def test_a_bound_too_small_to_leave_anything_out_spares_the_reducers():
    trial = Trial(Scenario(workload=partial(Gradients, bound=0.001))).verify()
    assert not trial.total("reducer_chunks")
    assert trial.ranks[0].counters.contributions == 4 * 100
