"""Seeded cases in which a fault's side effects point to something else."""

import pytest

from benchmarks.diagnosis import report, simulated
from benchmarks.diagnosis.draw import draw
from benchmarks.diagnosis.scoring import score


@pytest.mark.parametrize(
    ("seed", "most_ranks", "kind"),
    [
        pytest.param(1162, 16, "slow_link", id="every switch passes for silent behind a slow link"),
        pytest.param(500023, 5, "slow_link", id="the pool keeps dropping a slow spare"),
        pytest.param(76, 16, "switch_overloaded", id="a shunned switch is no longer busy"),
        pytest.param(35, 16, "old_pause", id="some ranks of a rack never see their path idle"),
    ],
)
def test_the_verdict_names_the_fault_itself(seed, most_ranks, kind):
    case = draw(seed, most_ranks)
    found = score(case, simulated.run(case), simulated.run, measure=False)
    assert (case.kind, found.right, found.blamed) == (kind, True, False), report.describe(found)
