"""The soak's course: what happens when, and the tally.

One job lives through it all. The switch restarts in the first half and the controller in the
second, so each has half the run in one life, in which its memory is watched.
"""

import signal
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from random import Random

from benchmarks.soak import verdicts
from benchmarks.soak.job import TIMEOUT, Order
from benchmarks.soak.stage import RunningJob, Stage, kill, resident_bytes
from netsum_cli.errors import say

_ARRIVAL_SECONDS, _POLICY_SECONDS, _RESTART_SECONDS = 4, 7, 30
_SPARE_SECONDS, _MOST_SPARES = 5, 3
_POLICIES = ("preempt", "static", "fair", "fcfs")
_MOST_JOBS = 6
_CALM_SECONDS = 8
"""Between restarts. On a busy machine, two in a row would use up a call's timeout."""
_GRACE_SECONDS = 2 * TIMEOUT
"""For a job's join and its last call."""
_LEAK_SECONDS = 20
"""The leases of killed jobs have to run out first."""


class Soak:
    def __init__(self, stage: Stage, seconds: float, seed: int) -> None:
        self.tally: Counter[str] = Counter()
        self.failures: list[str] = []
        self.outages: list[tuple[float, float]] = []
        self._stage, self._seconds, self._random = stage, seconds, Random(seed)
        self._samples: defaultdict[tuple[str, int], list[int]] = defaultdict(list)

    def run(self) -> None:
        plan, began = self._plan(), time.monotonic()
        resident = self._stage.launch(Order("resident", 0, 3, self._seconds, warm_up=True))
        while time.monotonic() < began + self._seconds:
            while plan and plan[0][0] <= time.monotonic() - began < self._seconds:
                plan.pop(0)[1]()
            for name, process in {"long job": resident.process, **self._stage.servers}.items():
                if process.returncode is None and (size := resident_bytes(process.pid)):
                    self._samples[name, process.pid].append(size)
            self._wait_a_second()
        while self._stage.jobs:
            self._wait_a_second()
        self._check_idle()
        for name, samples in self.memory().items():
            self._fail(*verdicts.of_memory(name, samples))
        if not self.tally["Sums checked"]:
            self._fail("hang: no rank finished a sum")
        if "Traceback" in self._stage.log():
            self._fail(f"crash: a process printed a traceback:\n{self._stage.log()}")

    def memory(self) -> dict[str, list[int]]:
        """Resident bytes, second by second, in the longest life of each process."""
        lives = sorted(self._samples.items(), key=lambda life: len(life[1]))
        return {name: samples for (name, _), samples in lives}

    def _plan(self) -> list[tuple[float, Callable[[], None]]]:
        half = self._seconds / 2
        plan: list[tuple[float, Callable[[], None]]]
        plan = [(half, partial(self._restart, "switch", "controller"))]
        for start, end, mean_gap, action in (
            (0, self._seconds, _ARRIVAL_SECONDS, self._arrive),
            (0, self._seconds, _POLICY_SECONDS, self._change_policy),
            (0, self._seconds, _SPARE_SECONDS, self._change_spares),
            (half / 5, half, _RESTART_SECONDS, partial(self._restart, "switch")),
            (half, self._seconds, _RESTART_SECONDS, partial(self._restart, "controller")),
        ):
            count = max(1, round((end - start) / mean_gap))
            plan += [(self._random.uniform(start, end), action) for _ in range(count)]
        return sorted(plan, key=lambda event: event[0])

    def _arrive(self) -> None:
        if len(self._stage.jobs) >= _MOST_JOBS:
            return
        random = self._random
        ranks = random.randint(2, 4)
        one = (random.randrange(ranks),)
        fate, victims, number = random.choice(
            [
                ("Jobs that ran to their end", (), 0),
                ("Jobs with a rank killed", one, signal.SIGKILL),
                ("Jobs with a rank interrupted", one, signal.SIGINT),
                ("Jobs killed whole", tuple(range(ranks)), signal.SIGKILL),
            ]
        )
        seed, seconds, shared = random.getrandbits(32), random.uniform(1, 10), random.random() < 0.2
        name = f"job-{seed:08x}"
        self._stage.launch(
            Order(name, seed, ranks, seconds, hierarchy=shared, victims=victims, signal=number)
        )
        self.tally[fate] += 1

    def _change_policy(self) -> None:
        with self._stage.client() as client:
            client.set_policy(self._random.choice(_POLICIES))
        self.tally["Policy changes"] += 1

    def _change_spares(self) -> None:
        spares = self._stage.spares
        if self._random.randrange(_MOST_SPARES) >= len(spares):
            self._stage.add_spare()
            self.tally["Spares lent"] += 1
            return
        fate, number = self._random.choice(
            [("Spares that left", signal.SIGTERM), ("Spares killed", signal.SIGKILL)]
        )
        self._stage.end_spare(self._random.choice(spares), number)
        self.tally[fate] += 1

    def _restart(self, *names: str) -> None:
        while self.outages and time.monotonic() < self.outages[-1][1] + _CALM_SECONDS:
            self._wait_a_second()
        began = time.monotonic()
        self._stage.restart(*names)
        self.outages.append((began, time.monotonic()))
        self.tally.update(f"Restarts of the {name}" for name in names)

    def _wait_a_second(self) -> None:
        time.sleep(1)
        for job in list(self._stage.jobs):
            if job.process.poll() is not None:
                self._judge(job)
                self._stage.jobs.remove(job)
            elif time.monotonic() > job.started + job.order.seconds + _GRACE_SECONDS:
                self._fail(f"hang: {job.order.name} is {_GRACE_SECONDS:g} s overdue")
                kill(job.process)
                self._stage.jobs.remove(job)
        for name, server in self._stage.servers.items():
            if server.poll() is not None:
                self._fail(f"crash: the {name} ended with status {server.returncode}")
                self._stage.restart(name)
        for spare in [each for each in self._stage.spares if each.poll() is not None]:
            self._fail(f"crash: a spare ended with status {spare.returncode}")
            self._stage.end_spare(spare, signal.SIGKILL)

    def _judge(self, job: RunningJob) -> None:
        reports = job.reports()
        if job.met_outage and job.order.name != "resident" and verdicts.never_began(reports):
            say(f"turned away by a restart: {reports[0].message}")
            self.tally["Jobs, of those, that a restart turned away as they joined"] += 1
            return
        if failures := list(verdicts.of_job(job.order, reports)):
            self._fail(*failures)
            say(f"the controller's record: {self._stage.record_of(job.order.name)}")
            met = [f"{end - start:.0f} s" for start, end in self.outages if end > job.started]
            say(f"restarts in its life: {', '.join(met) or 'none'}")
        for report in reports:
            self.tally["Sums checked"] += report.sums
            self.tally["Sums checked with several switches in use"] += report.striped
            self.tally["Chunks received"] += report.chunks
            self.tally["Packets that failed their check"] += report.corrupt
            self.tally["Retransmissions"] += report.retransmits

    def _check_idle(self) -> None:
        deadline = time.monotonic() + _LEAK_SECONDS
        with self._stage.client() as client:
            while leaks := list(verdicts.of_idle_fabric(client.status())):
                if time.monotonic() > deadline:
                    return self._fail(*leaks)
                time.sleep(0.2)

    def _fail(self, *lines: str) -> None:
        for line in lines:
            say(line)
        self.failures += lines
