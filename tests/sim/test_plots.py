"""What the figures show of a study's records."""

from matplotlib.figure import Figure

from netsum_sim import plots
from netsum_sim.contenders import COMPARED


def record(policy, *seconds, point="1", **more):
    runs = [{"jobs": [{"seconds": each}]} for each in seconds]
    mean = {"mean": sum(seconds) / len(seconds), "mean_interval": None}
    return {"point": {"jobs": point}, "policy": policy, "runs": runs} | mean | more


def test_the_ceiling_is_a_line_and_only_untuned_bars_are_marked():
    found = [
        record("dsa", 9, untuned=False),
        record("unlimited", 4),
        record("dsa", 12, point="2", untuned=True),
        record("unlimited", 5, point="2"),
    ]
    plots.panel(axes := Figure().subplots(), found, "mean")
    assert [bar.get_height() for bar in axes.patches] == [9, 12]
    assert [line[0][1] for line in axes.collections[0].get_segments()] == [4, 5]
    assert [text.get_text() for text in axes.texts] == ["", "\N{DAGGER}"]
    assert axes.get_ylabel() == "mean completion time (s)"


def test_policies_are_named_and_look_different_without_colour():
    own = [record(f"mine.py:P{n}", 1, name=f"p{n}") for n in range(5)]
    found = [*own, *(record(name, 1) for name in COMPARED)]
    bars, lines = Figure().subplots(2)
    plots.panel(bars, found, "mean")
    plots.cdf(lines, found)
    assert [label.get_text() for label in bars.get_xticklabels()][4:] == ["p4", *COMPARED]
    assert len({(bar.get_facecolor(), bar.get_hatch()) for bar in bars.patches}) == len(found)
    assert len({line.get_marker() for line in lines.lines}) == len(found)


def test_a_cdf_steps_up_at_each_job_of_each_seed():
    plots.cdf(axes := Figure().subplots(), [record("netsum", 0.003, 0.001)])
    assert axes.lines[0].get_xydata().tolist() == [[1, 0], [1, 0.5], [3, 0.5], [3, 1]]
