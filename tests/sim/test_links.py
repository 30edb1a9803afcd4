"""Links that differ from the scenario's usual one."""

import pytest

from netsum_sim import scenario
from netsum_sim.contenders import Contender
from netsum_sim.errors import ScenarioError
from netsum_sim.runs import simulate
from netsum_sim.scenario import Scenario

TWO_JOBS = {
    "link": {"rate": "100Mbit", "delay": "100us"},
    "jobs": 2,
    "workers": 2,
    "kinds": {"a": {"layers": [{"size": "200kB"}]}},
}
RACKS = {"racks": {"leaves": 2, "interleave": True}}


def jobs(*links, **more):
    chosen = Scenario.model_validate(TWO_JOBS | {"links": links} | more)
    return simulate(chosen, Contender(policy="fcfs")).jobs


@pytest.mark.parametrize(
    ("ends", "more"), [(["S1", "h3"], {}), (["h3", "l1"], RACKS)], ids=["star", "racks"]
)
def test_a_slow_link_holds_up_only_the_job_on_it(ends, more):
    usual, _ = jobs(**more)
    first, second = jobs({"between": ends, "rate": "25Mbit"}, **more)
    assert second.seconds / usual.seconds == pytest.approx(4, rel=0.5 if more else 0.05)
    assert second.alone == pytest.approx(4 * first.alone, rel=0.02)
    assert first.seconds < 1.05 * usual.seconds


def test_a_trunk_may_differ():
    usual, slow = (jobs(*own, **RACKS)[0] for own in ([], [{"between": "l2,s1", "rate": "50Mbit"}]))
    assert slow.seconds / usual.seconds == pytest.approx(2, rel=0.1)


def test_delay_and_loss_are_a_links_own():
    far, lossy = jobs({"between": "h1,s1", "delay": "20ms"}, {"between": "h4,s1", "loss": "2%"})
    assert far.seconds > far.alone > lossy.alone + 0.039
    assert lossy.retransmits > 0


def test_a_short_queue_bounds_the_window():
    far = {"link": {"rate": "100Mbit", "delay": "5ms"}}
    assert jobs({"between": "h1,s1", "queue": "16kB"}, **far)[0].busy > 1.5 * jobs(**far)[0].busy


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("links: [{between: [h5, s1]}]", r"joins h5 and s1; .* \[h1, s1\] to \[h4, s1\]"),
        ("links: [{between: [h1, h2]}]", "no link joins h1 and h2"),
        ("links: [{between: [h1, s1]}, {between: [s1, h1]}]", "given twice"),
        ("links: [{between: [h1, s1], corrupt: 1%}]", "corrupt: the simulator lacks this"),
        ("link: {mtu: 9000}", "link.mtu: the simulator lacks this"),
        ("links: [{between: [h1, s1]}]\npool: {spares: 1}", "use `pool.rates`"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text("kinds: {a: {layers: [{size: 1kB}]}}\n" + text)
    with pytest.raises(ScenarioError, match=f":2: .*{message}"):
        scenario.load(tmp_path / "s.yaml")
