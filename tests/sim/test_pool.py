"""A pool of switches on ordinary hosts, in simulated time. Every run checks every sum."""

import pytest

from netsum_cli.display.comparison import comparison_table
from netsum_sim import callers, contenders, report, scenario, study
from netsum_sim.errors import ScenarioError, SimulationError
from netsum_sim.runs import simulate
from netsum_sim.scenario import Scenario

NETSUM = contenders.BUILT_IN["netsum"]
SIZE = 1 << 20
SMALL = Scenario.model_validate(
    {
        "link": {"rate": "50Mbit", "delay": "50us", "queue": "4MB"},
        "pool": {"spares": 2},
        "words": 360,
        "memory": "4MB",
        "workers": 4,
        "kinds": {"a": {"layers": [{"size": SIZE}]}},
    }
)


def run(values, seed=0):
    return simulate(scenario.changed(SMALL, values), NETSUM, seed)


def changes(*listed):
    return {"pool.changes": [{"host": "spare1", "at": at, "spare": what} for at, what in listed]}


def test_spares_bring_what_the_formula_says():
    longer = scenario.changed(SMALL, {"kinds.a.layers": [{"size": 4 * SIZE}]})
    sweep = {"pool.spares": ["0", "2", "4"]}
    found = report.records(study.run(longer, ["netsum"], sweep, processes=1))
    assert [record["formula"] for record in found] == [1, 1.25, 1.5]
    assert [record["to_spares"] for record in found] == pytest.approx([0, 0.6, 1], abs=0.02)
    for record in found:
        assert 0.9 < record["speed"] / record["formula"] < 1
    assert comparison_table(found).splitlines()[2].split()[-3] == "1.250"


def test_a_rank_reaches_its_own_hosts_switch_without_its_link():
    outcome = run({"pool.spares": 0})
    tensor = outcome.jobs[0].chunks * SMALL.frame_bytes
    for bytes_by_host in (outcome.pool.sent, outcome.pool.received):
        assert sum(bytes_by_host.values()) == pytest.approx(4 * 1.5 * tensor, rel=0.01)


def test_two_jobs_sum_rightly_under_loss_and_preemption():
    values = {"jobs": 2, "hosts": 4, "memory": "48kB", "link.loss": "1%", "jitter": "20ms"}
    first, again = run(values, seed=3), run(values, seed=3)
    assert first == again
    assert first.pool.preemptions > 0
    assert all(job.retransmits and job.verified == 4 * SIZE for job in first.jobs)


def test_a_short_queue_drops_frames_and_no_sum():
    outcome = run({"link.queue": "16kB"})
    assert outcome.pool.overflowed > 0
    assert outcome.jobs[0].verified == 4 * SIZE


@pytest.mark.parametrize("what", ["killed", "cut"])
def test_a_spare_that_is_lost_in_mid_call_costs_a_pause(what):
    (job,) = run({"iterations": 4} | changes(("100ms", what))).jobs
    assert job.retransmits > 0
    assert job.verified == 4 * 4 * SIZE
    assert job.calls[0] < 2
    assert max(job.calls[1:]) < 0.4


def test_a_spare_that_leaves_loses_no_packet():
    (job,) = run({"iterations": 12} | changes(("100ms", "leaves"))).jobs
    assert job.retransmits == 0
    assert "spare1" not in job.shares


def test_a_running_job_takes_up_a_new_spare():
    values = {"iterations": 3, "pool.spares": 1, "kinds.a.layers": [{"size": 3 * SIZE}]}
    (job,) = run(values | changes(("300ms", "arrives"))).jobs
    assert job.shares["spare1"] == pytest.approx(1 / 3, abs=0.01)
    assert job.calls[0] > 1.05 * job.calls[-1]


def test_more_workers_than_a_switch_takes_are_summed_in_two_levels():
    values = {
        "workers": 33,
        "memory": "256kB",
        "ring": 128,
        "kinds.a.layers": [{"size": SIZE // 8}],
    }
    outcome = run(values)
    assert outcome.jobs[0].verified == 33 * SIZE // 8
    assert outcome.pool.to_spares == pytest.approx(0.11, abs=0.04)


def test_one_wrong_element_fails_the_run(monkeypatch):
    class Off(callers.Tensors):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.sums[70_000] += 1

    monkeypatch.setattr("netsum_sim.simulation.Tensors", Off)
    with pytest.raises(SimulationError, match="wrong sums"):
        run({})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"pool.rates": {"spare3": "1Gbit"}}, "worker1 to worker4, or spare1 to spare2"),
        ({"pool.changes": [{"host": "worker1", "at": 0, "spare": "cut"}]}, "not a spare"),
        ({"pool.changes": [{"host": "spare1", "at": 0}]}, "either `spare` or `rate`"),
        (changes(("1s", "killed"), ("2s", "back")), "cannot follow `killed`"),
        ({"racks.leaves": 2}, "one bridge"),
        ({"workers": 1}, "at least 2"),
        ({"kinds.a.layers": [{"size": "3GB"}]}, "results take"),
    ],
)
def test_what_a_pool_cannot_run_is_refused(values, message):
    with pytest.raises(ScenarioError, match=message):
        run(values)
