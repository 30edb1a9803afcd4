"""What a policy sees in the simulator, and how often."""

from itertools import pairwise

import pytest

from netsum_controller.policies import Fcfs
from netsum_sim.contenders import Contender
from netsum_sim.runs import simulate
from netsum_sim.scenario import Scenario

LAYER = {"size": "200kB", "forward": "1ms"}
BASE = {"link": {"rate": "1Gbit"}, "grain": "20us", "workers": 2, "iterations": 3, "hints": False}


@pytest.fixture
def watch(monkeypatch):
    """Runs a scenario, and gives its first job's outcome and each view of that job."""
    views = []

    class Watcher(Fcfs):
        def allocate(self, view):
            views.extend(job for job in view.jobs if job.name == "a-1")
            return super().allocate(view)

    def run(**values):
        scenario = Scenario.model_validate(BASE | {"kinds": {"a": {"layers": [LAYER]}}} | values)
        return simulate(scenario, Contender()).jobs[0], views

    monkeypatch.setattr(Contender, "create", lambda *_: Watcher())
    return run


@pytest.mark.parametrize("more", [{}, {"pool": {"spares": 1}}], ids=["star", "pool"])
def test_usage_is_current_even_within_a_call(watch, more):
    job, views = watch(**more)
    usage = [view.usage for view in views]
    assert len({each.busy_seconds for each in usage}) > 10
    assert len({each.switch_chunks for each in usage}) > 10
    assert usage[-1].busy_seconds == pytest.approx(job.busy, rel=0.1)
    assert usage[-1].switch_chunks == pytest.approx(job.chunks, rel=0.1)
    assert views[-1].hints.comm_ratio == pytest.approx(job.busy / 3e-3, rel=0.3)


def test_retransmissions_are_reported(watch):
    job, views = watch(link={"rate": "1Gbit", "loss": "2%"})
    assert job.retransmits >= views[-1].usage.retransmits > job.retransmits / 2


def test_a_scenario_sets_the_tick(watch):
    _, views = watch(tick="2ms")
    ages = sorted({view.age for view in views})
    assert [b - a for a, b in pairwise(ages)] == pytest.approx([2e-3] * 4)


def test_a_short_job_that_comes_late_is_seen_as_often(watch):
    slow = {"layers": [{"size": 4000, "backward": "2s"}]}
    _, views = watch(jobs=2, kinds={"a": {"layers": [LAYER], "arrival": "3.1s"}, "slow": slow})
    assert 20 <= len({view.age for view in views}) < 30
