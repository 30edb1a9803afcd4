"""Leaves and spines in simulated time."""

import pytest

from netsum_cli.display.comparison import comparison_table
from netsum_sim import contenders, report, scenario, study
from netsum_sim.errors import ScenarioError
from netsum_sim.runs import simulate
from netsum_sim.scenario import Scenario

NETSUM = contenders.BUILT_IN["netsum"]
SIZE = 1 << 17
SMALL = Scenario.model_validate(
    {
        "link": {"rate": "10Gbit", "queue": "1MB"},
        "racks": {"spines": 2, "leaves": 3},
        "grain": "20us",
        "workers": 8,
        "kinds": {"a": {"layers": [{"size": SIZE}]}},
    }
)


def test_an_uplink_carries_one_tensor_and_the_report_says_so():
    star, racks = found = report.records(
        study.run(SMALL, ["netsum"], {"racks.leaves": ["1", "3"]}, processes=1)
    )
    assert 1 <= racks["uplink"] < 1.1
    assert racks["imbalance"] < 0.1
    assert racks["mean"] < 1.2 * star["mean"]
    assert racks["runs"][0]["jobs"][0]["retransmits"] == 0
    _, star_line, racks_line = comparison_table(found).splitlines()
    assert star_line.split()[-4:] == ["-"] * 4
    assert racks_line.split()[-4] == f"{racks['uplink']:.3f}"


def test_without_spraying_one_spine_is_idle():
    assert (
        simulate(scenario.changed(SMALL, {"racks.spraying": False}), NETSUM).racks.imbalance > 0.99
    )


def test_sums_stay_right_under_preemption_at_both_levels():
    outcome = simulate(scenario.changed(scenario.load("racks-shared"), {"scale": 0.25}), NETSUM)
    assert outcome.racks.leaf_preemptions > 0 < outcome.racks.spine_preemptions
    assert all(job.verified >= 8 * 2 * 75_000 for job in outcome.jobs)


def test_a_job_has_more_ranks_than_a_bitmap():
    values = {"workers": 40, "racks.leaves": 2, "racks.spines": 1, "openings": False}
    outcome = simulate(scenario.changed(scenario.load("racks"), values), contenders.Contender())
    assert [len(each) for each in outcome.racks.sent.values()] == [1, 1]
    assert outcome.jobs[0].verified == 40 << 16


@pytest.mark.parametrize(("failure", "seconds"), [({"leaf": "l2"}, (1, 1.5)), ({}, (0.2, 0.5))])
def test_a_job_is_rerouted_round_a_link_or_a_spine(failure, seconds):
    values = {"grain": "1ms", "failures": [{"spine": "s1", "at": "50us"} | failure]}
    (job,) = simulate(scenario.changed(SMALL, values), NETSUM).jobs
    assert seconds[0] < job.seconds < seconds[1]
    assert job.verified >= 8 * SIZE


def test_a_spine_that_comes_back_empty_is_used_again():
    values = {"kinds.a.arrival": "1s", "failures": [{"spine": "s2", "at": "1ms", "until": "0.7s"}]}
    assert simulate(scenario.changed(SMALL, values), NETSUM).racks.imbalance < 0.1


@pytest.mark.parametrize(
    ("values", "policy", "message"),
    [
        ({"racks.hosts": 2}, "netsum", "hold 6 hosts, and the workers need 8"),
        ({"workers": 34, "racks.hosts": 33}, "netsum", "33 ranks on l1"),
        ({}, "dsa", "dedicated reducers serve only a star"),
        ({"failures": [{"spine": "s3", "at": "1s"}]}, "netsum", "s1 to s2"),
        ({"failures": [{"spine": "s1", "leaf": "l4", "at": "1s"}]}, "netsum", "l1 to l3"),
        ({"failures": [{"spine": "s1", "at": "1s", "until": "1s"}]}, "netsum", "later than"),
        ({"racks.leaves": 1, "failures": [{"spine": "s1", "at": "1s"}]}, "netsum", "several"),
    ],
)
def test_what_racks_cannot_run_is_refused(values, policy, message):
    with pytest.raises(ScenarioError, match=message):
        simulate(scenario.changed(SMALL, values), contenders.BUILT_IN[policy])
