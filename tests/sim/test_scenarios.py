"""Scenario files, the timelines they give, and the search."""

import math

import pytest

from netsum_sim import contenders, models, scenario, study, timeline, tuning
from netsum_sim.errors import ScenarioError
from netsum_sim.timeline import Compute, Send, Wait

LAYER = "kinds: {a: {layers: [{size: 1kB}]}}\n"


@pytest.mark.parametrize("name", scenario.built_in())
def test_each_built_in_scenario_plans_its_jobs(name):
    found = scenario.load(name)
    listed = scenario.changed(found, {"trace.compression": 1e5}) if found.resample else found
    assert len(timeline.plan(listed, 0)) == (len(listed.placed) or listed.jobs)
    assert scenario.changed(found, {}) == found


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("resnet-50", 25_557_032),
        ("vgg-16", 138_357_544),
        ("gpt-2", 124_439_808),
        ("resnet-18", 11_173_962),
        ("bert-base", 108_893_186),
    ],
)
def test_models_have_their_published_sizes(name, parameters):
    buckets = models.buckets(name, 25 << 20)
    assert sum(bucket.parameters for bucket in buckets) == parameters
    assert min(bucket.parameters for bucket in buckets[1:]) * 4 >= 25 << 20


def test_a_layer_computes_once_its_own_partitions_are_in():
    steps = timeline.plan(scenario.load("dsa"), 0)[0].steps[0]
    sent = [step for step in steps if isinstance(step, Send)]
    assert sent == [Send(1_000_000, layer) for layer in (2, 1, 1, 2)] * 2
    assert [step.number for step in steps if isinstance(step, Wait)] == [2, 3, 6, 7]
    assert steps[-4:] == (Wait(6), Compute(320e-6), Wait(7), Compute(320e-6))


def test_a_model_shrunk_as_much_as_its_links_are_slowed_keeps_its_time():
    whole = scenario.changed(scenario.load("models"), {"scale": 1, "jobs": 1})
    slow = scenario.changed(whole, {"kinds.resnet-50.shrink": 100, "link.rate": "1Gbit"})
    (big,), (little,) = timeline.plan(whole, 0), timeline.plan(slow, 0)
    assert sum(big.tensors) == pytest.approx(100 * sum(little.tensors), rel=0.001)
    assert big.alone == pytest.approx(little.alone, rel=0.001)


def test_scale_keeps_the_times():
    whole = scenario.load("dsa")
    jobs = [timeline.plan(s, 3)[1] for s in (whole, scenario.changed(whole, {"scale": 0.25}))]
    assert jobs[0].alone == pytest.approx(jobs[1].alone, rel=0.001)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LAYER + "jbos: 2", ":2: jbos: unknown key; did you mean jobs"),
        (LAYER + "jitter: 300", "not a time"),
        (LAYER + "mix: a+b", "no kind is named 'b'"),
        (LAYER + "ring: 100", "power of two"),
        (LAYER + "jobs: 0", "jobs"),
        ("kinds: {a: {model: alexnet, compute: 1ms}}", "choose from bert-base, gpt-2"),
        ("kinds: {a: {model: gpt-2}}", "compute"),
        ("kinds: {a: {layers: [{size: 1kB}], order: [1, 1]}}", "once for each"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(ScenarioError, match=message):
        scenario.load(tmp_path / "s.yaml")


def test_the_interval_is_students():
    assert study.estimate([1, 2, 3]) == pytest.approx((2, 4.303 / math.sqrt(3)), rel=1e-3)
    assert study.estimate([5]) == (5, None)


def test_the_search_descends_to_the_least_cost():
    def bowl(setting):
        window, reminder = setting
        return abs(math.log((window or 100) / 8)) + abs(math.log(reminder / 32))

    assert tuning.descend(bowl, (0.5, 2)) == (8, 32)
    assert tuning.descend(lambda setting: setting[0] is not None, (1, None)) == (None, None)
    assert tuning.descend(lambda setting: 1 if setting[0] else 0.99, (1, None)) == (1, None)


@pytest.mark.parametrize("name", ["static", "fcfs", "dsa"])
def test_the_shipped_settings_were_found_for_the_papers_scenario(name):
    found = tuning.Store().exact(scenario.load("dsa"), contenders.BUILT_IN[name])
    seconds = {(window, reminder): s for window, reminder, s in found.trials if s}
    fixed = min(s for (window, _), s in seconds.items() if window)
    least = min(seconds.values())
    assert seconds[found.best] == (least if least < 0.97 * fixed else fixed)
