"""What a run costs, in simulated time and in packets."""

from functools import partial

import pytest
from support.simulated.network import MS, US, Faults
from support.simulated.scenario import HARSH, WRAP, Scenario, Trial
from support.simulated.workloads import Words

from netsum_pipelines import SHIPPED_WORDS

SUMS = partial(Words, sums_only=True)


@pytest.mark.parametrize(
    ("ranks", "words", "policy"),
    [(1, 32, "preempt"), (2, 360, "static"), (4, 360, "preempt"), (32, 32, "static")],
)
def test_alone_with_enough_slots_the_switch_sums_99_percent(ranks, words, policy):
    chunks = 300 if ranks == 32 else 1200
    scenario = Scenario(0, (ranks,), chunks, words, 256, policy, 1024, WRAP, workload=SUMS)
    trial = Trial(scenario).verify()
    assert trial.total("switch_chunks") >= 0.99 * trial.total("chunks")
    (job,) = trial.cluster.status().recent
    assert job.switch_chunks == trial.ranks[0].counters.switch_chunks


@pytest.mark.parametrize("policy", ["static", "preempt"])
@pytest.mark.parametrize(
    ("slots", "words"), [(0, 32), (1, 32), (40, 32), *((8, words) for words in SHIPPED_WORDS)]
)
def test_sharing_too_few_slots_needs_no_timer(slots, words, policy):
    trial = Trial(Scenario(slots, (4, 3, 8), 120, words, slots, policy, workload=SUMS)).verify()
    assert trial.total("probes") == trial.total("retransmits") == 0
    if policy == "preempt" and slots:
        assert trial.total("reducer_chunks")
        assert any(job.preempted for job in trial.cluster.status().recent)


def test_one_loss_does_not_lengthen_the_wait_for_the_next():
    """A peer's wait for a lost result looks like a long round trip, and must not count as one."""
    trial = Trial(Scenario(chunks=3000, faults=Faults(loss=0.01))).verify()
    assert max(rank.finished_at for rank in trial.ranks) < 300 * MS


def test_a_slow_path_is_learned_in_the_first_round_trip():
    trial = Trial(Scenario(chunks=1800, slots=0))
    for host in trial.cluster.hosts:
        host.uplink.latency = host.downlink.latency = 40 * MS
    trial.cluster.clock.run(500 * MS)
    early = trial.total("probes")
    assert trial.total("chunks") < 4 * 600
    assert trial.verify().total("probes") == early


def test_ranks_that_wait_to_leave_do_not_flood_the_switch():
    trial = Trial(Scenario(jobs=(8,), chunks=12, workload=SUMS))
    slow = trial.cluster.hosts[7]
    slow.downlink.latency = 100 * US
    assert trial.cluster.clock.run(MS, lambda: any(rank.result for rank in trial.ranks))
    unplugged, slow.rank = slow.rank, None
    trial.cluster.clock.run(1000 * MS)
    assert sum(rank.result is not None for rank in trial.ranks) == 7
    assert trial.cluster.packets < 1000
    slow.rank = unplugged
    trial.verify()


def test_an_engine_holds_no_more_for_a_longer_run():
    short, long = (
        Trial(Scenario(jobs=(2,), chunks=chunks, ring=32, faults=HARSH)).verify().ranks[0]
        for chunks in (12, 1200)
    )
    assert long.memory == short.memory
    assert long.most_open > short.most_open
