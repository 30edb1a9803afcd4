import json

import pytest

from netsum_cli.display.comparison import comparison_table
from netsum_cli.errors import UsageError
from netsum_cli.scenario import limits
from netsum_sim import scenario

SMALL = """
link: {rate: 4Mbit, delay: 1ms}
words: 360
memory: 11520
jobs: 2
workers: 2
hosts: 3
policies: [mine]
contenders:
  mine: {policy: fcfs, parameters: {atp: true}, window: 2}
kinds:
  only:
    layers:
      - {size: 36000, forward: 10ms, backward: 20ms}
      - {size: 14400, forward: 10ms, backward: 20ms}
"""


def test_a_scenario_runs_for_real_and_is_reported_as_the_simulators(mininet, user):
    (user.folder / "small.yaml").write_text(SMALL)
    real = json.loads(user("testbed", "--scenario", "small.yaml", "--json").stdout)
    simulated = json.loads(user("sim", "small.yaml", "--json").stdout)

    assert [row["policy"] for row in real] == ["mine"]
    for row, twin in zip(real, simulated, strict=True):
        assert (row.keys(), row["window"]) == (twin.keys(), twin["window"])
        for job, its in zip(row["runs"][0]["jobs"], twin["runs"][0]["jobs"], strict=True):
            assert job["name"] == its["name"]
            # Each of the two real calls may carry an opening that finds no next call.
            assert 0 <= job["chunks"] - its["chunks"] <= 2
            assert job["verified"] == 2 * (36000 + 14400)
            # Under ATP every sum goes through a reducer.
            assert job["reducer_chunks"] == job["chunks"] <= job["partials"]
            assert job["seconds"] > 0.9 * job["alone"]
    assert comparison_table(real).split()[:3] == ["policy", "mean", "ms"]


@pytest.mark.parametrize(
    ("changes", "policy", "words"),
    [
        ({"link.rate": "100Gbit"}, "static", "100,000 Mbit/s is too fast"),
        ({"jobs": 30}, "static", "90 workers on 90 hosts"),
        ({}, "dsa", "policies dsa: dedicated reducers"),
        ({"link.delay": "1s"}, "static", "link.delay"),
        ({"scale": 0.5}, "static", "scale"),
        ({"ring": 4096}, "static", "ring: a testbed's is 1024"),
        ({"grain": "5us"}, "static", "grain"),
        ({"openings": False}, "static", "openings is false"),
    ],
)
def test_what_a_testbed_cannot_run_is_refused(changes, policy, words):
    usual = scenario.load("testbed")
    limits.check(usual, usual.policies)
    with pytest.raises(UsageError, match=words):
        limits.check(scenario.changed(usual, changes), [policy])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--scenario", "dsa"], "a testbed cannot run this scenario"),
        (["--scenario", "absent.yaml"], "is no file"),
        (["star:3", "--scenario", "testbed", "--slots", "4"], "--slots, a topology or a command"),
        (["--json"], "goes with --scenario"),
    ],
)
def test_bad_usage_starts_nothing(user, arguments, words):
    stderr = user("testbed", *arguments, status=2).stderr
    assert words in stderr
    assert "starting" not in stderr
