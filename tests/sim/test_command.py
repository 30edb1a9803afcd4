"""netsum sim, as a user types it."""

import csv
import json
import logging
import re
import subprocess
import sys

import pytest

from netsum_cli import main

SCENARIO = """
link: {rate: 10Gbit}
grain: 20us
workers: 2
jitter: 20us
kinds: {a: {layers: [{size: 50kB}]}}
contenders: {narrow: {policy: static, window: 0.25, tune: true}}
"""
POLICIES = """
from netsum_controller.policies import Policy, Range, Share
class Nothing(Policy):
    def allocate(self, view): return {}
class Some(Policy):
    slots: int
    def allocate(self, view): return {j.name: Share((Range(0, self.slots),)) for j in view.jobs}
class Broken(Policy):
    def allocate(self, view): return 1 / 0
"""
RANKING = """
from netsum_controller.policies import Range, Share
def ranked(view, sign):
    jobs = sorted(view.jobs, key=lambda job: sign * job.usage.busy_seconds)
    return {j.name: Share((Range(0, view.slots, 200 - 40 * n),)) for n, j in enumerate(jobs)}
"""
OPPOSITES = """
from netsum_controller.policies import Policy
from ranking import ranked
class Least(Policy):
    def allocate(self, view): return ranked(view, 1)
class Most(Policy):
    def allocate(self, view): return ranked(view, -1)
"""


@pytest.fixture
def sim(tmp_path, monkeypatch, capsys):
    (tmp_path / "s.yaml").write_text(SCENARIO)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(main, "raise_on_signals", lambda: None)

    def run(*args, status=0):
        monkeypatch.setattr(sys, "argv", ["netsum", "sim", *args])
        assert main.main() == status
        return capsys.readouterr()

    return run


def test_processes_do_not_change_the_output(sim):
    args = ("smoke", "--policy", "dsa,netsum", "--sweep", "scale=0.125", "--json", "--processes")
    command = [sys.executable, "-m", "netsum_cli", "sim", *args, "2"]
    assert subprocess.check_output(command, text=True) == sim(*args, "1").out


def test_a_sweep_is_drawn_with_its_numbers(sim, tmp_path):
    args = ("--policy", "none,netsum", "--sweep", "link.rate=1G,2G", "--seeds", "2")
    table = sim("s.yaml", *args, "--plot", "out", "--processes", "1").out
    with (tmp_path / "out/results.csv").open() as file:
        means = {(r["link.rate"], r["policy"]): float(r["mean"]) for r in csv.DictReader(file)}
    assert means["1G", "none"] > means["1G", "netsum"] > 1.7 * means["2G", "netsum"]
    assert f"{means['2G', 'none'] * 1e3:.3f} \N{PLUS-MINUS SIGN} " in table
    assert (tmp_path / "out/mean.png").read_bytes().startswith(b"\x89PNG")
    pdf = (tmp_path / "out/cdf-2.pdf").read_bytes()
    assert (b"/FontFile2" in pdf, b"/Type3" in pdf) == (True, False)
    for name in ("mean", "cdf-2"):
        svg = (tmp_path / f"out/{name}.svg").read_text()
        texts = set(re.findall(r">([^<]+)</text>", svg))
        assert {"none\N{DAGGER}", "netsum", "\N{DAGGER} not tuned"} <= texts
        assert all(c[:2] == c[2:4] == c[4:] for c in re.findall(r": #([0-9a-f]{6})", svg))
    with (tmp_path / "out/completions.csv").open() as file:
        own = [r for r in csv.DictReader(file) if (r["link.rate"], r["policy"]) == ("2G", "none")]
    assert sum(float(r["seconds"]) for r in own) / 2 == pytest.approx(means["2G", "none"])


def test_time_series_are_labelled_by_run(sim, tmp_path):
    args = ("--policy", "none,netsum", "--sweep", "workers=2,3", "--seed", "7", "--processes", "1")
    rows = json.loads(sim("s.yaml", *args, "--record", "out", "--json").out)
    files = {
        path.stem: [*csv.DictReader(path.read_text().splitlines())]
        for path in (tmp_path / "out").iterdir()
    }
    assert set(files) == {"iterations", "jobs", "slots", "links"}
    for row in rows:
        labels = {"workers": row["point"]["workers"], "policy": row["policy"], "seed": "7"}.items()
        assert all(any(labels <= line.items() for line in lines) for lines in files.values())
        ends = [float(line["end"]) for line in files["iterations"] if labels <= line.items()]
        assert max(ends) == pytest.approx(row["mean"])


def test_a_search_improves_a_baseline_and_is_kept(sim, tmp_path):
    args = ("s.yaml", "--policy", "narrow", "--json", "--processes", "1")
    before = sim(*args)
    assert "narrow: not tuned" in before.err
    after = sim(*args, "--tune", "t.json")
    assert json.loads(after.out)[0]["mean"] < 0.6 * json.loads(before.out)[0]["mean"]
    kept = (tmp_path / "t.json").read_text()
    assert sim(*args, "--tune", "t.json").out == after.out
    assert (tmp_path / "t.json").read_text() == kept


