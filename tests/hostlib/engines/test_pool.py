"""Engines whose chunks are striped over several switches, each the compiled P4."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from support.simulated.disturbances import OF_A_POOL
from support.simulated.gradients import Gradients
from support.simulated.network import MS, SECOND, US, Faults
from support.simulated.pipelined import Pipelined
from support.simulated.scenario import Scenario, Trial
from support.simulated.workloads import summing

from netsum.codec.runs import raw_run
from netsum.native import ffi, lib
from netsum_protocol import wire

POOL = Scenario(jobs=(4,), spares=3, chunks=600)
SPARE = "10.0.200.1"


def dealt(shares):
    switches = [{"id": n + 1, "share": share} for n, share in enumerate(shares)]
    lanes = ffi.new("uint8_t[]", lib.NS_POOL_LANES)
    lib.ns_deal_lanes(ffi.new("ns_pool *", {"count": len(shares), "switches": switches}), lanes)
    return list(lanes)


def in_batches(clock, receive):
    held = []

    def release():
        receive(*held)
        held.clear()

    def hold(datagram):
        if not held:
            clock.after(100 * US, release)
        held.append(datagram)

    return hold


def slowest(trial):
    return max(rank.finished_at for rank in trial.ranks)


def test_a_random_scenario(sweep_seed):
    Trial(Scenario.at_random(sweep_seed).over_a_random_pool()).verify()


@pytest.mark.parametrize("shares", [(4,) * 8 + (14,) * 4, (0, 1, 65535), (0, 0, 0), (1,) * 64])
def test_every_stretch_of_lanes_follows_the_shares(shares):
    lanes, weights = dealt(shares), shares if any(shares) else (1,) * len(shares)
    for stop in (50, 333, len(lanes)):
        for index, weight in enumerate(weights):
            assert abs(lanes[:stop].count(index) - stop * weight / sum(weights)) < 1.5


def test_paths_of_unequal_length_cause_no_repair():
    trial = Trial(POOL)
    for (_, spare), links in trial.cluster.paths.items():
        for link in links:
            link.latency += 1500 * US * (spare == SPARE)
    trial.verify()
    assert not trial.total("probes") and not trial.total("reducer_chunks")
    chunks = [switch.chunks for switch in trial.ranks[0].switches.values()]
    assert len(chunks) == 4 and max(chunks) - min(chunks) <= 3


def test_a_loss_is_repaired_without_a_stall():
    trial = Trial(replace(POOL, faults=Faults(loss=0.005))).verify()
    assert trial.total("retransmits") and slowest(trial) < 60 * MS


def test_ranks_take_up_new_shares_together():
    """They hear of each change at different times, and still never split a chunk."""
    trial = Trial(replace(POOL, workload=partial(Pipelined, count=60), chunks=100))
    cluster = trial.cluster
    for packets in range(300, 3000, 900):
        cluster.triggers[packets] = partial(cluster.reshare, lag=300 * US)
    trial.verify()
    assert not trial.total("probes") and not trial.total("reducer_chunks")
    chunks = [switch.chunks for switch in trial.ranks[0].switches.values()]
    assert max(chunks) > 1.2 * min(chunks)


def test_a_window_of_just_over_two_stripes_grows_again():
    """Results come a stripe at a time, so under half of it is in flight when a ping could go."""

    def program(rank):
        data = np.zeros(3000 * rank.words, np.uint32)
        for window in (20, 256):
            rank.set_window(window)
            run = raw_run(data, data, data.nbytes)
            run.c.pool = 2
            rank.submit(run)
            yield run

    cluster = Trial(replace(POOL, jobs=()), spare_hosts=2).cluster
    ranks = cluster.launch("job", cluster.hosts, program)
    cluster.set_stripe(8)
    for rank in ranks:
        rank.receive = in_batches(cluster.clock, rank.receive)
    assert cluster.finish(ranks) and min(rank.most_open for rank in ranks) > 100


def test_an_unlisted_switch_is_left_at_once():
    trial = Trial(POOL)
    trial.cluster.triggers[500] = partial(trial.cluster.reshare, unlist=2, lag=0)
    trial.verify()
    assert len(trial.ranks[0].switches) == 2 and slowest(trial) < 100 * MS


@pytest.mark.parametrize("hosts", [4, 1], ids=["from all", "from one rank"])
def test_a_spare_that_is_cut_off_costs_a_short_pause_with_no_controller(hosts):
    trial = Trial(POOL)
    cluster = trial.cluster
    cluster.triggers[500] = partial(cluster.sever, SPARE, cluster.hosts[:hosts])
    trial.verify()
    assert SECOND < slowest(trial) < 2 * SECOND
    silent = [sum(s.silent for s in rank.switches.values()) for rank in trial.ranks]
    assert silent[0] == 1 and sum(silent) <= hosts


@pytest.mark.parametrize("down", [1150 * MS, 4 * SECOND])
def test_a_rank_whose_own_link_returns_goes_on_soon(down):
    """Meanwhile it finds every switch silent."""
    trial = Trial(POOL)
    cluster, host = trial.cluster, trial.cluster.hosts[1]
    spares = (link for spare in cluster.spares for link in cluster.paths[host.port.ip, spare])
    links = [host.uplink, host.downlink, *spares]

    def lose(share):
        for link in links:
            link.faults = Faults(loss=share)

    cluster.triggers[500] = partial(lose, 1)
    cluster.clock.after(down, lose, 0)
    trial.verify()
    assert down < slowest(trial) < down + SECOND / 2


@pytest.mark.parametrize("bound", [0.1, 0.9])
def test_a_loss_bound_holds_while_switches_come_and_go(bound):
    lossy = replace(POOL, workload=partial(Gradients, bound=bound), faults=Faults(loss=0.02))
    trial = Trial(replace(lossy, disturbances=OF_A_POOL))
    slow = trial.cluster.hosts[1]
    slow.uplink.rate = 1e7
    for (ip, _), (uplink, _) in trial.cluster.paths.items():
        if ip == slow.port.ip:
            uplink.rate = 1e7
            uplink.share(slow.uplink)
    assert trial.verify().ranks[0].counters.left_out[1]


def test_a_path_that_passes_only_headers_is_left():
    trial = Trial(POOL)
    up, _ = trial.cluster.paths[trial.cluster.hosts[2].port.ip, SPARE]
    send = up.send
    up.send = lambda datagram: len(datagram) < 2 * wire.HEADER_BYTES and send(datagram)
    trial.verify(limit=3 * SECOND)


def test_ranks_return_to_a_spare_that_answers_again():
    trial = Trial(replace(POOL, jobs=()), spare_hosts=3)
    cluster, before = trial.cluster, {}

    def program(rank):
        first = yield from summing(100)(rank)
        cluster.mend()
        yield 2 * SECOND
        before[rank] = {id_: switch.chunks for id_, switch in rank.switches.items()}
        return first and (yield from summing(100)(rank))

    cluster.sever(SPARE)
    ranks = cluster.launch("job", cluster.hosts, program)
    assert cluster.finish(ranks) and all(rank.result for rank in ranks)
    assert min(before[ranks[0]].values()) == 0
    assert all(s.chunks >= before[ranks[0]][id_] + 20 for id_, s in ranks[0].switches.items())


def test_a_late_rank_gets_no_switch_avoided():
    trial = Trial(replace(POOL, skew=3 * SECOND, chunks=100))
    sent = []
    for up, _ in trial.cluster.paths.values():
        up.tap = sent
    trial.verify()
    assert sent and wire.Kind.AVOID not in {datagram[1] for datagram in sent}
    assert not trial.total("retransmits")


def test_a_packet_made_without_the_key_is_refused():
    """The forger knows everything else, so a rank with no key accepts its packet."""
    config = {"words": 32, "ranks": 1, "group": 1, "ring": 1, "window": 1}
    configs = [ffi.new("ns_config *", config | {"key": key}) for key in (0, 0, 77)]
    engines = [ffi.gc(lib.ns_engine_new(each, 0), lib.ns_engine_free) for each in configs]
    packet, counters, refused = ffi.new("uint8_t[]", 256), ffi.new("ns_counters *"), []
    size = lib.ns_engine_poll(engines[0], packet, 0)
    for engine in engines[1:]:
        lib.ns_engine_receive(engine, packet, size, 0)
        lib.ns_engine_inspect(engine, 0, counters, ffi.new("ns_health *"))
        refused.append(counters.corrupt)
    assert refused == [0, 1]
