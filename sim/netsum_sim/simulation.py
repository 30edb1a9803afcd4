"""One run: a scenario's jobs come to the real controller, sum their tensors, and leave."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import count
from statistics import fmean
from typing import Any, cast

import simpy

from netsum_controller import Core, RefusedError
from netsum_controller.switches.counters import Counters
from netsum_protocol.units import format_size
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.wire import MAX_RANKS, WORD_BYTES, State
from netsum_sim import failures, loads, timeline, wiring
from netsum_sim.callers import Caller, Tensors
from netsum_sim.contenders import Contender
from netsum_sim.errors import ScenarioError, SimulationError, UnfinishedError
from netsum_sim.network import SECOND, CabledNetwork, Network, Switch, pipeline
from netsum_sim.outcome import JobOutcome, Outcome
from netsum_sim.ranks import Pattern, Process, Rank
from netsum_sim.recorder import Recorder
from netsum_sim.scenario import Scenario
from netsum_sim.ticks import Ticks
from netsum_sim.timeline import JobPlan

_FIRST_UDP_PORT = 40000
_BACKLOG = 160
"""The engine's own, which scales with the rates."""
_SAMPLES = 100
"""Of the slots in use, in the time that the jobs would take alone."""
_TIMEOUT_FACTOR = 1000
"""A run is given up after this many times that time, and at least a minute."""
MAX_RESULT_BYTES = 8 << 30
_NO_SERVERS = (
    "dedicated reducers serve only a star, so choose contenders without them, "
    "such as --policy static,none,netsum"
)


def check(scenario: Scenario, contender: Contender) -> None:
    """Raises ScenarioError for what is sure to be refused."""
    contender.create(scenario.round_trip)
    if scenario.slots > (most := pipeline(scenario.words).slots):
        raise ScenarioError(
            f"memory: the build with {scenario.words} words has {most:,} slots, or "
            f"{format_size(WORD_BYTES * most * scenario.words)}, and this is {scenario.slots:,}"
        )
    held = timeline.result_bytes(scenario)
    if scenario.has_openings(contender) and held > MAX_RESULT_BYTES:
        raise ScenarioError(
            f"kinds: the workers' results take {format_size(held)}, and may take "
            f"{format_size(MAX_RESULT_BYTES)}; `scale` shrinks them"
        )
    if scenario.pool:
        if contender.servers:
            raise ScenarioError(f"pool: {_NO_SERVERS}")
    elif scenario.racks.leaves > 1:
        if contender.servers:
            raise ScenarioError(f"racks: {_NO_SERVERS}")
    elif (members := max(scenario.world_sizes) + contender.servers) > MAX_RANKS:
        raise ScenarioError(
            f"workers: a job on one switch has at most {MAX_RANKS}, dedicated reducers "
            f"included, not {members}"
        )


