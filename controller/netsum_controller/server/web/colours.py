"""Each job's colour. The server picks it, so it is the same after a reload and for everyone."""

import zlib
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
        keys = [(job.name, job.started) for job in (*status.jobs, *status.recent)]
        given = self._given = {key: self._given[key] for key in keys if key in self._given}
        running = Counter(given[key] for key in keys[: len(status.jobs)] if key in given)
        listed = Counter(given.values())
        for index, key in enumerate(keys):
            if key in given:
                continue
            # Between equally rare colours the name decides, which seldom changes with a restart.
            first = zlib.crc32(key[0].encode())
            colours = ((first + step) % COLOURS for step in range(COLOURS))
            given[key] = colour = min(colours, key=lambda each: (running[each], listed[each]))
            running[colour] += index < len(status.jobs)
            listed[colour] += 1
        return [given[key] for key in keys]
