"""What other systems need of the engine: servers, reminders, fixed windows and fast paths."""

from dataclasses import replace
from functools import partial

import pytest
from support.simulated import disturbances
from support.simulated.cluster import Cluster
from support.simulated.network import MS, NO_FAULTS, SECOND, US, Faults
from support.simulated.scenario import HARSH, WRAP, Scenario, Trial
from support.simulated.switch import shipped_build
from support.simulated.workloads import Words, summing

from netsum_controller import policies
from netsum_protocol import wire
from netsum_protocol.wire import FRAMING_BYTES, Flag, Header, Kind, State

SUMS = partial(Words, sums_only=True)
REMINDER = 0.0002
ATP = policies.create("fcfs", {"atp": True, "reminder": REMINDER})
DSA = policies.create("preempt", {"tracker": False, "reminder": REMINDER})
UNTRACKED = pytest.mark.parametrize("policy", [ATP, DSA], ids=["atp", "dsa"])


@UNTRACKED
@pytest.mark.parametrize("servers", [0, 1])
def test_reminders_finish_split_chunks_with_nothing_resent(policy, servers):
    scenario = Scenario(jobs=(4, 3), chunks=60, slots=8, policy=policy, servers=servers)
    trial = Trial(replace(scenario, workload=SUMS)).verify()
    assert trial.total("reminders")
    assert not trial.total("retransmits")


@UNTRACKED
@pytest.mark.parametrize(
    "where", [{"servers": 1}, {"leaves": (0, 1), "spines": 2}], ids=["server", "racks"]
)
def test_no_tracker_over_harsh_links(policy, where):
    scenario = Scenario(jobs=(4, 2), chunks=30, slots=8, policy=policy, **where)
    faults = replace(HARSH, loss=0.03)
    Trial(replace(scenario, faults=faults, tuning={"granularity": 20 * US})).verify(
        limit=2 * SECOND
    )


@pytest.mark.parametrize(("servers", "slots", "ring"), [(1, 0, 2), (3, 4, 32), (2, 1024, 256)])
def test_servers_reduce_over_harsh_links(servers, slots, ring):
    scenario = Scenario(
        servers, (4, 2), 60, slots=slots, ring=ring, first_seq=WRAP, servers=servers,
        faults=replace(HARSH, delay=0.05, corruption=0.02), disturbances=disturbances.ALL,
    )  # fmt: skip
    trial = Trial(scenario).verify()
    assert all(server.counters.reducer_chunks for server in trial.servers)


def test_with_servers_no_worker_reduces():
    trial = Trial(Scenario(slots=2, servers=2))
    for host in trial.cluster.hosts:
        host.uplink.tap = []
    trial.verify()
    sent = [Header.unpack(packet) for host in trial.cluster.hosts for packet in host.uplink.tap]
    assert {header.source for header in sent if header.kind == Kind.RESULT} == {4, 5}
    assert not trial.total("probes")


def test_a_server_that_dies_is_named():
    trial = Trial(Scenario(slots=0, servers=1))
    trial.cluster.triggers[100] = trial.servers[0].kill
    assert trial.cluster.finish(trial.ranks, limit=5 * SECOND)
    assert {(r.health.state, r.health.blame) for r in trial.ranks} == {(State.PEER_LOST, 1 << 4)}


def test_a_fixed_window_is_full_from_the_start_and_sends_no_pings():
    trial = Trial(Scenario(chunks=1000, skew=0, tuning={"fixed_window": 1}))
    tap = trial.cluster.hosts[0].uplink.tap = []
    trial.cluster.clock.run(US)
    assert sum(Header.unpack(packet).kind == Kind.CONTRIBUTION for packet in tap) == 256
    trial.verify()
    beats = [header for header in map(Header.unpack, tap) if header.kind == Kind.HEARTBEAT]
    assert not any(beat.flags & Flag.URGENT and beat.op == State.RUNNING for beat in beats)


@pytest.mark.parametrize(("faults", "slowdown"), [(NO_FAULTS, 1.3), (Faults(loss=0.001), 2.5)])
def test_fine_timers_fill_100_gigabits_and_repair_loss_in_microseconds(faults, slowdown):
    chunks, rate = 12000, 100e9
    cluster = Cluster(shipped_build(32), 2, 0, faults, window=4096, slots=4096, ring=4096)
    for host in cluster.hosts:
        host.uplink.rate = rate
        host.uplink.latency = host.downlink.latency = 5 * US
        host.downlink.rate = 10 * rate
    ranks = cluster.launch("job", cluster.hosts, summing(chunks), granularity=5 * US)
    assert cluster.finish(ranks, limit=100 * MS)
    assert all(rank.result for rank in ranks)
    ideal = chunks * 8 * (FRAMING_BYTES + wire.packet_bytes(32)) * SECOND / rate
    assert max(rank.finished_at for rank in ranks) < slowdown * ideal
    assert any(rank.counters.retransmits for rank in ranks) == bool(faults.loss)
