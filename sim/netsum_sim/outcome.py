"""The measurements of one run."""

import math
from dataclasses import dataclass, field
from statistics import fmean

from netsum_sim.series import Series


@dataclass(frozen=True, kw_only=True)
class JobOutcome:
    """The measurements of one job."""

    name: str
    workers: int
    seconds: float
    """From its arrival until its last worker ends."""
    waited: float = 0.0
    """The part of that before it had its hosts."""
    alone: float
    busy: float
    """A worker's seconds with a tensor under way, on average."""
    chunks: int
    reducer_chunks: int
    partials: int
    """Partial sums that reached its reducers."""
    retransmits: int
    verified: int
    """Bytes of results, over all workers, each compared with the true sum."""
    calls: tuple[float, ...] = ()
    """On a pool: each call's seconds, from its start or the end of the one before, at most."""
    shares: dict[str, float] = field(default_factory=dict)
    """On a pool: each host's part of the first worker's chunks, as last set."""

    @property
    def running(self) -> float:
        """Its seconds on its hosts."""
        return self.seconds - self.waited


@dataclass(frozen=True, kw_only=True)
class RackLoads:
    """The traffic between leaves and spines, and the preemptions at each."""

    sent: dict[str, dict[str, int]]
    """The bytes from each leaf to each spine."""
    uplink: float
    """A leaf's bytes to the spines, over one frame for each chunk of its jobs: the worst leaf's."""
    imbalance: float
    """How much less the idlest spine got than the busiest, as a share of that."""
    leaf_preemptions: int
    spine_preemptions: int


@dataclass(frozen=True, kw_only=True)
class PoolLoads:
    """The speed of the jobs on a pool, on average, and the traffic on the hosts' links."""

    speed: float
    """The time that a ring would take for a job's calls, over the time that they took."""
    last_speed: float
    """The same for its last call."""
    formula: float
    """The most that speed can be, for a job that is alone on equal links with all the spares."""
    sent: dict[str, int]
    received: dict[str, int]
    """Bytes, by host."""
    to_spares: float
    """The bytes that spares received, over those of the workers' contributions."""
    overflowed: int
    """The frames that found a queue full."""
    preemptions: int


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The measurements of all jobs, and the metrics that follow from them."""

    jobs: tuple[JobOutcome, ...]
    end: float
    """When the last job ended."""
    occupancy: float
    """The share of the slots that held a sum, on average."""
    frame_time: float
    frames: int
    """Those that crossed a link."""
    samples: int = 0
    """Those that a sampled run took. Its frames and verified bytes are theirs alone."""
    racks: RackLoads | None = None
    """None on a star."""
    pool: PoolLoads | None = None
    series: Series | None = None
    """Only of a run that was recorded."""

    @property
    def mean(self) -> float:
        return fmean(job.seconds for job in self.jobs)

    @property
    def tail(self) -> float:
        """The 95th percentile, by nearest rank: the slowest of up to 19 jobs."""
        return sorted(job.seconds for job in self.jobs)[math.ceil(0.95 * len(self.jobs)) - 1]

    @property
    def slowdown(self) -> float:
        """A job's time over the least that it could take alone, on average."""
        return fmean(job.running / job.alone for job in self.jobs)

    @property
    def fairness(self) -> float:
        """Jain's index of the jobs' speeds, each over its speed alone."""
        speeds = [job.alone / job.running for job in self.jobs]
        return fmean(speeds) ** 2 / fmean(speed**2 for speed in speeds)

    @property
    def utilisation(self) -> float:
        """The additions that slots made, over those that busy workers' links could have fed."""
        made = sum(j.chunks * (j.workers - 1) - (j.partials - j.reducer_chunks) for j in self.jobs)
        most = sum(job.busy / self.frame_time * (job.workers - 1) for job in self.jobs)
        return max(0, made) / most if most else 0.0

    @property
    def reducer_traffic(self) -> float:
        """The partial sums that reached reducers, over the workers' contributions."""
        contributions = sum(job.chunks * job.workers for job in self.jobs)
        return sum(job.partials for job in self.jobs) / contributions


METRICS = ("mean", "tail", "slowdown", "utilisation", "occupancy", "fairness", "reducer_traffic")
