"""Leaves and spines: the same sums as on a star, one tensor on each uplink, and the right blame."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from support.simulated import disturbances
from support.simulated.cluster import Cluster
from support.simulated.network import MS, SECOND, US, Faults
from support.simulated.scenario import HARSH, Scenario, Trial
from support.simulated.switch import shipped_build
from support.simulated.workloads import Training, Words, summing

from netsum.codec.runs import raw_run
from netsum.native import ffi, lib
from netsum_protocol import wire
from netsum_protocol.wire import FRAMING_BYTES, Header, Kind, State
from netsum_softswitch import Shaping

SUMS = partial(Words, sums_only=True)
RACKS = Scenario(jobs=(7,), leaves=(0, 1, 2), spines=2)
"""Ranks 0, 3 and 6 are rack 0, ranks 1 and 4 rack 1, and ranks 2 and 5 rack 2."""
LOSSY = replace(HARSH, loss=0.05)


def named(rank, field):
    """The global ranks in one of a rank's bitmaps."""
    health = rank.health
    its = getattr(health, f"{field}_rack")
    mates = [r for r, rack in enumerate(rank.config["racks"]) if rack == its]
    return {r for index, r in enumerate(mates) if getattr(health, field) >> index & 1}


def test_a_random_scenario_over_racks(rack_seed):
    Trial(Scenario.at_random(rack_seed).over_random_racks()).verify()


def test_racks_give_the_bytes_of_a_star():
    star = Scenario(jobs=(7,), chunks=40, workload=Training)
    racks = replace(RACKS, chunks=40, workload=Training, slots=4, faults=LOSSY)
    assert Trial(star).verify().ranks[0].result == Trial(racks).verify().ranks[0].result


def test_an_uplink_carries_one_tensor_and_the_spines_share_it():
    trial = Trial(replace(RACKS, chunks=400, workload=SUMS))
    trunks = trial.cluster.trunks
    for link in trunks.values():
        link.tap = []
    trial.verify()
    assert trial.total("switch_chunks") == trial.total("chunks")
    sent = {ends: sum(map(len, link.tap)) for ends, link in trunks.items()}
    for leaf in trial.cluster.leaves:
        loads = [sent[leaf, spine] for spine in trial.cluster.spines]
        assert sum(loads) < 1.1 * 400 * wire.packet_bytes(32)
        assert max(loads) < 1.1 * min(loads)


def test_preemption_at_both_levels_needs_no_timer():
    trial = Trial(replace(RACKS, jobs=(6, 6), slots=4, workload=SUMS))
    for host in trial.cluster.hosts:
        host.downlink.tap = []
    trial.verify()
    heard = [Header.unpack(packet) for host in trial.cluster.hosts for packet in host.downlink.tap]
    evicted = [h for h in heard if h.kind == Kind.PARTIAL and h.flags & wire.Flag.EVICTED]
    assert {header.level for header in evicted} == {0, 1}
    assert trial.total("probes") == trial.total("retransmits") == 0


@pytest.mark.parametrize("disturb", disturbances.ALL, ids=lambda disturb: disturb.__name__)
def test_a_disturbance_at_any_switch(disturb):
    policy = "shuffle" if disturb in (disturbances.reallocate, disturbances.tick) else "preempt"
    scenario = replace(RACKS, chunks=50, slots=32, policy=policy, ring=32, faults=LOSSY)
    Trial(replace(scenario, disturbances=(disturb,) * 4)).verify()


@pytest.mark.parametrize("cut", ["leaf1", "leaf0 leaf1 leaf2"], ids=["link", "spine"])
def test_a_job_goes_on_when_its_path_is_cut(cut):
    trial = Trial(replace(RACKS, chunks=150, ring=32))
    cluster = trial.cluster
    cluster.watch_trunks()
    cluster.clock.run(SECOND, lambda: cluster.packets > 300)
    for leaf in cut.split():
        for ends in ((leaf, "spine0"), ("spine0", leaf)):
            cluster.trunks[ends].faults = Faults(loss=1)
    trial.verify()
    assert 500 * MS < max(rank.finished_at for rank in trial.ranks) < 3 * SECOND


def test_a_cut_link_is_not_taken_for_a_death_while_the_controller_is_away():
    trial = Trial(replace(RACKS, chunks=60, ring=32))
    cluster = trial.cluster
    cut = [cluster.trunks["leaf1", "spine0"], cluster.trunks["spine0", "leaf1"]]
    for link in cut:
        link.faults = Faults(loss=1)
    cluster.clock.run(5 * SECOND)
    assert not any(rank.health.state for rank in trial.ranks)
    cluster.watch_trunks()
    trial.verify()


@pytest.mark.parametrize("dead", [{6}, {1}, {0, 3}, {2, 5}], ids=["one", "speaker", "two", "rack"])
def test_every_rank_names_the_dead_within_five_seconds(dead):
    trial = Trial(replace(RACKS, faults=LOSSY))
    clock, living = trial.cluster.clock, [r for r in trial.ranks if r.rank not in dead]
    clock.run(SECOND, lambda: trial.cluster.packets > 200)
    for rank in dead:
        trial.ranks[rank].kill()
    assert clock.run(5 * SECOND, lambda: all(rank.health.state for rank in living))
    for rank in living:
        assert rank.health.state == State.PEER_LOST
        assert named(rank, "blame") and named(rank, "blame") <= dead


