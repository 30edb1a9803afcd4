"""Collectives give the same bytes whatever the links, the memory and the packet size."""

from dataclasses import replace

import pytest
from support.simulated.scenario import HARSH, Scenario, Trial
from support.simulated.workloads import Training

from netsum_pipelines import SHIPPED_WORDS


def same_data(seed, ranks, words, chunks, skew):
    return Training(seed, ranks, 32, chunks, skew)


def results(scenario):
    return [rank.result for rank in Trial(scenario).verify().ranks]


@pytest.mark.parametrize("words", SHIPPED_WORDS)
@pytest.mark.parametrize("jobs", [(1,), (4, 3), (8,)], ids=str)
def test_loss_duplication_and_reordering_change_no_byte(jobs, words):
    clean = Scenario(jobs=jobs, chunks=150, workload=same_data)
    harsh = replace(clean, words=words, faults=HARSH)
    scarce = replace(harsh, slots=4, ring=32, policy="shuffle")
    assert results(clean) == results(harsh) == results(scarce)


def test_every_collective_at_32_ranks():
    results(Scenario(jobs=(32,), chunks=12, words=360, slots=8, faults=HARSH, workload=Training))
