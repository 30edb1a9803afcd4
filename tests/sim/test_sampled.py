"""Sampled runs, against packet-level runs and what can be worked out by hand."""

import pytest

from netsum_controller.policies.preempt import Preempt
from netsum_sim import contenders, ranks, scenario, timeline
from netsum_sim.contenders import Contender
from netsum_sim.errors import ScenarioError, SimulationError, UnfinishedError
from netsum_sim.runs import simulate
from netsum_sim.scenario import Scenario

NETSUM = contenders.BUILT_IN["netsum"]
LAYERS = [{"size": "20kB", "forward": "20us"}]
LINK = {"rate": "1Gbit", "delay": "10us"}


def two(iterations, **values):
    """They share hosts, and the short job runs during a part of the long one."""
    long = {"layers": LAYERS, "iterations": iterations}
    short = {"layers": LAYERS, "iterations": iterations // 4, "arrival": f"{iterations * 50}us"}
    base = {"link": LINK, "jobs": 2, "workers": 2, "hosts": 2, "jitter": "20us", "resample": "25%"}
    return Scenario.model_validate(base | {"kinds": {"long": long, "short": short}} | values)


@pytest.mark.parametrize("name", ["dsa", "netsum"])
def test_it_agrees_with_the_packet_level_run(name):
    contender = contenders.BUILT_IN[name].model_copy(update={"window": 2})
    full, sampled = (simulate(two(120, resample=share), contender) for share in (None, "25%"))
    assert full.slowdown > 1.2
    for true, estimate in zip(full.jobs, sampled.jobs, strict=True):
        for field in ("seconds", "alone", "busy", "chunks"):
            assert getattr(estimate, field) == pytest.approx(getattr(true, field), rel=0.08)
    assert (full.samples, sampled.frames < full.frames / 2) == (0, True)


def test_longer_jobs_cost_no_more_and_a_seed_repeats():
    short, long = (simulate(two(iterations), NETSUM) for iterations in (100, 10_000))
    assert long.mean == pytest.approx(100 * short.mean, rel=0.1)
    assert 0 < long.frames < 1.5 * short.frames
    assert simulate(two(100), NETSUM) == short != simulate(two(100), NETSUM, seed=1)


def test_the_policy_sees_the_ages_and_remaining_times_of_the_long_run(monkeypatch):
    views, allocate = [], Preempt.allocate
    monkeypatch.setattr(Preempt, "allocate", lambda p, v: views.append(v) or allocate(p, v))
    outcome = simulate(two(10_000), NETSUM)
    long, short = next(v.jobs for v in views if len(v.jobs) == 2 and v.jobs[1].usage.busy_seconds)
    assert (long.age, short.age) == pytest.approx((0.5, 0), abs=0.005)
    assert long.usage.busy_seconds == pytest.approx(0.45, abs=0.04)
    assert long.hints.remaining_time == pytest.approx(outcome.jobs[0].alone - 0.5, rel=0.03)
    assert short.hints.remaining_time == pytest.approx(outcome.jobs[1].alone, rel=0.03)


def test_a_job_of_a_trace_waits_for_a_late_one_to_leave_its_hosts(tmp_path):
    rows = "timestamp,duration,num_gpus\n2020-01-01 00:00,3600,2\n2020-01-01 01:30,1800,2\n"
    (tmp_path / "t.csv").write_text(rows)
    trace = {"file": tmp_path / "t.csv", "start": "2020-01-01", "length": "2h", "gpus": 1}
    kinds = {"a": {"layers": [{"size": "20kB"}]}}
    values = {"trace": trace, "hosts": 2, "link": LINK, "kinds": kinds, "resample": "25%"}
    first, second = simulate(Scenario(**values), Contender(window=0.5, openings=False)).jobs
    assert (first.alone, second.alone) == pytest.approx((3600, 1800))
    assert first.seconds == pytest.approx(2 * second.running) == pytest.approx(6600, rel=0.1)
    assert (first.waited, second.waited) == pytest.approx((0, first.seconds - 5400))


def test_a_samples_sums_are_checked(monkeypatch):
    def spoiled(self, *arguments, make=ranks.Pattern.__init__):
        make(self, *arguments)
        self.expected += 1

    monkeypatch.setattr(ranks.Pattern, "__init__", spoiled)
    with pytest.raises(SimulationError, match="wrong sums"):
        simulate(two(100), Contender(openings=False))


def test_it_stops_at_the_limit():
    with pytest.raises(UnfinishedError, match=r"after 0\.01 simulated seconds"):
        simulate(two(100), NETSUM, limit=0.01)


@pytest.mark.parametrize(
    ("name", "share", "message"),
    [
        ("pool", "25%", "one switch, not a pool"),
        ("racks", "25%", "one switch, not racks"),
        ("smoke", "25%", "the longest job has 2 iterations"),
        ("philly", "0", "resample"),
    ],
)
def test_what_it_cannot_model_is_refused(name, share, message):
    with pytest.raises(ScenarioError, match=message):
        simulate(scenario.changed(scenario.load(name), {"resample": share}), NETSUM)


def test_it_cannot_be_recorded():
    with pytest.raises(ScenarioError, match="cannot be recorded"):
        simulate(two(100), NETSUM, record=True)


def test_the_day_has_true_lengths_on_a_cluster_like_phillys():
    day, window = scenario.load("philly-day"), scenario.load("philly")
    assert max(job.seconds for job in day.placed) == 24 * 3600
    assert day.slots / day.hosts == window.slots / window.hosts
    own = {"trace", "resample", "policies", "hosts", "memory"}
    assert day.model_dump(exclude=own) == window.model_dump(exclude=own)
    with pytest.raises(ScenarioError, match="ask for a sampled run"):
        timeline.plan(day, 0)
