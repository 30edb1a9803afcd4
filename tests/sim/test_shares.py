"""The controller moves the shares by what real engines report, in simulated time."""

import pytest

from netsum_sim import contenders, scenario
from netsum_sim.runs import simulate

NETSUM = contenders.BUILT_IN["netsum"]
SMALL = {
    "link": {"rate": "50Mbit", "delay": "50us", "queue": "4MB"},
    "pool.spares": 1,
    "workers": 4,
    "iterations": 12,
    "kinds.sum.layers": [{"size": "3MB"}],
}


def run(values):
    return simulate(scenario.changed(scenario.load("pool"), SMALL | values), NETSUM).jobs


def test_equal_links_keep_their_shares():
    (job,) = run({})
    assert job.shares["spare1"] == pytest.approx(1 / 3, abs=1e-3)
    assert max(job.calls[1:]) < 1.05 * min(job.calls)


def test_a_slow_spare_ends_up_costing_nothing():
    (without,) = run({"pool.spares": 0, "iterations": 2})
    (job,) = run({"pool.rates": {"spare1": "12.5Mbit"}})
    assert job.calls[0] > 2 * without.calls[-1]
    assert job.calls[-1] < 1.01 * without.calls[-1]


def test_a_slow_worker_sheds_its_switch():
    (job,) = run({"pool.rates": {"worker2": "25Mbit"}})
    assert job.shares["worker2"] < 0.01
    assert job.calls[-1] < 0.85 * job.calls[0]


def test_jobs_on_hosts_of_their_own_divide_the_spares():
    first, second = run({"jobs": 2, "pool.spares": 4})
    assert first.calls[8] == pytest.approx(second.calls[8], rel=0.1)
    assert first.calls[8] < 0.8 * first.calls[0]
