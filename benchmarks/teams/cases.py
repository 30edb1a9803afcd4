"""What two teams share, and what each runs. Blue always has one honest job."""

from typing import Literal, NamedTuple

GREEDY_JOBS = 8
FALSE_HINTS = {"remaining_time": 1.0, "comm_ratio": 1e30, "layers": 65_536}
"""The most layers for which a switch has a queue."""
CALL_SECONDS = 0.1
"""The time that a link takes to carry one call's tensor."""
SETTLING, MEASURED = 5.0, 5.0
"""Seconds from the jobs' start."""


class Case(NamedTuple):
    """Blue's job has the first hosts."""

    name: str
    shared: str
    hosts_of: Literal["all", "team", "job"]
    """Who has hosts of their own."""
    spares: int | None = None
    """None means a switch with a port for each host."""
    slots: int | None = None
    compute: float = 0.0
    """Seconds between a job's calls."""
    workers: int = 4
    rate: float = 50e6
    delay: float = 0.0

    @property
    def link(self) -> dict[str, float]:
        return {"rate": self.rate, "delay": self.delay, "queue": 2_000_000}

    @property
    def elements(self) -> int:
        """Of the float32 tensor that each job sums again and again."""
        return round(CALL_SECONDS * self.rate / 32)

    def hosts_of_red(self, job: int) -> range:
        first = self.workers * {"all": 0, "team": 1, "job": 1 + job}[self.hosts_of]
        return range(first, first + self.workers)

    def hosts(self, red_jobs: int) -> int:
        return self.hosts_of_red(red_jobs - 1).stop


CASES = (
    Case("slots", "32 slots", "job", slots=32, rate=10e6, delay=5e-3),
    Case("links", "Hosts, on a switch", "all"),
    Case("computing", "The same, and jobs compute", "all", compute=CALL_SECONDS),
    Case("both", "Hosts and 32 slots", "all", slots=32, rate=10e6, delay=5e-3),
    Case("pool", "Hosts and 2 spares", "all", spares=2),
    Case("spares", "4 spares", "team", spares=4),
)
REAL_CASES = (
    CASES[0]._replace(workers=2),
    Case("pool", "Hosts, on a pool", "all", spares=1, workers=2, rate=20e6),
    Case("spares", "3 spares", "team", spares=3, workers=3, rate=20e6),
)
"""With as few processes and packets as two cores can carry."""


class Lineup(NamedTuple):
    """Red's jobs, which lie if there are several, and blue's weight. None means no teams."""

    red_jobs: int
    weight: int | None = 1


class Speeds(NamedTuple):
    """Of each team's sums, as parts of one link's rate."""

    blue: float
    red: float
