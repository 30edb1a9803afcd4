"""Gathers each job's scene from its reports, its counters and its switches, and has it judged."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from netsum_controller.diagnosis.evidence import WINDOW_SECONDS, RankEvidence, fade
from netsum_controller.diagnosis.fabric import FabricWatch
from netsum_controller.diagnosis.judge import Surroundings, judge
from netsum_controller.diagnosis.scene import GroupScene, Scene
from netsum_controller.diagnosis.slots import Holders
from netsum_controller.diagnosis.traffic import Traffic
from netsum_controller.policies import Usage
from netsum_controller.routing.network import Network
from netsum_controller.state import Group, JobState, State, Verdict
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.wire import WORD_BYTES

_PERIOD = 0.9
"""Between reviews. Ticks come twice a second."""
_WAYS_A_SECOND, _LONGEST_PERIOD = 1000, 5.0
"""A larger fabric is reviewed less often, so that it costs no more."""


@dataclass(eq=False)
class _Case:
    """A job that has reported within the window."""

    scene: Scene
    usage: Usage
    preempted_by: dict[str, int]
    counted_at: float
    groups: dict[int, GroupScene] = field(default_factory=dict)


class Reviews:
    """Keeps the verdicts of running jobs. None of its evidence is stored."""

    def __init__(self, state: State, network: Network, words: int, slots: int) -> None:
        self._state, self._slots, self._chunk_bytes = state, slots, words * WORD_BYTES
        self._fabric = FabricWatch(network)
        self._cases: dict[str, _Case] = {}
        self._last_known: dict[str, tuple[JobState, Verdict]] = {}
        """What each job keeps, if it ends while there is too little to go on."""
        for job in state.jobs.values():
            if not job.failure and job.verdict.cause != "unknown":
                self._last_known[job.name], job.verdict = (job, job.verdict), Verdict()
        self._traffic = Traffic([], self._chunk_bytes)
        self._due = -math.inf

    def record(self, job: JobState, group: Group, rank: int, report: pb.Report, now: float) -> None:
        if not report.switches or rank >= len(group.members) - group.servers:
            return
        case = self._cases.get(job.name)
        if not case or case.scene.job is not job:
            # The counts of a job that has just begun are all recent.
            young = now - job.started < WINDOW_SECONDS
            counts = (Usage(), {}) if young else (job.usage, dict(job.preempted_by))
            case = self._cases[job.name] = _Case(Scene(job), *counts, now)
        case.scene.share = job.share
        scene = case.groups.get(group.id)
        if not scene or scene.group is not group:
            scene = case.groups[group.id] = GroupScene(job, group, now)
            self._fabric.describe(scene, now)
        if rank not in scene.ranks:
            scene.ranks[rank] = RankEvidence()
        scene.ranks[rank].take(report, now)

    def review(self, now: float) -> None:
        """Judges every job that has reported of late, unless that has just been done."""
        if not self._cases or self._due - _LONGEST_PERIOD <= now < self._due:
            return
        jobs = self._state.jobs
        self._cases = {n: c for n, c in self._cases.items() if jobs.get(n) is c.scene.job}
        self._last_known = {n: k for n, k in self._last_known.items() if jobs.get(n) is k[0]}
        cases = list(self._cases.values())
        for case in cases:
            self._digest(case, now)
        groups = [group for case in cases for group in case.scene.groups]
        self._fabric.read_loads(groups, now)
        for group in groups:
            self._fabric.describe(group, now)
        self._traffic = Traffic(groups, self._chunk_bytes)
        self._judge(cases, now)
        for case in cases:
            if not case.groups:
                del self._cases[case.scene.job.name]
        ways = sum(len(known.ways) for group in groups for known in group.ranks.values())
        self._due = now + min(max(_PERIOD, ways / _WAYS_A_SECOND), _LONGEST_PERIOD)

    def conclude(self, job: JobState, now: float) -> None:
        """Judges a job whose last rank has just left. It keeps its last known cause."""
        case = self._cases.pop(job.name, None)
        if case and case.scene.job is job:
            self._digest(case, now)
            self._judge([case], now)
        owner, verdict = self._last_known.pop(job.name, (None, job.verdict))
        if owner is job and not job.failure:
            job.verdict = verdict

    def _digest(self, case: _Case, now: float) -> None:
        scene, job = case.scene, case.scene.job
        case.groups = {
            number: group
            for number, group in case.groups.items()
            if any(now - known.reported_at <= WINDOW_SECONDS for known in group.ranks.values())
        }
        scene.groups = list(case.groups.values())
        for group in scene.groups:
            group.digest(now)
        kept, before, usage = fade(now - case.counted_at), case.usage, job.usage
        detoured = usage.reducer_chunks - before.reducer_chunks
        if chunks := detoured + usage.switch_chunks - before.switch_chunks:
            scene.detoured.add(detoured, chunks, kept)
            scene.preempted_by = {
                name: kept * scene.preempted_by.get(name, 0) + n - case.preempted_by.get(name, 0)
                for name, n in job.preempted_by.items()
            }
            case.usage, case.preempted_by, case.counted_at = usage, dict(job.preempted_by), now

    def _judge(self, cases: Iterable[_Case], now: float) -> None:
        holders = Holders(self._state, self._slots)
        around = Surroundings(now, self._chunk_bytes, holders, self._traffic.beside)
        for case in cases:
            if not (job := case.scene.job).failure:
                job.verdict = judge(case.scene, around)
                if job.verdict.cause != "unknown":
                    self._last_known[job.name] = job, job.verdict
