"""Every rank gets the exact sum, and no slot stays taken, whatever happens on the way.

Trial.verify holds the invariants. Each test adds proof that what it is named for did happen.
"""

from dataclasses import replace

import pytest
from support.simulated import disturbances
from support.simulated.network import MS, NO_FAULTS, Faults
from support.simulated.scenario import HARSH, WRAP, Scenario, Trial

from netsum_pipelines import SHIPPED_WORDS


def test_a_random_scenario(sweep_seed):
    Trial(Scenario.at_random(sweep_seed)).verify()


def test_a_seed_fixes_everything():
    scenario = Scenario(jobs=(3, 2), slots=8, policy="shuffle", faults=HARSH, chunks=40)
    trials = [Trial(replace(scenario, seed=seed)).verify() for seed in (1, 1, 2)]
    first, again, other = ((t.cluster.packets, [r.finished_at for r in t.ranks]) for t in trials)
    assert first == again != other


@pytest.mark.parametrize("ranks", [1, 2, 3, 8, 31, 32])
@pytest.mark.parametrize("slots", [0, 1, 8, 1024])
def test_any_group_with_any_memory_over_harsh_links(ranks, slots):
    scenario = Scenario(ranks + slots, (ranks,), max(12, 200 // ranks), slots=slots, faults=HARSH)
    trial = Trial(scenario).verify()
    assert trial.total("retransmits")
    if ranks > 1 and not slots:
        assert trial.total("reducer_chunks") == trial.total("chunks")


@pytest.mark.parametrize("words", SHIPPED_WORDS)
@pytest.mark.parametrize("policy", ["static", "preempt"])
@pytest.mark.parametrize("slots", [1, 16, 256])
def test_jobs_share_memory_over_harsh_links(words, policy, slots):
    scenario = Scenario(slots, (4, 2, 3), 60, words, slots, policy, faults=HARSH)
    trial = Trial(scenario).verify()
    preempted = sum(job.preempted for job in trial.cluster.status().recent)
    assert preempted or policy == "static" or slots == 256


@pytest.mark.parametrize("ring", [1, 2, 4, 32])
@pytest.mark.parametrize("first_seq", [0, WRAP])
def test_small_rings_and_seqs_that_wrap(ring, first_seq):
    faults = replace(HARSH, delay=0.05)
    scenario = Scenario(ring, (3,), 80, slots=4, ring=ring, first_seq=first_seq, faults=faults)
    trial = Trial(scenario).verify()
    assert {(r.config["ring"], r.config["first_seq"]) for r in trial.ranks} == {(ring, first_seq)}


@pytest.mark.parametrize("faults", [NO_FAULTS, HARSH], ids=["clean", "harsh"])
@pytest.mark.parametrize("disturb", disturbances.ALL, ids=lambda disturb: disturb.__name__)
def test_a_disturbance_in_the_middle_of_a_run(disturb, faults):
    policy = "shuffle" if disturb in (disturbances.reallocate, disturbances.tick) else "preempt"
    scenario = Scenario(jobs=(4, 3), slots=128, policy=policy, ring=64, faults=faults)
    Trial(replace(scenario, disturbances=(disturb,) * 4)).verify()


@pytest.mark.parametrize("words", SHIPPED_WORDS)
def test_flipped_bits_are_caught_and_recovered(words):
    scenario = Scenario(jobs=(4, 2), words=words, slots=16, faults=Faults(corruption=0.05))
    assert Trial(scenario).verify().total("corrupt")


def test_ranks_that_come_long_after_the_others():
    trial = Trial(Scenario(jobs=(4, 2), slots=16, skew=5000 * MS, faults=HARSH)).verify()
    assert trial.cluster.clock.now > 5000 * MS
