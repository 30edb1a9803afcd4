"""Each job's colour. The server picks it, so it is the same after a reload and for everyone."""

from collections import Counter

from netsum_protocol.v1 import controller_pb2 as pb

COLOURS = 8
"""As many as page.css has."""


class Colours:
    """Numbers from 0 to COLOURS - 1, which jobs keep for as long as the status lists them."""

    def __init__(self) -> None:
        self._given: dict[tuple[str, float], int] = {}

    def of(self, status: pb.Status) -> list[int]:
        """The colours of the running jobs, followed by those of the recent ones."""
        jobs = [*status.jobs, *status.recent]
        given = {key: self._given[key] for key in map(_key, jobs) if key in self._given}
        # In this order, a controller that restarts with the same jobs picks the same colours.
        for job in sorted(jobs, key=lambda job: job.started):
            if _key(job) not in given:
                coloured = [other for other in jobs if _key(other) in given]
                beside = Counter(given[_key(other)] for other in coloured if _ran_on(other, job))
                listed = Counter(given.values())
                given[_key(job)] = min((beside[n], listed[n], n) for n in range(COLOURS))[-1]
        self._given = given
        return [given[_key(job)] for job in jobs]


def _key(job: pb.Job) -> tuple[str, float]:
    return job.name, job.started


def _ran_on(job: pb.Job, later: pb.Job) -> bool:
    """Whether a job had yet to end when the later one started."""
    return not job.HasField("ended") or job.ended > later.started