class Simulation:
    """One run of a contender on a scenario. The controller takes no simulated time."""

    _caller = Caller

    def __init__(
        self, scenario: Scenario, contender: Contender, seed: int, jobs: Sequence[JobPlan] = ()
    ) -> None:
        self._scenario, self._contender, self._seed = scenario, contender, seed
        self._jobs = jobs or timeline.plan(scenario, seed)
        self._shortest = max(job.arrival + job.queued + job.alone for job in self._jobs)
        check(scenario, contender)
        policy, build = contender.create(scenario.round_trip), pipeline(scenario.words)
        room = min(build.slots, scenario.ample_slots) if contender.unlimited else scenario.slots
        self._slots = room if contender.slots else 0
        self.network = self._connect()
        self._clock = self.network.clock
        try:
            self.core = Core(
                build,
                self.network.topology,
                self.network.switches,
                policy=policy,
                slots=self._slots,
                ring=scenario.scaled_ring,
                seed=seed,
                granularity=scenario.grain,
            )
            for name, team in scenario.teams.items():
                self.core.update_team(name, team.texts(), 0)
        except RefusedError as error:
            self.close()
            raise ScenarioError(str(error)) from None
        self._counters = cache(partial(Counters, build))
        self._ticks = Ticks(self._clock, scenario.tick)
        self._recorder: Recorder | None = None
        self._troubled = bool(scenario.failures)
        self._in_use: list[float] = []
        self._running: dict[str, tuple[JobPlan, Rank]] = {}
        """By lease."""
        self._began: dict[str, float] = {}
        self._processes: list[simpy.Process] = []
        """Each job's."""

    def record(self) -> None:
        """Has the run keep its time series."""
        self._recorder = Recorder(self.network, self._slots, lambda s: self._counters(s).in_use())
        self._recorder.sample()

    def run(self, limit: float | None = None) -> Outcome:
        """Raises UnfinishedError if the jobs still run after limit simulated seconds."""
        self._start(limit)
        self.network.run(self._clock.all_of(self._processes))
        if self._recorder:
            self._recorder.sample()
        outcomes = tuple(cast(JobOutcome, job.value) for job in self._processes)
        return Outcome(
            jobs=outcomes,
            end=self._now,
            occupancy=self._occupancy,
            frame_time=self._scenario.frame_time,
            frames=self.network.frames(),
            series=self._recorder.series if self._recorder else None,
            racks=loads.measure(self._scenario, self.network, self._jobs, outcomes)
            if self._scenario.racks.leaves > 1
            else None,
        )

    def iteration_ends(self) -> dict[str, list[float]]:
        """For each job that still runs: when a worker began, and ended each iteration so far."""
        ends: dict[str, list[float]] = {}
        for job, rank in self._running.values():
            _check_sums(job, [rank])
            ends.setdefault(job.name, [*rank.step_times[:: len(job.steps[0]) // job.iterations]])
        return ends

    def close(self) -> None:
        self.network.close()

    @property
    def _now(self) -> float:
        return self._clock.now / SECOND

    @property
    def _occupancy(self) -> float:
        return fmean(self._in_use or [0]) / max(1, self._slots)

    def _start(self, limit: float | None) -> None:
        self._processes = [self._clock.process(self._job(n)) for n in range(len(self._jobs))]
        self._clock.process(self._ticks.run(self._tick, self._failing))
        self._clock.process(self._sample())
        if self._scenario.racks.leaves > 1:
            self._clock.process(failures.inflict(self._scenario, self.network, self.core))
            self._clock.process(failures.probe(self.network, self.core))
        self._clock.process(self._give_up(limit or max(60, _TIMEOUT_FACTOR * self._shortest)))

    def _job(self, number: int) -> Any:
        scenario, contender, job = self._scenario, self._contender, self._jobs[number]
        yield self._clock.timeout(round((job.arrival + job.queued) * SECOND))
        due = self._now
        for earlier in job.after:
            yield self._processes[earlier]
        began, size = self._now, len(job.hosts)
        self._began[job.name], waited = began, job.queued + began - due
        first_server = scenario.worker_hosts + number * contender.servers
        hosts = [*job.hosts, *range(first_server, first_server + contender.servers)]
        taken = (len(other.hosts) + contender.servers for other in self._jobs[:number])
        first_port = _FIRST_UDP_PORT + sum(taken)
        memberships = self._join(job, hosts, first_port)
        configs = [
            self._config(granted) | {"ranks": size, "rank": rank}
            for rank, granted in enumerate(memberships)
        ]
        makers = [self._rank_maker(job, self._seed << 16 | number)] * size
        makers += [partial(Rank, words=None)] * contender.servers
        ranks = [
            make(self.network, host=host, udp_port=first_port + config["rank"], config=config)
            for make, host, config in zip(makers, hosts, configs, strict=True)
        ]
        for granted, rank in zip(memberships, ranks, strict=True):
            self._running[granted.lease] = job, rank
        self._ticks.add(job)
        self._settle()

        yield self._work(job, ranks)
        outcome = replace(self._outcome(job, ranks, self._now - began + waited), waited=waited)
        self._ticks.remove(job)
        if self._recorder:
            self._recorder.job_ended(job, ranks[:size])
        for granted in memberships:
            self._running.pop(granted.lease)[1].close()
            self.core.leave(pb.LeaveRequest(lease=granted.lease), self._now)
        self._settle()
        return outcome

    def _work(self, job: JobPlan, ranks: Sequence[Rank]) -> simpy.Event:
        return self._clock.all_of(
            self._clock.process(rank.work(steps, job.layers))
            for rank, steps in zip(ranks, job.steps, strict=False)
        )

    def _connect(self) -> Network:
        topology = wiring.topology(self._scenario, len(self._jobs) * self._contender.servers)
        return CabledNetwork(self._scenario, topology, self._seed)

    def _rank_maker(self, job: JobPlan, seed: int) -> Callable[..., Rank]:
        """Of the job's workers."""
        scenario, size = self._scenario, len(job.hosts)
        if not scenario.has_openings(self._contender):
            return partial(Rank, words=Pattern(size, scenario.words, seed))
        tensors = Tensors(size, max(job.tensors), seed)
        return partial(self._caller, words=tensors, scale=scenario.scale)

    def _outcome(self, job: JobPlan, ranks: Sequence[Any], seconds: float) -> JobOutcome:
        return _outcome(job, ranks, seconds)

    def _complete(self, request: pb.JoinRequest, host: int) -> pb.JoinRequest:
        return request

    def _join(self, job: JobPlan, hosts: list[int], first_port: int) -> list[pb.Membership]:
        window = (self._contender.window or 0) * self._scenario.path_chunks
        requests = [
            pb.JoinRequest(
                job=job.name,
                team=job.team,
                rank=rank,
                world_size=len(job.hosts),
                servers=self._contender.servers,
                host=self.network.hosts[host].ip,
                udp_port=first_port + rank,
                max_window=max(1, round(window)) if window else 0,
                hints=pb.Hints(**timeline.hints(self._scenario, job)),
            )
            for rank, host in enumerate(hosts)
        ]
        try:
            tickets = [
                self.core.join(self._complete(request, host), self._now)
                for request, host in zip(requests, hosts, strict=True)
            ]
        except RefusedError as error:
            raise ScenarioError(f"job {job.name} is refused: {error}") from None
        if error_ := tickets[0].error:
            raise ScenarioError(f"job {job.name} is refused: {error_}")
        return [ticket.membership for ticket in tickets if ticket.membership]

    def _config(self, granted: pb.Membership) -> dict[str, Any]:
        names = ("group", "epoch", "first_seq", "ring", "window", "servers", "key")
        return {name: getattr(granted, name) for name in names} | {
            "racks": list(granted.racks),
            "words": self._scenario.words,
            "fixed_window": self._contender.window is not None,
            "backlog": max(1, round(_BACKLOG * self._scenario.scale)),
            "reminder": round(granted.reminder_seconds * SECOND),
            "granularity": round(self._scenario.grain * SECOND),
        }

    def _settle(self) -> None:
        """Does at once what the controller would by its next tick, and sets the ranks' windows."""
        self.core.tick(self._now)
        while self.core.sweeps_pending:
            self.core.sweep()
        expected = "switch" if self._troubled else None
        events = (event for event in self.core.state.events if event.subject != expected)
        if failure := next((event for event in events if event.failure), None):
            raise SimulationError(failure.text)
        for lease, (_, rank) in self._running.items():
            rank.follow(self.core.limits_of_lease(lease) or pb.RenewResponse())
        if self._recorder:
            self._recorder.policy_asked(self.core)

    def _failing(self) -> bool:
        return not all(switch.running for switch in self.network.switches.values())

    def _tick(self) -> None:
        for lease, (job, rank) in self._running.items():
            state = State(rank.inspect()[1].state)
            if state != State.RUNNING:
                raise SimulationError(f"job {job.name} failed: {state.name.lower()}")
            self._renew(lease, job, self._ticks.report(job, rank))
        self._settle()

    def _renew(self, lease: str, job: JobPlan, report: pb.Report) -> None:
        hints = pb.Hints(**timeline.hints(self._scenario, job))
        if hints.remaining_time and not job.false_hints:
            hints.remaining_time = abs(self._began[job.name] + job.alone - self._now)
        self.core.renew(pb.RenewRequest(lease=lease, hints=hints, report=report), self._now)

    def _sample(self) -> Process:
        for turn in count():
            # A failure holds jobs up for far longer than they would take.
            span = max(self._shortest, self._now if self._troubled else 0)
            seconds = self._scenario.interval or span / _SAMPLES
            yield self._clock.timeout(max(1, round(seconds * SECOND)))
            if self._recorder:
                self._recorder.sample()
            self._in_use.append(fmean(self._counters(s).in_use() for s in self._sampled(turn)))

    def _sampled(self, turn: int) -> list[Switch]:
        return [switch for switch in self.network.all_switches() if switch.running]

    def _give_up(self, limit: float) -> Process:
        yield self._clock.timeout(round(limit * SECOND))
        raise UnfinishedError(limit)


def _check_sums(job: JobPlan, ranks: Sequence[Rank]) -> None:
    if wrong := sum(rank.checked()[1] for rank in ranks):
        raise SimulationError(f"job {job.name} got wrong sums, in pieces of {wrong:,} bytes in all")


def _outcome(job: JobPlan, ranks: Sequence[Rank], seconds: float) -> JobOutcome:
    _check_sums(job, ranks)
    engines = [rank.inspect()[0] for rank in ranks]
    workers = len(job.hosts)
    return JobOutcome(
        name=job.name,
        workers=workers,
        seconds=seconds,
        alone=job.alone,
        busy=fmean(rank.busy for rank in ranks[:workers]) / SECOND,
        chunks=engines[0].chunks,
        reducer_chunks=engines[0].reducer_chunks,
        partials=sum(rank.counts().partials for rank in ranks),
        retransmits=sum(engine.retransmits for engine in engines),
        verified=sum(rank.checked()[0] for rank in ranks),
    )
