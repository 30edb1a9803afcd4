"""What two teams share, and what each runs. Blue always has one honest job."""

from typing import NamedTuple

WORKERS = 4
GREEDY_JOBS = 8
FALSE_HINTS = {"remaining_time": 1.0, "comm_ratio": 1e30, "layers": 1_000_000}
CALL_SECONDS = 0.1
"""The time that a link takes to carry one call's tensor."""
SETTLING, MEASURED = 5.0, 5.0
"""Seconds from the jobs' start."""


class Case(NamedTuple):
    """Blue's job has the first hosts."""

    name: str
    shared: str
    red_hosts: int | None
    """The first of the hosts that red's jobs all use, from 0. None gives each job its own."""
    spares: int | None = None
    """None means a switch with a port for each host."""
    slots: int | None = None
    compute: float = 0.0
    """Seconds between a job's calls."""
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
        first = WORKERS * (1 + job) if self.red_hosts is None else self.red_hosts
        return range(first, first + WORKERS)

    def hosts(self, red_jobs: int) -> int:
        return self.hosts_of_red(red_jobs - 1).stop


CASES = (
    Case("slots", "32 slots", red_hosts=None, slots=32, rate=10e6, delay=5e-3),
    Case("links", "Hosts, on a switch", red_hosts=0),
    Case("computing", "The same, and jobs compute", red_hosts=0, compute=CALL_SECONDS),
    Case("both", "Hosts and 32 slots", red_hosts=0, slots=32, rate=10e6, delay=5e-3),
    Case("pool", "Hosts and 2 spares", red_hosts=0, spares=2),
    Case("spares", "4 spares", red_hosts=WORKERS, spares=4),
)


class Lineup(NamedTuple):
    """Red's jobs, which lie if there are several, and blue's weight. None means no teams."""

    red_jobs: int
    weight: int | None = 1


class Speeds(NamedTuple):
    """Of each team's sums, as parts of one link's rate."""

    blue: float
    red: float
