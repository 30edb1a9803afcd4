"""Whether a fault slowed its job, and whether a verdict was right or blamed a healthy rank."""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from benchmarks.diagnosis.cases import JOB, OTHER, Case, Fault, Reading
from netsum.control.records import Verdict

LEAST_SLOWDOWN = 1.1
_WINDOW = 30.0
_CONTROL_SECONDS = 10.0
_OF_LINKS = ("slow_link", "lossy_link")

Runner = Callable[[Case], Reading]


@dataclass(frozen=True)
class Score:
    case: Case
    reading: Reading
    slowdown: float | None
    """How many times as long the fault made a step, if that was measured."""
    right: bool
    blamed: bool
    """Some job's verdict named a rank, or a rank's link, that had no such fault."""

    @property
    def counts(self) -> bool:
        return self.slowdown is None or self.slowdown >= LEAST_SLOWDOWN


def pace(steps: Sequence[float], start: float, end: float) -> float:
    """Steps a second. One that is still open at the end counts only if it is overdue."""
    first, last = (max(0, bisect_right(steps, time) - 1) for time in (start, end))
    first += first < last - 1 and steps[first] < start
    if first == last:
        return 0.0
    each = (steps[last] - steps[first]) / (last - first)
    return (last - first) / (max(steps[last], end - each) - steps[first])


def _control_pace(case: Case, run: Runner, **changes: bool) -> float:
    steps = run(case.control(_CONTROL_SECONDS, **changes)).steps
    return pace(steps, 1, _CONTROL_SECONDS)


def _ratio(usual: float, case: Case, reading: Reading, since: float) -> float:
    lately = pace(reading.steps, max(since, case.read_at - _WINDOW), case.read_at)
    return usual / lately if lately else float("inf")


def _slowdown(case: Case, fault: Fault, reading: Reading, run: Runner) -> float:
    usual = pace(reading.steps, 1, fault.at) if fault.at else _control_pace(case, run)
    if fault.cause == "short_of_slots":
        # A rival also takes a part of the trunks and the spares.
        usual = min(usual, _control_pace(case, run, ample=True))
    return _ratio(usual, case, reading, fault.at)


def names(verdict: Verdict, fault: Fault | None, reading: Reading) -> bool:
    """Whether it has the fault's cause and culprit."""
    if not fault or verdict.cause != fault.cause:
        return not fault and verdict.cause == "healthy"
    if fault.cause == "slow_rank":
        return verdict.rank == fault.host
    if fault.cause in _OF_LINKS:
        return verdict.host == reading.addresses[fault.host] and not verdict.rival
    if fault.cause == "short_of_slots":
        return verdict.rival == OTHER
    return verdict.switch == reading.switches[fault]


def names_a_shared_link(verdict: Verdict, case: Case, reading: Reading) -> bool:
    """Whether it says only that the other job is on a link which both do use."""
    others = {job.name for job in case.jobs} if len(case.jobs) > 1 else set()
    if verdict.cause != "slow_link" or verdict.rival not in others or verdict.rank is not None:
        return False
    fabric = case.fabric
    for_all = {0, *range(fabric.hosts, fabric.hosts + fabric.spares)} if fabric.spares else set()
    shared = set.intersection(*(set(job.hosts) for job in case.jobs)) | for_all
    return verdict.host in {reading.addresses[host] for host in shared}


def _blames(verdict: Verdict, hosts: Sequence[int], case: Case, reading: Reading) -> bool:
    named = {host for host in range(case.fabric.hosts) if reading.addresses[host] == verdict.host}
    # Its sentence may go on to a second culprit.
    mentioned = set(re.findall(r"\d+(?:\.\d+){3}", verdict.text)) - {verdict.host}
    guilty = {f.host for f in case.faults if f.cause in ("slow_rank", *_OF_LINKS)}
    if any(reading.addresses[host] in mentioned for host in {*hosts} - guilty):
        return True
    if verdict.rank is not None:
        named.add(hosts[verdict.rank])
    if verdict.cause == "slow_rank":
        return bool(named - {f.host for f in case.faults if f.cause == "slow_rank"})
    if verdict.cause in _OF_LINKS and not names_a_shared_link(verdict, case, reading):
        return bool(named - {f.host for f in case.faults if f.cause in _OF_LINKS})
    return False


def score(case: Case, reading: Reading, run: Runner, *, measure: bool = True) -> Score:
    """run is for the short runs that show the job's pace without its fault."""
    verdicts, fault = reading.verdicts, case.truths[JOB]
    right = all(names(verdicts[job], truth, reading) for job, truth in case.truths.items())
    if not fault and names_a_shared_link(verdicts[JOB], case, reading):
        right = _ratio(_control_pace(case, run, alone=True), case, reading, 1) >= LEAST_SLOWDOWN
    return Score(
        case=case,
        reading=reading,
        slowdown=_slowdown(case, fault, reading, run) if fault and measure else None,
        right=right,
        blamed=any(_blames(verdicts[job.name], job.hosts, case, reading) for job in case.jobs),
    )
