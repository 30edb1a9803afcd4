"""A whole experiment as one value, and the properties that every experiment must have."""

from dataclasses import dataclass, field, replace
from functools import partial
from random import Random

from support.simulated import disturbances
from support.simulated.cluster import TICK, Cluster
from support.simulated.network import MS, NO_FAULTS, SECOND, US, Faults
from support.simulated.pipelined import Pipelined
from support.simulated.pool import PooledCluster
from support.simulated.switch import shipped_build
from support.simulated.workloads import Training, Words

from netsum import native
from netsum_protocol import wire
from netsum_protocol.wire import State

HARSH = Faults(loss=0.10, duplication=0.05, reordering=0.10)
WRAP = (1 << 32) - 20
"""A first seq that wraps early in the run."""


@dataclass(frozen=True)
class Scenario:
    seed: int = 0
    jobs: tuple[int, ...] = (4,)
    """Each job's ranks. Later jobs are more urgent."""
    chunks: int = 100
    words: int = 32
    slots: int = 1024
    policy: object = "preempt"
    ring: int = 256
    first_seq: int | None = None
    """Jobs that have the same one meet in the same slots under the same tags."""
    faults: Faults = NO_FAULTS
    disturbances: tuple = ()
    """Each happens twice, at random points in the first round of traffic."""
    skew: int = 50 * US
    workload: object = Words
    servers: int = 0
    """Of each job."""
    tuning: dict = field(default_factory=dict)
    """For the engines' configuration."""
    leaves: tuple[int, ...] = (0,)
    """Each host's leaf. The pattern repeats."""
    spines: int = 0
    spares: int = 0

    @classmethod
    def at_random(cls, seed):
        random = Random(seed)
        choice = random.choice
        largest = choice((2, 3, 4, 4, 8, 8, 32))
        jobs = tuple(random.randint(1, largest) for _ in range(random.randint(1, 3)))
        collectives = partial(Pipelined, count=0) if seed % 8 else Training
        return cls(
            seed=seed,
            jobs=jobs,
            chunks=max(12, random.randint(100, 600) // sum(jobs)),
            words=choice((32,) * 7 + (360,)),
            slots=choice((0, 1, 2, 8, 40, 1024)),
            policy=choice(("preempt", "static", "shuffle")),
            ring=choice((1, 2, 8, 32, 64, 256)),
            first_seq=choice((None, None, 0, WRAP)),
            faults=Faults(
                loss=choice((0, 0.01, 0.1, 0.2)),
                duplication=choice((0, 0.05, 0.3)),
                reordering=choice((0, 0.1, 0.5)),
                delay=choice((0, 0, 0.05)),
                corruption=choice((0, 0, 0, 0.02)),
            ),
            disturbances=tuple(random.choices(disturbances.ALL, k=choice((0, 1, 4)))),
            skew=choice((0, 50 * US, 50 * US, 60 * MS)),
            workload=collectives if 1 < min(jobs) <= max(jobs) <= 8 and seed % 4 == 0 else Words,
        )

    def over_random_racks(self):
        """Racks of unequal sizes, whose ranks are not consecutive. A path has twice the links."""
        random = Random(f"racks {self.seed}")
        leaves = (0, 1, *random.choices(range(random.choice((2, 3, 5))), k=random.randrange(6)))
        faults = replace(self.faults, loss=self.faults.loss / 2)
        return replace(self, leaves=leaves, spines=random.randint(1, 3), faults=faults)

    def over_a_random_pool(self):
        random = Random(f"pool {self.seed}")
        more = random.choices(disturbances.OF_A_POOL, k=random.choice((1, 2, 3)))
        return replace(self, spares=random.randint(1, 5), disturbances=(*self.disturbances, *more))


class Trial:
    """A scenario with its jobs launched. build and lib stand in for the shipped P4 and engine."""

    def __init__(self, scenario: Scenario, build=None, lib=native.lib, spare_hosts=0):
        self.scenario = s = scenario
        kind = partial(PooledCluster, spares=s.spares, keyed=True) if s.spares else Cluster
        self.cluster = cluster = kind(
            build or shipped_build(s.words),
            sum(s.jobs) + len(s.jobs) * s.servers + spare_hosts,
            s.seed,
            s.faults,
            lib=lib,
            leaves=s.leaves,
            spines=s.spines,
            policy=disturbances.Shuffle(seed=s.seed) if s.policy == "shuffle" else s.policy,
            slots=s.slots,
            ring=s.ring,
            first_seq=s.first_seq,
        )
        if s.first_seq == WRAP:
            # To a tracker of zeros, the seqs before the wrap are late, and would go round it.
            for switch in cluster.switches.values():
                switch.fill("tracker_seq", 1 << 31)
        self.jobs, self.servers = [], []
        self.workloads = []
        for index, ranks in enumerate(s.jobs):
            first = sum(s.jobs[:index]) + index * s.servers
            self.launch(cluster.hosts[first : first + ranks + s.servers])
        points = cluster.random.sample(range(1, sum(s.jobs) * s.chunks), 2 * len(s.disturbances))
        for point, disturb in zip(points, 2 * s.disturbances, strict=True):
            cluster.triggers[point] = partial(disturb, cluster)

    @property
    def ranks(self):
        return [rank for job in self.jobs for rank in job]

    def launch(self, hosts):
        s, index = self.scenario, len(self.jobs)
        workers = len(hosts) - s.servers
        workload = s.workload((s.seed, index), workers, s.words, s.chunks, s.skew)
        self.workloads.append(workload)
        urgency = 100 / 4**index
        ranks = self.cluster.launch(f"job{index}", hosts, workload, urgency, s.servers, **s.tuning)
        self.jobs.append(ranks[:workers])
        self.servers += ranks[workers:]
        return self.jobs[-1]

    def total(self, counter):
        return sum(getattr(rank.counters, counter) for rank in self.ranks + self.servers)

    def verify(self, limit=300 * SECOND):
        """Runs every job to its end, and asserts the invariants."""
        finished = self.cluster.finish(self.ranks + self.servers, limit)
        # A rank's check turns a bad sum into a retry, which must not hide a fault of the protocol.
        if not self.scenario.faults.corruption:
            assert not self.total("corrupt"), "bad check: a sum was wrong before it was retried"
        assert finished, "hang: a rank is still waiting"
        assert not self.cluster.triggers, "a disturbance never happened"
        for job, workload in zip(self.jobs, self.workloads, strict=True):
            self._verify_job(job, workload)
        self.verify_slots_are_freed()
        return self

    def verify_slots_are_freed(self):
        """A run that needed no recovery leaves nothing to the controller's ticks."""
        s, cluster = self.scenario, self.cluster
        if s.faults != NO_FAULTS or s.disturbances or s.policy == "shuffle" or self.total("probes"):
            cluster.clock.run(2 * TICK)
        assert not cluster.taken_slots(), "leak: a slot's registers are not empty"
        assert not cluster.status().slots.in_use, "leak: the counters show a slot in use"

    def _verify_job(self, job, workload):
        for rank in job:
            health, ring = rank.health, rank.config["ring"]
            assert rank.result is not None, (
                f"failure: rank {rank.rank}, {State(health.state).name}, blames {health.blame:#b}"
            )
            assert rank.result == job[0].result, f"wrong sum: ranks 0 and {rank.rank} differ"
            assert rank.most_open <= ring, "overrun: more chunks were open than the ring holds"
            rings = 8 if self.scenario.spines else 5
            counters = 8 * (native.lib.NS_GROUPS + native.lib.NS_MAX_WORLD)
            fixed = 8192 + counters + 240 * native.lib.NS_MAX_SWITCHES
            assert rank.memory <= fixed + rings * (ring + 1) * wire.packet_bytes(rank.words)
        workload.check(job[0].result)
