"""Teams divide links by their weights, whatever their jobs' number and hints."""

import itertools
import math

import pytest

from benchmarks.teams import simulated
from benchmarks.teams.cases import Case, Lineup
from netsum_controller.bandwidth.link import SharedLink, User
from netsum_controller.bandwidth.meters import Meter, Traffic
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_sim import contenders, scenario
from netsum_sim.errors import ScenarioError
from netsum_sim.runs import simulate

SLOW = Case("links", "Hosts", "all", rate=12e6)
LINKS = simulated.scenario(SLOW, Lineup(4))


def run(values, **options):
    return simulate(scenario.changed(LINKS, values), contenders.BUILT_IN["netsum"], **options)


def test_eight_jobs_with_false_hints_take_no_more_than_one():
    one, eight = (simulated.run(SLOW, Lineup(jobs), seed=0) for jobs in (1, 8))
    assert eight.blue > 0.9 * one.blue
    assert sum(eight) > 0.95 * sum(one)


def test_a_link_is_divided_by_weight():
    blue, red = simulated.run(SLOW, Lineup(4, weight=3), seed=0)
    assert blue / red == pytest.approx(3, rel=0.2)


def test_a_team_that_seldom_calls_leaves_the_link_to_the_other():
    light = {"iterations": 10, "kinds.blue.layers": [{"size": "4kB", "backward": "500ms"}]}
    light |= {"link.delay": "20ms", "spread": 0}
    with_teams = run(light).jobs
    without = run(light | {"teams": {}, "kinds.blue.team": "red"}).jobs
    assert max(j.seconds for j in with_teams[1:]) < 1.05 * max(j.seconds for j in without[1:])


@pytest.mark.parametrize(
    "values",
    [
        {"kinds.blue.layers": [{"size": "4kB", "backward": "100ms"}], "teams.blue.weight": 100},
        {"kinds.blue.first_host": 2, "links": [{"between": ["h5", "s1"], "rate": 1e6}]},
    ],
    ids=["heavy and seldom in a call", "slow on another link"],
)
def test_hosts_that_lag_are_not_held_back_for_a_rival_that_gains_nothing(values):
    values = values | {"hosts": 5, "jobs": 2, "lag": "10ms"}
    values |= {"iterations": 60, "kinds.blue.iterations": 10 if "links" in values else 60}
    with_teams = run(values).jobs[1]
    without = run(values | {"teams": {}, "kinds.blue.team": "red"}).jobs[1]
    assert with_teams.seconds < 1.2 * without.seconds


def test_a_false_layer_takes_no_trunk_from_another_team():
    trunk = {"racks": {"leaves": 2, "interleave": True}, "hosts": 8, "kinds.red0.first_host": 5}
    blue, red = run(trunk | {"jobs": 2, "iterations": 20, "spread": 0}).jobs
    assert blue.seconds < 1.2 * red.seconds


def test_caps_end_with_the_other_team():
    outcome = run({"iterations": 15, "kinds.blue.iterations": 10}, record=True)
    ended = max(each.end for each in outcome.series.iterations if each.job == "blue-1")
    red = [row for row in outcome.series.jobs if row.job == "red0-2"]
    assert min(row.window for row in red if row.time < ended) < 64
    assert min(row.window for row in red if row.time > ended + 0.5) >= 256


def test_no_report_can_stop_another_team():
    honest = User(1, 1.0, Traffic(duty=1.0, rate=10_000, round_trip=1e-3))
    seconds = (0, 5e-324, 1, 1e308, math.inf, math.nan, -1e308)
    for first, busy, ping, chunks in itertools.product(seconds, seconds, seconds, (0, 2**64 - 1)):
        meter, link = Meter(), SharedLink(1e-3)
        meter.record(0, pb.Report(busy_seconds=first), 0)
        switch = pb.SwitchReport(chunks=chunks, least_ping_seconds=ping)
        meter.record(0, pb.Report(busy_seconds=busy, switches=[switch]), 1)
        teams = {"blue": [honest], "red": [User(2, 1.0, meter.traffic(1) or Traffic())]}
        for _ in range(25):
            caps = dict(link.caps(teams, {"blue": 1, "red": 1000}))
        assert caps[1] >= 10, "a millisecond of its chunks"
        assert caps[2] > 0


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"teams": {"green": {"weight": 2}}}, "no kind has this `team`"),
        ({"kinds.blue.first_host": 2}, "need hosts up to 5, and there are 4"),
        ({"kinds.blue.team": "a:b"}, "team"),
    ],
)
def test_a_scenario_names_its_mistake(values, message):
    with pytest.raises(ScenarioError, match=message):
        scenario.changed(LINKS, values)
