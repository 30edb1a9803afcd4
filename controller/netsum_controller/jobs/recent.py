"""Which of the jobs that have ended are remembered."""

from collections import Counter

from netsum_controller.state import JobState

RECENT_JOBS = 64
_MOST_FAILED = 3 / 4
"""The part of a team's records that failures may fill, so that its other jobs are seen too."""


def remember(recent: list[JobState], job: JobState) -> None:
    """Adds a job that has just ended, and makes room among the earlier ones."""
    recent.append(job)
    if len(recent) > RECENT_JOBS:
        recent.remove(_first_to_go(recent))


def _first_to_go(recent: list[JobState]) -> JobState:
    """The oldest job of the team that has the most, but a failure only if that team has many.

    A failure is not kept past a later run of its name, or it would pass for the last run.
    """
    ((team, _),) = Counter(job.team for job in recent).most_common(1)
    theirs = [job for job in recent[:-1] if job.team == team]
    last_runs = {job.name: job for job in recent}
    others = [job for job in theirs if not (job.failure and last_runs[job.name] is job)]
    crowded = len(theirs) - len(others) > _MOST_FAILED * len(theirs)
    return theirs[0] if crowded else others[0]
