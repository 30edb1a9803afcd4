"""Finds that a job is short of slots, and who has them.

Either reducers finish its chunks, or its policy has cut its window to the slots that it has.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from netsum_controller.diagnosis.scene import LEAST_COST, Finding, GroupScene, Scene, percent
from netsum_controller.diagnosis.ways import Ways, quantile_rate
from netsum_controller.policies.base import PAGE
from netsum_controller.slots.placement import covered
from netsum_controller.state import JobState, State, Team, Verdict

_LEAST_DETOURED = 0.1
_FEW_CHUNKS = 128


class Holders:
    """Who has which slots. It is worked out once for all jobs, and only if one is short."""

    def __init__(self, state: State, slots: int) -> None:
        self._state, self.slots = state, slots

    def rival(self, scene: Scene) -> str:
        """The job that preempts it most, or else that has the most of its slots, or of any."""
        job = scene.job
        winners = {n: count for n, count in scene.preempted_by.items() if n != job.name}
        if winners and max(winners.values()) >= 1:
            return max(winners, key=winners.__getitem__)
        pages = {b.first_slot // PAGE for each in scene.groups for b in each.group.blocks}
        near = [other for page in sorted(pages) for other in self._on_page[page][:2]]
        return next((other.name for other in (*near, *self._largest[:2]) if other is not job), "")

    def limit(self, scene: Scene) -> str:
        """What the operator has set, if that is what the job runs into."""
        job = scene.job
        if job.evicted:
            return "it is evicted"
        cap = job.settings.max_slots
        if cap is not None and cap < self.slots and 2 * scene.share.slots >= cap:
            return f"its max_slots is {cap}"
        cap = self._state.teams.get(job.team, Team()).max_slots
        if cap is not None and cap < self.slots:
            shares = [scene.share, *(each.share for each in self._largest if each.team == job.team)]
            if 2 * covered(part for share in shares for part in share.ranges) >= cap:
                return f"its team's max_slots is {cap}"
        return ""

    @cached_property
    def _largest(self) -> list[JobState]:
        jobs = (job for job in self._state.jobs.values() if job.share.slots)
        return sorted(jobs, key=lambda j: (j.share.borrowed - j.share.slots, -j.share.priority))

    @cached_property
    def _on_page(self) -> dict[int, list[JobState]]:
        jobs = defaultdict(list)
        for job in sorted(self._largest, key=lambda job: -job.share.priority):
            for page in {b.first_slot // PAGE for g in job.groups.values() for b in g.blocks}:
                jobs[page].append(job)
        return jobs


def _path(scene: GroupScene, chunk_bytes: int) -> float:
    """The chunks in flight that would keep its links busy, if its calls have so many."""
    ways = Ways(scene, chunk_bytes)
    rate = max(quantile_rate(ways.every, 0.5) / chunk_bytes, scene.speed)
    # Each link of the way holds one more chunk, which a ping does not.
    path = rate * ways.round_trip + (4 if scene.group.racks else 2)
    # A window that is barely enough has no room for a late host, and calls then fall behind bursts.
    if scene.speed and not scene.is_pooled:
        path = max(path, min(2 * path, scene.group.window * rate / scene.speed))
    stretches = next(iter(scene.ranks.values())).stretches
    if openings := sum(each.openings for each in stretches):
        chunks = scene.speed * scene.in_calls * sum(each.seconds for each in stretches)
        return min(path, chunks / openings)
    return path


def short_of_slots(scene: Scene, holders: Holders, chunk_bytes: int) -> Iterator[Finding]:
    share, main = scene.share, max(scene.groups, key=lambda group: group.in_calls)
    window, detoured = main.group.window, min(1.0, scene.detoured.value)
    cost, effect, figures = 0.0, "", {}
    if detoured >= _LEAST_DETOURED and scene.detoured.whole >= _FEW_CHUNKS:
        cost = scene.in_calls * detoured / (2 - detoured)
        effect = f"{percent(detoured)} of its chunks are summed by hosts, and not in the switch"
        figures = {"detoured": detoured}
    # A team's part of a shared link also limits the window.
    most = min(main.group.max_window, main.group.cap or main.group.max_window)
    if most > window >= (share.slots or window + 1) // 2:
        path = min(_path(main, chunk_bytes), most)
        if path and (narrow := main.in_calls * (1 - window / path)) > cost:
            cost, figures = narrow, {"window": window, "path": round(path)}
            effect = f"its window is {window} chunks, and its links need {path:.0f}"
    if cost < LEAST_COST:
        return
    limit = holders.limit(scene)
    rival = "" if limit else holders.rival(scene)
    # Chunks also detour while a pool's ranks disagree about their switches.
    if not (limit or rival) and share.slots >= sum(each.group.window for each in scene.groups):
        return
    why = f"of job {rival!r}" if rival else limit or f"the fabric has {holders.slots}"
    if not (limit or rival) and share.slots < holders.slots:
        why = f"the policy gives it {share.slots} of {holders.slots}"
    text = f"slots are short because {why}: {effect}"
    figures |= {"slots": share.slots - share.borrowed}
    yield Finding(cost, Verdict("short_of_slots", text, rival=rival, figures=figures))
