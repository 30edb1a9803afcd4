"""A recorded run's time series, against its outcome."""

from dataclasses import replace

import pytest

from netsum_sim import recorder
from netsum_sim.contenders import BUILT_IN, Contender
from netsum_sim.errors import ScenarioError
from netsum_sim.runs import simulate
from netsum_sim.scenario import Scenario

BASE = {
    "link": {"rate": "1Gbit", "loss": "1%"},
    "grain": "20us",
    "memory": "4KiB",
    "jobs": 2,
    "workers": 2,
    "iterations": 3,
    "jitter": "100us",
    "kinds": {"a": {"layers": [{"size": "20kB", "forward": "50us"}] * 2, "arrival": "1ms"}},
}


@pytest.mark.parametrize(
    ("more", "link", "switch"),
    [
        ({}, ("h4", "s1"), "s1"),
        ({"racks": {"leaves": 2, "interleave": True}}, ("s1", "l2"), "s1"),
        ({"pool": {"spares": 1}}, ("bridge", "worker3"), "worker2"),
    ],
    ids=["star", "racks", "pool"],
)
def test_the_series_add_up_to_the_outcome_and_do_not_change_it(more, link, switch):
    scenario = Scenario.model_validate(BASE | more)
    outcome = simulate(scenario, BUILT_IN["netsum"], record=True)
    assert replace(outcome, series=None) == simulate(scenario, BUILT_IN["netsum"])
    series = outcome.series
    for job in outcome.jobs:
        own = [row for row in series.iterations if row.job == job.name]
        assert [(r.rank, r.iteration) for r in own] == [(r, i) for r in (0, 1) for i in (1, 2, 3)]
        assert (own[0].start, own[1].start) == (1e-3, own[0].end)
        assert max(row.end for row in own) == pytest.approx(1e-3 + job.seconds)
        assert {row.slots for row in series.jobs if row.job == job.name} == {16}
    last = {(r.source, r.target): r for r in series.links if r.time == outcome.end}
    assert sum(row.frames for row in last.values()) == outcome.frames
    assert 0.005 < sum(row.dropped for row in last.values()) / outcome.frames < 0.02
    assert last[link].bytes > 100 * last[link].frames > 0
    assert 0 < max(row.in_use for row in series.slots if row.switch == switch) <= 16


def test_a_full_queue_of_the_switch_counts_as_drops():
    kinds = {"a": {"layers": [{"size": "60kB"}]}}
    values = {"link": {"rate": "1Gbit", "queue": "16kB"}, "jobs": 1, "workers": 8, "kinds": kinds}
    scenario = Scenario.model_validate(BASE | values | {"iterations": 1, "openings": False})
    outcome = simulate(scenario, Contender(slots=False, servers=1, window=8), record=True)
    assert {(r.source, r.target) for r in outcome.series.links if r.dropped} == {("s1", "h9")}


def test_a_scenario_sets_the_samples_up_to_a_limit(monkeypatch):
    scenario = Scenario.model_validate(BASE | {"interval": "500us"})
    slots = simulate(scenario, BUILT_IN["netsum"], record=True).series.slots
    assert [row.time for row in slots[:3]] == [0, 500e-6, 1e-3]
    monkeypatch.setattr(recorder, "MAX_ROWS", 20)
    with pytest.raises(ScenarioError, match="interval: a run records up to 20 rows"):
        simulate(scenario, BUILT_IN["netsum"], record=True)
