"""Moves a group's shares as its ranks' reports show hosts to be slow or shared."""

from collections.abc import Sequence

from netsum_controller.pool.samples import Sampler
from netsum_controller.pool.shares import Candidate, Division, divide
from netsum_protocol.v1 import controller_pb2 as pb


class Hosts:
    """What the groups of one controller know together of the hosts that they share."""


class Balancer:
    """One group's shares."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        self._sampler = Sampler()
        self.slow: set[str] = set()

    def record(self, rank: int, report: pb.Report, now: float) -> None:
        self._sampler.record(rank, report, now)

    def rates(self, now: float) -> dict[int, float]:
        """Contributions a second at each candidate, of late. It is 0 for any other id."""
        return self._sampler.rates(now)

    def divide(
        self, ranks: Sequence[str], candidates: Sequence[Candidate], window: int, now: float
    ) -> Division:
        return divide(ranks, candidates, window)