def test_a_policy_comes_from_a_file_and_its_failure_is_reported_once(sim, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(POLICIES)
    (row,) = json.loads(sim("s.yaml", "--policy", "mine.py:Nothing", "--json").out)
    assert row["reducer_traffic"] == 1
    monkeypatch.setattr(logging.root, "handlers", [])  # as outside pytest
    failed = sim("s.yaml", "--policy", "mine.py:Broken", status=1)
    assert failed.err.count("ZeroDivisionError") == 1


@pytest.mark.parametrize(
    ("policy", "key"),
    [
        ("mine.py:Some", "some.slots"),
        ("mine.py:Some", "mine.py:Some.slots"),
        ("own", "own.slots"),
        ("own", "contenders.own.parameters.slots"),
    ],
)
def test_a_sweep_changes_one_policys_parameter(sim, tmp_path, policy, key):
    (tmp_path / "mine.py").write_text(POLICIES)
    (tmp_path / "s.yaml").write_text(
        SCENARIO.replace("{narrow", "{own: {policy: 'mine.py:Some'}, n")
    )
    args = ("--policy", f"{policy},netsum", "--sweep", f"{key}=0,256", "--json", "--processes", "1")
    none, before, some, after = json.loads(sim("s.yaml", *args).out)
    assert (none["reducer_traffic"], some["reducer_traffic"]) == (1, 0)
    assert before["runs"] == after["runs"]
    assert (some["policy"], some["name"]) == (policy, "own" if policy == "own" else "some")


def test_a_baselines_reminder_can_be_swept(sim):
    args = ("--policy", "dsa", "--sweep", "scale=0.125", "--sweep", "memory=8KiB", "--json")
    rows = json.loads(
        sim("smoke", *args, "--sweep", "dsa.reminder=5e-5,5e-4", "--processes", "1").out
    )
    assert rows[0]["runs"] != rows[1]["runs"]


def test_a_tie_is_pointed_out(sim, tmp_path):
    (tmp_path / "mine.py").write_text(POLICIES)
    args = ("s.yaml", "--policy", "mine.py:Nothing,mine.py:Some", "--processes", "1", "--sweep")
    assert "Nothing, mine.py:Some: every job took exactly" in sim(*args, "some.slots=0").err
    assert "exactly" not in sim(*args, "some.slots=0,256").err


def test_opposite_policies_that_follow_usage_differ_and_may_import_a_file(sim, tmp_path):
    (tmp_path / "ranking.py").write_text(RANKING)
    (tmp_path / "mine.py").write_text(OPPOSITES)
    args = ("smoke", "--policy", "mine.py:Least,mine.py:Most", "--json", "--processes", "1")
    least, most = json.loads(sim(*args, "--sweep", "scale=0.25").out)
    assert least["mean"] != most["mean"]
    blind = sim(*args, "--sweep", "scale=0.25", "--sweep", "tick=500ms")
    assert "every job took exactly the same time" in blind.err


@pytest.mark.parametrize("folder", ["a study", "."])
def test_a_scenario_finds_its_policies_beside_it_or_in_the_working_directory(sim, tmp_path, folder):
    (tmp_path / "a study").mkdir()
    (tmp_path / "mine.py").write_text("raise SystemExit('the wrong file')")
    (tmp_path / folder / "mine.py").write_text(POLICIES)
    own = SCENARIO.replace("policy: static, window: 0.25, tune: true", "policy: 'mine.py:Nothing'")
    (tmp_path / "a study/s.yaml").write_text(f"{own}policies: [narrow, 'mine.py:Nothing']")
    rows = json.loads(sim("a study/s.yaml", "--json", "--processes", "1").out)
    assert {r["policy"]: r["reducer_traffic"] for r in rows} == {"narrow": 1, "mine.py:Nothing": 1}


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["nonesuch"], "nor one of dsa"),
        (["smoke", "--sweep", "memroy=1MB"], "did you mean memory"),
        (["smoke", "--sweep", "jobs.x=1"], "jobs has no keys"),
        (["smoke", "--sweep", "jobs=2,many"], "jobs"),
        (["smoke", "--sweep", "layer_cap=0,8"], "write dsa.layer_cap or"),
        (["smoke", "--policy", "netsum", "--sweep", "policy.idle=0"], "write netsum.idle"),
        (["smoke", "--policy", "netsum", "--sweep", "dsa.x=0"], "nor compared here (netsum)"),
        (["smoke", "--sweep", "netsum.layer_kap=0"], "no parameter 'layer_kap'; it has layer_cap"),
        (["smoke", "--sweep", "netsum.layer_cap=8,99"], "layer_cap=99"),
        (["smoke", "--sweep", "tick=1s"], "tick"),
        (["smoke", "--record", "s.yaml"], "s.yaml"),
        (["smoke", "--tune", "s.yaml"], "not a file that --tune wrote"),
        (["smoke", "--plot", "s.yaml"], "s.yaml"),
    ],
)
def test_bad_usage_is_named_before_anything_runs(sim, args, message):
    result = sim(*args, status=2)
    assert (message in result.err, result.out) == (True, "")


def test_the_ceiling_is_shown_wherever_slots_can_run_short(sim):
    args = ("s.yaml", "--policy", "netsum", "--sweep", "memory=4KiB,1MB", "--processes", "1")
    assert sim(*args).out.count("unlimited") == 1
    short, ample = json.loads(sim(*args, "--json").out)
    assert short["ceiling"] == pytest.approx(ample["mean"], rel=0.01)
    assert short["ceiling"] < short["mean"]
