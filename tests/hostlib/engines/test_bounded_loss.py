"""With a loss bound, a rank whose uplink holds the group up leaves out its smallest chunks.

Gradients.check holds the sums, the bound and the counts.
"""

from dataclasses import replace
from functools import partial
from random import Random

import ml_dtypes
import numpy as np
import pytest
from support.simulated.cluster import Cluster
from support.simulated.collectives import Collectives
from support.simulated.gradients import Gradients
from support.simulated.network import US
from support.simulated.scenario import HARSH, Scenario, Trial
from support.simulated.switch import shipped_build

from netsum.native import lib

FAST, SLOW = 1e9, 1e8
RACKS = {"leaves": (0, 1), "spines": 2}


def with_slow_uplink(scenario=None, slow=(1,), **options):
    scenario = scenario or Scenario(chunks=1536)
    options.setdefault("tensors", scenario.chunks // 128)
    trial = Trial(replace(scenario, workload=partial(Gradients, **options)))
    for number, host in enumerate(trial.cluster.hosts):
        host.uplink.rate, host.downlink.rate = SLOW if number in slow else FAST, FAST
    return trial


def missing(trial):
    """By rank, tensor and chunk."""
    return 1 - trial.workloads[0].arrivals(trial.ranks[0].result)


def test_a_random_scenario_with_a_bound(bound_seed):
    scenario, random = Scenario.at_random(bound_seed), Random(bound_seed)
    jobs, disturbances = (random.randint(2, 4),), scenario.disturbances[:2]
    scenario = replace(scenario, jobs=jobs, chunks=512, words=32, disturbances=disturbances)
    scenario = scenario.over_random_racks() if bound_seed % 2 else scenario
    with_slow_uplink(scenario, bound=random.choice((0.02, 0.1, 0.5, 0.9))).verify()


@pytest.mark.parametrize("where", [{}, RACKS], ids=["star", "racks"])
def test_a_slow_rank_gets_most_of_the_budget_and_the_call_ends_sooner(where):
    bounded, complete = (
        with_slow_uplink(Scenario(chunks=chunks, **where), bound=bound).verify()
        for bound, chunks in ((0.1, 1536), (0, 128))
    )
    assert missing(bounded)[1, -1].mean() > 0.33
    assert not missing(bounded)[[0, 2, 3]].any()
    assert bounded.workloads[0].times[:, -1].max() < 0.85 * complete.workloads[0].times.max()
    assert not bounded.total("reducer_chunks") and not bounded.total("retransmits")


def test_an_empty_contribution_stays_empty_however_it_is_recovered():
    trial = with_slow_uplink(Scenario(chunks=1536, slots=8), bound=0.3)
    trial.cluster.clock.run(10**9, lambda: trial.ranks[0].counters.left_out[1] > 100)
    for host in trial.cluster.hosts:
        host.uplink.faults = host.downlink.faults = HARSH
    assert missing(trial.verify()).sum() > 200 and trial.ranks[1].counters.retransmits > 50


@pytest.mark.parametrize("downlink", [FAST, SLOW], ids=["all alike", "slow both ways"])
def test_little_is_left_out_where_it_would_gain_nothing(downlink):
    trial = with_slow_uplink(Scenario(chunks=3072), slow=())
    trial.cluster.hosts[1].uplink.rate = trial.cluster.hosts[1].downlink.rate = downlink
    assert missing(trial.verify()).mean() < 0.01


def test_stalls_of_a_host_do_not_end_a_trial_that_pays():
    trial = with_slow_uplink(Scenario(seed=2, chunks=6144))
    slow, random = trial.cluster.hosts[1], Random(2)
    slow.downlink.rate = 3 * SLOW
    for _ in range(50):
        trial.cluster.clock.at(
            random.randrange(20_000, 100_000) * US, slow.downlink.stall, 500 * US
        )
    assert missing(trial.verify())[1, 5:].mean(axis=1).min() > 0.3


def test_the_budget_moves_to_the_rank_that_turns_slow():
    trial = with_slow_uplink(Scenario(chunks=4096))
    first, second = trial.cluster.hosts[1:3]
    trial.cluster.clock.run(10**9, lambda: trial.ranks[0].counters.chunks > 1400)
    first.uplink.rate, second.uplink.rate = FAST, SLOW
    shares = missing(trial.verify()).mean(axis=2)
    assert shares[1, 8] > 0.3 and shares[2, -1] > 0.3 and not shares[1, -1]


@pytest.mark.parametrize(
    ("dtype", "precision"),
    [(np.float32, "single"), (np.float32, "half"), (ml_dtypes.bfloat16, "high")],
)
def test_every_format_counts_who_was_left_out(dtype, precision):
    trial = with_slow_uplink(Scenario(chunks=640), dtype=dtype, precision=precision)
    assert missing(trial.verify()).any()


def test_a_tally_has_more_ranks_than_a_word():
    scenario = Scenario(jobs=(34,), chunks=384, **RACKS)
    assert missing(with_slow_uplink(scenario, slow=(33,)).verify())[33].any()


def results(values, op, demander=None):
    """The last of five sums, in which rank 1 is slow and each rank gives values(rank).

    The demander asks for that one to be complete.
    """

    def program(rank):
        group = Collectives(rank, loss_bound=0.1)
        for complete in (False,) * 4 + (rank.rank == demander,):
            tensor = values(rank.rank).astype(np.float32)
            yield from group.all_reduce(tensor, op, complete=complete)
        return tensor

    cluster = Cluster(shipped_build(32), 4, 0)
    cluster.hosts[1].uplink.rate = SLOW / 10
    ranks = cluster.launch("job", cluster.hosts, program)
    assert cluster.finish(ranks) and ranks[0].counters.left_out[1] > 100
    assert len({rank.result.tobytes() for rank in ranks}) == 1
    return ranks[0].result


def test_an_average_divides_by_the_ranks_that_arrived():
    values = np.random.default_rng(0).uniform(1, 2, 32 * lib.NS_BLOCK)
    np.testing.assert_allclose(results(lambda _: values, "avg"), values, rtol=1e-6)


def test_the_slow_rank_leaves_nothing_out_of_a_sum_that_another_demands_complete():
    assert (results(lambda _: np.ones(32 * lib.NS_BLOCK), "sum", demander=0) == 4).all()


def test_the_smallest_chunks_are_the_ones_left_out():
    scales = np.repeat(np.tile([1, 2**-9, 2**-9, 2**-10], 8), lib.NS_BLOCK)
    ranks_in = results(lambda _: scales, "sum") / scales
    assert (ranks_in[scales < 1] == 3).mean() > 0.4
    # A chunk that spans two blocks may take the edge of a large one with it.
    assert (ranks_in[scales == 1] == 3).mean() < 0.02


def test_inf_and_nan_are_never_left_out():
    def values(rank):
        tensor = np.ones(32 * lib.NS_BLOCK)
        tensor[rank::8] = [np.inf, -np.inf, np.nan, np.inf][rank]
        return tensor

    rows = results(values, "sum").reshape(-1, 8)
    np.testing.assert_equal(rows[:, :4], np.tile([np.inf, -np.inf, np.nan, np.inf], (len(rows), 1)))
