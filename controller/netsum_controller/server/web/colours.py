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
        listed = Counter(given.values())
        running = Counter(given[key] for key in map(_key, status.jobs) if key in given)
        ends = {_key(job): job.ended for job in status.recent}
        # In this order, a controller that restarts with the same jobs picks the same colours.
        for name, started in sorted({*map(_key, jobs)} - given.keys(), key=lambda key: key[::-1]):
            since = (given[key] for key, end in ends.items() if end > started and key in given)
            beside = running + Counter(since)
            *_, colour = min((beside[n], listed[n], n) for n in range(COLOURS))
            given[name, started] = colour
            listed[colour] += 1
            running[colour] += (name, started) not in ends
        self._given = given
        return [given[_key(job)] for job in jobs]


def _key(job: pb.Job) -> tuple[str, float]:
    return job.name, job.started
