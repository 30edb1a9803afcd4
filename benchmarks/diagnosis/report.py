"""The scores as text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from benchmarks.diagnosis.cases import CAUSES, JOB, Fault
from benchmarks.diagnosis.draw import HEALTHY
from benchmarks.diagnosis.scoring import LEAST_SLOWDOWN, Score, names_a_shared_link
from benchmarks.performance.page import markdown_table

LEAST_RIGHT, MOST_BLAMED = 0.95, 0.01
_ANSWERS = (*CAUSES, "healthy", "shared_link", "unknown", "failed")
_BANDS = (LEAST_SLOWDOWN, 1.25, 2, float("inf"))


def _answer(score: Score) -> str:
    verdict = score.reading.verdicts[JOB]
    shared = names_a_shared_link(verdict, score.case, score.reading)
    return "shared_link" if shared else verdict.cause


def confusion(scores: Sequence[Score]) -> str:
    """A row for each truth, and a column for each verdict's cause."""
    rows = [["", *_ANSWERS, "right", "harmless"]]
    for kind in (*CAUSES, *HEALTHY):
        drawn = [score for score in scores if score.case.kind == kind]
        counted = [score for score in drawn if score.counts]
        answers = Counter(map(_answer, counted))
        cells = [*(answers[each] for each in _ANSWERS), right(counted), len(drawn) - len(counted)]
        rows.append([kind, *(str(cell or ".") for cell in cells)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(" ".join(map(str.rjust, row, widths)) for row in rows)


def right(scores: Sequence[Score]) -> str:
    return f"{sum(score.right for score in scores)} of {len(scores)}"


def rates(scores: Sequence[Score]) -> tuple[float, float]:
    """The part of the cases that are right, and of all runs in which a healthy rank is blamed."""
    counted = [score.right for score in scores if score.counts]
    return sum(counted) / max(1, len(counted)), sum(s.blamed for s in scores) / len(scores)


def summary(scores: Sequence[Score]) -> Iterator[str]:
    counted, (correct, blamed) = [score for score in scores if score.counts], rates(scores)
    yield f"right cause and culprit: {right(counted)}, {correct:.1%}"
    for low, high in pairwise(_BANDS):
        band = [s for s in counted if s.slowdown and low <= min(s.slowdown, 1e9) < high]
        yield f"  steps {low} to {high} times as long: {right(band)}"
    yield f"a healthy rank blamed: {sum(s.blamed for s in scores)} of {len(scores)}, {blamed:.1%}"


def table(scores: Sequence[Score]) -> str:
    """For the manual."""
    rows = {f"`{cause}`": [s for s in scores if s.case.kind == cause] for cause in CAUSES}
    rows |= {"Healthy": [s for s in scores if s.case.kind in HEALTHY], "All": [*scores]}
    correct, blamed = rates(scores)
    lines = [
        [
            name,
            right([s for s in drawn if s.counts]),
            str(sum(not s.counts for s in drawn)),
            f"{sum(s.blamed for s in drawn)} of {len(drawn)}",
        ]
        for name, drawn in rows.items()
    ]
    lines[-1][1] += f", {correct:.1%}" + " (**missed**)" * (correct < LEAST_RIGHT)
    lines[-1][3] += f", {blamed:.1%}" + " (**missed**)" * (blamed >= MOST_BLAMED)
    return markdown_table(("Truth", "Right", "Harmless", "A healthy rank blamed"), lines)


def _fault(fault: Fault, score: Score) -> str:
    where = score.reading.addresses[fault.host]
    if fault.cause.startswith("switch"):
        where = score.reading.switches[fault]
    elif fault.cause in ("slow_rank", "pause"):
        where = f"rank {fault.host}"
    elif fault.cause == "short_of_slots":
        return f"{score.case.fabric.slots} slots and a rival from {fault.at:.0f} s"
    ways = [way for way, lossy in zip(("up", "down"), fault.directions, strict=True) if lossy]
    only = f" {ways[0]} only" if len(ways) == 1 else ""
    return f"{fault.cause} at {where}{only}, size {fault.size:.3g}, from {fault.at:.0f} s"


def describe(score: Score) -> str:
    case, fabric = score.case, score.case.fabric
    mark = "harmless" if not score.counts else "right" if score.right else "MISS"
    faults = "; ".join(_fault(fault, score) for fault in case.faults) or case.kind
    slower = f", steps x{score.slowdown:.2f}" if score.slowdown else ""
    head = (
        f"{mark}{' BLAMED' * score.blamed} {case.name}: {faults}{slower}; read at "
        f"{case.read_at:.0f} s, {len(case.jobs[0].hosts)} ranks on {fabric.kind}, {fabric.policy}"
    )
    verdicts = score.reading.verdicts.items()
    return "\n".join([head, *(f"    {job}: {each.cause}: {each.text}" for job, each in verdicts)])
