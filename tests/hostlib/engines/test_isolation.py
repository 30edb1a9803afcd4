"""No job, past or present, can change another's sums, and none needs the controller to go on."""

import pytest
from support.simulated.cluster import TICK
from support.simulated.network import MS, NO_FAULTS, SECOND, US
from support.simulated.scenario import HARSH, WRAP, Scenario, Trial
from support.simulated.workloads import Words

from netsum.codec.runs import raw_run
from netsum_protocol.wire import State

FAULTS = pytest.mark.parametrize("faults", [NO_FAULTS, HARSH], ids=["clean", "harsh"])


@FAULTS
@pytest.mark.parametrize("slots", [1, 8, 32])
def test_jobs_with_the_same_seqs_in_the_same_slots(slots, faults):
    Trial(Scenario(slots, (3, 3, 2), 60, slots=slots, first_seq=WRAP, faults=faults)).verify()


@FAULTS
@pytest.mark.parametrize("seed", range(3))
def test_a_group_id_is_reused_while_the_old_packets_are_in_flight(seed, faults):
    """The same id, seqs, slots and addresses: only the epoch differs."""
    trial = Trial(Scenario(seed, jobs=(), slots=32, first_seq=7, faults=faults), spare_hosts=4)
    cluster = trial.cluster
    links = [link for host in cluster.hosts for link in (host.uplink, host.downlink)]
    for link in links:
        link.tap = []
    old = cluster.launch("old", cluster.hosts, Words(99, 4, 32, 100))
    assert cluster.finish(old)

    cluster.core.state.last_group = 0
    new = trial.launch(cluster.hosts)
    for link in links:
        for datagram in link.tap:
            cluster.clock.after(cluster.random.randrange(300 * US), link.deliver, datagram)
        link.tap = None
    trial.verify()
    assert new[0].config["group"] == old[0].config["group"]
    assert all(rank.counters.foreign for rank in new)


@FAULTS
def test_a_job_inherits_the_slots_and_the_id_of_one_that_died(faults, monkeypatch):
    scenario = Scenario(jobs=(), slots=32, first_seq=7, faults=faults)
    trial = Trial(scenario, spare_hosts=4)
    cluster = trial.cluster
    old = cluster.launch("old", cluster.hosts, Words(99, 4, 32, 100))
    old[3].kill()
    cluster.clock.run(MS)
    for rank in old:
        rank.kill()
    # The leases end, and the new job starts before the sweep has come.
    with monkeypatch.context() as patch:
        patch.setattr(cluster.switch, "receive", lambda port, frame: None)
        cluster.core.tick(60.0)
    assert cluster.switch.taken_slots()

    cluster.core.state.last_group = 0
    new = trial.launch(cluster.hosts)
    trial.verify()
    assert new[0].config["group"] == old[0].config["group"]


def test_a_host_that_never_joined_cannot_contribute():
    trial = Trial(Scenario(jobs=(3,)), spare_hosts=1)
    cluster = trial.cluster
    stranger = cluster.start(cluster.hosts[3], trial.ranks[1].config, Words(99, 3, 32, 100, skew=0))
    trial.verify()
    assert stranger.counters.bytes_sent and not stranger.counters.bytes_received
    assert not trial.total("probes")


@FAULTS
def test_a_rank_dies_and_only_its_own_job_fails(faults):
    trial = Trial(Scenario(jobs=(3,), chunks=200, slots=32, faults=faults), spare_hosts=4)
    cluster = trial.cluster
    doomed = cluster.launch("doomed", cluster.hosts[3:], Words(99, 4, 32, 200))
    cluster.triggers[300] = doomed[2].kill
    assert cluster.finish(doomed, limit=10 * SECOND)
    for rank in (doomed[0], doomed[1], doomed[3]):
        assert (rank.result, rank.health.state, rank.health.blame) == (None, State.PEER_LOST, 0b100)
    cluster.clock.run(int(cluster.core.lease_seconds * SECOND) + TICK)
    trial.verify()


def test_a_rank_that_gives_up_after_sending_everything_fails_its_peers_at_once():
    """Its reducer has stopped, so the chunks that need it will never finish."""
    trial = Trial(Scenario(jobs=(), slots=0), spare_hosts=3)
    cluster = trial.cluster

    def program(rank):
        run = raw_run(None, None, 6 * 4 * rank.words)
        rank.submit(run)
        yield run

    ranks = cluster.launch("job", cluster.hosts, program)
    cluster.clock.after(US, ranks[1].interrupt)
    assert cluster.finish(ranks, limit=100 * MS)
    assert {(rank.health.state, rank.health.blame) for rank in ranks} == {(State.INTERRUPTED, 0b10)}


def test_jobs_go_on_without_the_controller():
    trial = Trial(Scenario(jobs=(4, 3), slots=8, faults=HARSH, skew=8 * SECOND))
    cluster = trial.cluster
    tick, cluster.tick = cluster.tick, lambda: None
    assert cluster.finish(trial.ranks)
    assert cluster.clock.seconds > cluster.core.lease_seconds
    cluster.tick = tick
    trial.verify()
