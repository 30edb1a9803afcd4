"""What each job sends over each host's link, and each leaf's trunks."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from netsum_controller.diagnosis.scene import GroupScene


class Sharers(NamedTuple):
    """The other jobs on a link."""

    busiest: str = ""
    bytes_per_second: float = 0.0


class Traffic:
    """It is added up once for all jobs, and only if one has a slow link."""

    def __init__(self, groups: Sequence[GroupScene], chunk_bytes: int) -> None:
        self._groups, self._chunk_bytes = groups, chunk_bytes

    def beside(self, job: str, host: str) -> Sharers:
        """host may also be a leaf's name."""
        others = {name: rate for name, rate in self._rates[host].items() if name != job and rate}
        return Sharers(max(others, key=others.__getitem__, default=""), sum(others.values()))

    @cached_property
    def _rates(self) -> dict[str, dict[str, float]]:
        """Bytes a second in one direction, by host and job."""
        rates: defaultdict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for group in self._groups:
            shares: defaultdict[str, float] = defaultdict(float)
            for number, plane in group.planes.items():
                shares[plane[0].host] += group.shares[number] * (len(plane) == 1)
            each = group.speed * group.in_calls * self._chunk_bytes
            for leaf in group.group.leaves if len(group.group.leaves) > 1 else ():
                rates[leaf][group.job.name] += each
            for host in {*group.hosts, *shares} - {""}:
                here, share = group.hosts[host], shares[host]
                crossings = here * (1 - share) + (len(group.workers) - here) * share
                rates[host][group.job.name] += each * crossings
        return rates
