"""Runs of the real engine, P4 and controller, against what can be worked out by hand."""

from typing import ClassVar

import pytest

from netsum_controller.policies import Preempt
from netsum_sim import contenders, ranks, scenario, timeline
from netsum_sim.contenders import Contender
from netsum_sim.errors import ScenarioError, SimulationError, UnfinishedError
from netsum_sim.runs import simulate
from netsum_sim.scenario import Scenario

NETSUM = contenders.BUILT_IN["netsum"]
SIZE = 200_000


def small(**values):
    base = {
        "link": {"rate": "10Gbit", "queue": "1MB"},
        "grain": "20us",
        "workers": 3,
        "openings": False,
        "kinds": {"a": {"layers": [{"size": SIZE, "forward": "10us"}]}},
    }
    return Scenario.model_validate(base | values)


def test_a_job_alone_takes_the_time_of_its_frames():
    outcome = simulate(small(), Contender(policy="static", window=2))
    (job,) = outcome.jobs
    chunks, frame = -(-SIZE // 256), 330 * 8 / 10e9
    assert job.seconds == pytest.approx((chunks + 1) * frame + 5e-6 + 10e-6, rel=0.002)
    assert job.seconds == pytest.approx(job.alone, rel=0.002)
    assert (job.chunks, job.partials, job.retransmits, job.verified) == (chunks, 0, 0, 3 * SIZE)
    assert outcome.utilisation == pytest.approx(0.97, abs=0.02)


def test_half_a_window_takes_twice_as_long():
    whole, half = (simulate(small(), Contender(window=window)).jobs[0] for window in (1, 0.5))
    assert half.busy / whole.busy == pytest.approx(2, rel=0.05)


def test_a_server_with_no_slots_takes_every_workers_tensor_on_its_link():
    outcome = simulate(small(), Contender(slots=False, servers=1, window=2))
    assert outcome.slowdown == pytest.approx(3, rel=0.08)
    assert (outcome.reducer_traffic, outcome.utilisation, outcome.occupancy) == (1, 0, 0)


@pytest.mark.parametrize("name", contenders.BUILT_IN)
def test_every_contender_sums_rightly_when_slots_are_short(name):
    crowded = small(jobs=2, memory="8KiB", jitter="50us", lag="2us", scale=0.5)
    for job in simulate(crowded, contenders.BUILT_IN[name]).jobs:
        assert job.verified >= 3 * SIZE // 2
        assert job.seconds >= job.alone


def test_the_openings_of_calls_overlap_as_in_the_library():
    far = {"rate": "10Gbit", "delay": "20us"}
    many = small(link=far, kinds={"a": {"layers": [{"size": 20 * 20_000, "partitions": 20}]}})
    (job,) = simulate(many, Contender(openings=True, window=2)).jobs
    assert many.round_trip < job.seconds - job.alone < 4 * many.round_trip


def test_a_tensor_that_only_the_scale_makes_short_travels_as_a_long_one():
    scaled = simulate(small(scale=0.0625), NETSUM).jobs[0]
    short = simulate(small(kinds={"a": {"layers": [{"size": SIZE // 16}]}}), NETSUM).jobs[0]
    assert short.chunks - scaled.chunks == pytest.approx(SIZE / 16 / 256, abs=2)


class PathSpy(Preempt):
    seen: ClassVar[dict] = {}

    def allocate(self, view):
        self.seen.update({job.name: (view.path, job.path) for job in view.jobs})
        return super().allocate(view)


@pytest.mark.parametrize("lag", ["0", "3us"])
@pytest.mark.parametrize("least_window", [0, 1])
def test_ranks_measure_the_path_whether_or_not_they_queue(monkeypatch, lag, least_window):
    monkeypatch.setattr(Contender, "create", lambda *_: PathSpy(least_window=least_window))
    chosen = small(memory="4KiB", lag=lag, iterations=8, known_path=False)
    simulate(chosen, NETSUM)
    assert PathSpy.seen.pop("a-1") == (0, pytest.approx(1.1 * chosen.path_chunks, rel=0.2))


def test_lost_frames_are_sent_again():
    lossy = simulate(scenario.changed(small(), {"link.loss": "2%"}), NETSUM)
    assert lossy.jobs[0].retransmits > 0 == simulate(small(), NETSUM).jobs[0].retransmits


def test_the_seed_decides_everything():
    noisy = scenario.changed(small(jobs=2, jitter="50us", lag="1us"), {"link.loss": "1%"})
    first, again, other = (simulate(noisy, contenders.BUILT_IN["dsa"], seed) for seed in (1, 1, 2))
    assert first == again != other


def test_one_wrong_word_fails_the_run(monkeypatch):
    class Off(ranks.Pattern):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.expected[700] += 1

    monkeypatch.setattr("netsum_sim.simulation.Pattern", Off)
    with pytest.raises(SimulationError, match="wrong sums"):
        simulate(small(), Contender())


def test_a_run_stops_at_its_limit():
    with pytest.raises(UnfinishedError):
        simulate(small(), NETSUM, limit=50e-6)


def test_leases_are_renewed_through_a_long_run():
    slow = small(kinds={"a": {"layers": [{"size": 4000, "backward": "7s"}]}})
    assert simulate(slow, NETSUM).mean == pytest.approx(7, rel=0.001)


def test_the_default_lets_a_short_job_go_first_on_shared_links():
    kinds = {n: {"layers": [{"size": size}]} for n, size in (("long", 900_000), ("short", 300_000))}
    shared = small(kinds=kinds, jobs=2, hosts=3)
    ordered, even = (simulate(shared, Contender(parameters=p)) for p in ({}, {"idle": 0}))
    assert ordered.jobs[1].seconds < 0.7 * even.jobs[1].seconds
    assert ordered.end < 1.03 * even.end


@pytest.mark.parametrize(
    ("values", "contender", "message"),
    [
        ({"memory": "1GB"}, NETSUM, "32,768 slots"),
        ({"workers": 32}, contenders.BUILT_IN["dsa"], "at most 32"),
        ({"workers": 32, "jobs": 16}, NETSUM, "510 hosts"),
        ({}, Contender(policy="nonesuch"), "choose from .* dsa"),
    ],
)
def test_what_cannot_run_is_refused(values, contender, message):
    with pytest.raises(ScenarioError, match=message):
        simulate(small(**values), contender)


def test_a_straggler_holds_up_its_job():
    kinds = {"a": {"layers": [{"size": SIZE, "forward": "10us"}], "straggler": "1ms"}}
    (late,), (prompt,) = timeline.plan(small(kinds=kinds), 0), timeline.plan(small(), 0)
    assert late.alone == pytest.approx(prompt.alone + 1e-3)
    assert simulate(small(kinds=kinds), NETSUM).slowdown == pytest.approx(1, abs=0.05)