def test_a_death_is_reported_by_a_rack_that_is_computing():
    def program(rank):
        yield 60 * SECOND if rank.rank in (1, 4) else 0
        yield from summing(4)(rank)

    cluster = Cluster(shipped_build(32), 7, 0, leaves=(0, 1, 2), spines=1)
    ranks = cluster.launch("job", cluster.hosts, program)
    cluster.clock.run(SECOND)
    assert named(ranks[0], "behind") == {1, 4}
    ranks[4].kill()
    cluster.clock.run(4 * SECOND)
    assert [named(ranks[r], "blame") for r in (0, 2, 3, 5, 6)] == [{4}] * 5
    assert ranks[1].health.state == State.RUNNING


def test_a_rank_that_gives_up_fails_every_rack_at_once():
    trial = Trial(RACKS)
    trial.cluster.triggers[200] = trial.ranks[5].interrupt
    assert trial.cluster.finish(trial.ranks, limit=SECOND)
    assert all(r.health.state == State.INTERRUPTED for r in trial.ranks)
    assert all(named(rank, "blame") == {5} for rank in trial.ranks)


def test_a_result_names_the_global_rank_that_came_last():
    def program(rank):
        yield MS if rank.rank == 5 else 0
        run = raw_run(None, None, 4)
        rank.submit(run)
        yield run
        return run.c.last_rank

    cluster = Cluster(shipped_build(32), 7, 0, leaves=(0, 1, 2), spines=1)
    ranks = cluster.launch("job", cluster.hosts, program)
    assert cluster.finish(ranks, limit=100 * MS)
    assert {rank.result for rank in ranks} == {5}


@pytest.mark.parametrize(("slow", "slots"), [("leaf1", 1024), ("leaf0 leaf1 leaf2", 8)])
def test_paths_of_unequal_length_cause_no_retransmission(slow, slots):
    trial = Trial(replace(RACKS, chunks=120, slots=slots))
    for leaf in slow.split():
        for ends in ((leaf, "spine0"), ("spine0", leaf)):
            trial.cluster.trunks[ends].latency = 15 * MS
    trial.verify()
    assert trial.total("probes")
    assert not trial.total("retransmits")


def test_a_lane_that_is_always_slow_is_not_probed_for_long():
    cluster = Cluster(shipped_build(32), 4, 0, window=64, leaves=(0, 1), spines=2)
    for ends, link in cluster.trunks.items():
        link.latency += 2 * MS * ("spine0" in ends)
    ranks = cluster.launch("job", cluster.hosts, summing(700))
    cluster.clock.run(SECOND, lambda: ranks[0].counters.chunks > 250)
    early = sum(rank.counters.probes for rank in ranks)
    assert cluster.finish(ranks)
    assert sum(rank.counters.probes for rank in ranks) - early < 0.1 * early


def test_a_front_layer_that_jumps_the_queue_causes_no_retransmission():
    def program(rank):
        data = np.ones((2, 120 * rank.words), np.uint32)
        runs = [raw_run(row, row, row.nbytes, layer=1 + 31 * i) for i, row in enumerate(data)]
        for run in runs:
            rank.submit(run)
        yield runs[1]
        passed = runs[0].c.chunks - runs[0].c.received
        yield runs[0]
        return passed, bool((data == rank.ranks).all())

    cluster = Cluster(shipped_build(32), 3, 0)
    frame = FRAMING_BYTES + wire.packet_bytes(32)
    for host in cluster.hosts:
        shaping = Shaping(8 * frame * SECOND / (200 * US), 800 * frame)
        cluster.switch.shape(cluster.clock, host.port.number, shaping)
    ranks = cluster.launch("job", cluster.hosts, program, fixed_window=1)
    assert cluster.finish(ranks)
    assert all(passed > 60 and right for passed, right in (rank.result for rank in ranks))
    assert all(rank.counters.probes and not rank.counters.retransmits for rank in ranks)


@pytest.mark.parametrize("racks", [[0] * 32 + [1], [*range(32), 31]])
def test_the_most_ranks_in_a_rack_and_the_most_racks(racks):
    scenario = Scenario(jobs=(len(racks),), chunks=12, leaves=tuple(racks), spines=1, ring=32)
    trial = Trial(replace(scenario, faults=Faults(loss=0.01))).verify()
    assert Counter(trial.ranks[0].config["racks"]) == Counter(racks)


@pytest.mark.parametrize("racks", [[0] * 33, [0, 2], [*range(33)], [1] * 33 + [0]])
def test_racks_past_the_limits_are_refused(racks):
    config = {"words": 32, "ranks": len(racks), "ring": 32, "racks": racks}
    assert lib.ns_engine_new(ffi.new("ns_config *", config), 0) == ffi.NULL


def test_probes_do_not_choke_a_slow_uplink():
    """A window waits there for seconds, and no ping sees that queue."""
    trial = Trial(Scenario(chunks=600, leaves=(0, 1), spines=1))
    for ends, link in trial.cluster.trunks.items():
        link.rate = 1e5 if "leaf0" in ends else None
    trial.verify()
    assert not trial.total("retransmits")
    assert trial.total("probes") < 2 * 4 * 600


def test_a_ranks_pauses_do_not_put_off_a_later_repair():
    """Rank 0's results come seconds apart, which is not the rate of any link."""

    def program(rank):
        runs = [raw_run(None, None, 4) for _ in range(3)]
        for run in runs:
            yield 5 * SECOND if rank.rank else 0
            rank.submit(run)
        yield runs[-1]
        yield SECOND
        yield from summing(1)(rank)

    cluster = Cluster(shipped_build(32), 2, 0, leaves=(0, 1), spines=1)
    ranks = cluster.launch("job", cluster.hosts, program)
    link = cluster.hosts[0].downlink
    cluster.clock.run(15_900 * MS)
    link.faults = Faults(loss=1)
    cluster.clock.run(200 * MS)
    link.faults = Faults()
    assert cluster.finish(ranks, limit=2 * SECOND)
    assert ranks[0].finished_at > 16_100 * MS
