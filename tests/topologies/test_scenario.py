import csv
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
        assert row.pop("predicted") == pytest.approx(twin["mean"], rel=0.05)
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


TRACE = """timestamp,duration,num_gpus
2020-01-01 00:00:00,4,2
2020-01-01 00:00:01,2,2
2020-01-01 00:00:03,2,2
"""
WINDOW = """
trace: {file: jobs.csv, start: 2020-01-01, length: 1min, compression: 10, gpus: 1}
hosts: 4
link: {rate: 8Mbit, delay: 1ms}
links:
  - {between: [h1, s1], rate: 1Mbit}
  - {between: [h4, s1], loss: 10%}
ring: 128
interval: 100ms
policies: [dsa]
kinds:
  only: {layers: [{size: 20kB, backward: 90ms}]}
"""


def test_a_traces_window_runs_on_its_own_links_and_is_recorded_as_in_the_simulator(mininet, user):
    (user.folder / "jobs.csv").write_text(TRACE)
    (user.folder / "window.yaml").write_text(WINDOW)
    done = user("testbed", "--scenario", "window.yaml", "--record", "real", "--json")
    user("sim", "window.yaml", "--record", "simulated")

    def rows(name, run="real"):
        with (user.folder / run / f"{name}.csv").open() as file:
            return list(csv.DictReader(file))

    for name in ("iterations", "jobs", "slots", "links"):
        assert list(rows(name)[0]) == list(rows(name, "simulated")[0])
    real, simulated = (
        {(row["job"], row["rank"], row["iteration"]): row for row in rows("iterations", run)}
        for run in ("real", "simulated")
    )
    assert real.keys() == simulated.keys()
    # The second job comes later, and the third waits for the second's hosts.
    assert float(real["only-2", "0", "1"]["start"]) > 0.1
    assert float(real["only-3", "0", "1"]["start"]) > float(real["only-2", "1", "2"]["end"])
    slow, _, last = json.loads(done.stdout)[0]["runs"][0]["jobs"]
    assert slow["seconds"] > 0.9 * slow["alone"]
    assert slow["busy"] > 3 * 8 * 20_000 / 1e6
    assert last["seconds"] > last["waited"] > 0

    totals, twins = (
        {(row["source"], row["target"]): row for row in rows("links", run)}
        for run in ("real", "simulated")
    )
    assert totals.keys() == twins.keys()
    assert {ends for ends, row in totals.items() if int(row["dropped"])} == {
        ("h4", "s1"),
        ("s1", "h4"),
    }
    assert int(totals["h2", "s1"]["bytes"]) > slow["verified"] / 2
    assert int(totals["h2", "s1"]["frames"]) > slow["chunks"]
    # h6 is the second job's dedicated reducer, which finishes what was lost.
    assert int(totals["h6", "s1"]["frames"]) > 0


def test_dedicated_reducers_need_the_native_engine():
    limits.check(scenario.load("testbed"), ["dsa"])
    with pytest.raises(UsageError, match="dsa: dedicated reducers need the native engine"):
        limits.check(scenario.load("testbed"), ["dsa"], "scapy")


@pytest.mark.parametrize(
    ("changes", "policy", "words"),
    [
        ({"link.rate": "100Gbit"}, "static", "100,000 Mbit/s is too fast"),
        ({"jobs": 30}, "static", "90 workers on 90 hosts"),
        ({"jobs": 18, "link.rate": "100kbit"}, "dsa", "dsa: with their dedicated reducers .* 72"),
        ({"links": [{"between": "h2,s1", "rate": "1Gbit"}]}, "static", "1,000 Mbit/s is too fast"),
        ({"link.delay": "1s"}, "static", "link.delay"),
        ({"scale": 0.5}, "static", "scale"),
        ({"interval": "1ms"}, "static", "interval"),
        ({"resample": 0.1}, "static", "resample"),
        ({"tick": "1ms"}, "static", "tick"),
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
        (["--scenario", "testbed", "--record", "out", "--switch", "bmv2"], "needs the embedded"),
    ],
)
def test_bad_usage_starts_nothing(user, arguments, words):
    stderr = user("testbed", *arguments, status=2).stderr
    assert words in stderr
    assert "starting" not in stderr
