"""Moves a group's shares as its ranks' reports show hosts to be slow or shared.

A host whose pings queue far longer than the others' is saturated, so its rate is its capacity. That
does not say how much faster the others are: at the best shares every link is full. So the host's
switch is left out for one sample, a trial, in which the others show their rate. Only the ratio of
the two moves the shares for longer.

The controller's own groups need no such search. They divide each host by their use of it, and
teams by their weights.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median, median_low

from netsum_controller.pool.samples import FRESH_SECONDS, Sample, Sampler
from netsum_controller.pool.shares import WHOLE, Candidate, Division, divide, link_loads
from netsum_protocol.v1 import controller_pb2 as pb

_LONGER_AT_SPARE, _LONGER_AT_WORKER, _LEAST_WAIT = 2.0, 3.0, 0.002
"""A saturated host's pings wait so many times as long as is usual, and these seconds more. A rank
that is ahead of its peers keeps a queue on its link, so workers differ more."""
_ALIKE = 0.85
"""Rates within this ratio count as equal."""
_CONFIRMED = 2
"""The samples in which a host must be saturated before its trial."""
_FIRST_PATIENCE, _MOST_PATIENCE = 5, 1280
"""The same at a rate that is known as ordinary. Each trial in vain makes it four times as many."""
_COSTLIEST = 2.1
"""How many times slower a trial may be, on equal links. Leaving out every spare costs up to 2."""
_MARGIN = 0.9
"""The part of a slow host's rate that is used. Too much holds up every link, and too little one."""
_LEAST_SPEED = 1e-3
_LEAST_GAIN = 1.03
"""Slow hosts that would speed the group up by less get no share."""
_PROBE_STEP = 1.5
_FIRST_HOLD, _LONGEST_HOLD = 30.0, 240.0
"""The busy seconds before a slow host is tried with more. Each failure doubles them."""
_MEMORY_SECONDS = 600.0
_RESIDENT = 8.0
"""The weight of a group on a host with its own ranks, whose tensors have no other way."""


@dataclass
class Hosts:
    """What the groups of one controller know together."""

    speeds: dict[tuple[str, str], tuple[float, float]] = field(default_factory=dict)
    """By job and host: a slow spare's speed, and when it was measured. That is the word of the
    job's ranks, so it holds for no other job."""
    uses: dict["Balancer", tuple[Mapping[str, float], float]] = field(default_factory=dict)
    """For each busy group: its weighted use of each link, and when that was."""
    weights: Mapping[str, float] = field(default_factory=dict)
    """Of the teams that run."""

    def forget(self, now: float) -> None:
        self.speeds = {k: v for k, v in self.speeds.items() if now - v[1] < _MEMORY_SECONDS}
        self.uses = {k: v for k, v in self.uses.items() if now - v[1] < FRESH_SECONDS}


@dataclass
class _Slow:
    speed: float
    """As a part of an ordinary host's."""
    rate: float = 0.0
    """At which it was saturated, if this group measured that."""
    hold: float = _FIRST_HOLD
    held: float = 0.0
    probing: bool = False


@dataclass(frozen=True)
class _Plan:
    division: Division
    times: Mapping[str, float]
    """Each link's load over its capacity."""

    @property
    def time(self) -> float:
        return max(self.times.values(), default=0.0)


class Balancer:
    """One group's shares."""

    def __init__(self, hosts: Hosts, job: str, team: str = "") -> None:
        self.loads: dict[str, float] = {}
        """The tensors that its shares put on each host's link."""
        self._hosts, self._job, self._team = hosts, job, team
        self._sampler = Sampler()
        self._ranks: Sequence[str] = ()
        self._candidates: Sequence[Candidate] = ()
        self._window = 0
        self._touched: dict[int, set[str]] = {}
        """By candidate, the hosts of its switches."""
        self._weights: dict[str, float] = {}
        """Against other groups, on each host that it may use."""
        self._sharers: dict[str, float] = {}
        """How many groups each host's link is divided among."""
        self._slow: dict[str, _Slow] = {}
        self._streaks: Counter[str] = Counter()
        """The samples in which each host was saturated, less two for each in which it was not."""
        self._patience = _FIRST_PATIENCE
        self._on_trial: dict[str, float] = {}
        """The rate at which each was saturated."""
        self._ordinary = 0.0
        """An ordinary link's rate in chunks a second, as far as it is known."""
        self._inputs: object = None
        self._division = Division(1, {})
        self._uses: dict[str, float] = {}
        """How full it keeps its part of each link during a call, times its weight there."""

    @property
    def slow(self) -> set[str]:
        return set(self._slow)

    def record(self, rank: int, report: pb.Report, now: float) -> None:
        self._sampler.record(rank, report, now)

    def rates(self, now: float) -> dict[int, float]:
        """Contributions a second at each candidate, of late. It is 0 for any other id."""
        return self._sampler.rates(now)

    def divide(
        self, ranks: Sequence[str], candidates: Sequence[Candidate], window: int, now: float
    ) -> Division:
        """The same answer as before, until there is a reason for another."""
        self._hosts.forget(now)
        self._count_sharers()
        if sample := self._sampler.take():
            self._learn(sample, now)
        if (tuple(ranks), tuple(candidates)) != (self._ranks, self._candidates):
            self._meet(tuple(ranks), tuple(candidates))
            self._count_sharers()
        capacities = {host: 1 / count for host, count in self._sharers.items()}
        for host, slow in self._slow.items():
            capacities[host] = capacities.get(host, 1) * slow.speed
        inputs = (self._ranks, self._candidates, window, capacities, set(self._on_trial))
        if inputs != self._inputs:
            self._inputs, self._window = inputs, window
            self._plan(capacities)
        if duty := self._sampler.duty(now):
            self._hosts.uses[self] = {h: duty * use for h, use in self._uses.items()}, now
        return self._division

    def _meet(self, ranks: Sequence[str], candidates: Sequence[Candidate]) -> None:
        self._ranks, self._candidates = ranks, candidates
        self._touched = {
            each.id: {each.host, *(host for _, host, _ in each.links)} for each in candidates
        }
        hosts = set(ranks).union(*self._touched.values())
        for host in hosts - self._weights.keys():
            if known := self._hosts.speeds.get((self._job, host)):
                self._slow[host] = _Slow(known[0])
        self._weights = dict.fromkeys(hosts, 1.0) | dict.fromkeys(ranks, _RESIDENT)
        self._slow = {host: slow for host, slow in self._slow.items() if host in hosts}
        self._on_trial = {}

    def _count_sharers(self) -> None:
        """All counts change together or not at all, so links that are shared alike stay equal."""
        cabled = {each.host for each in self._candidates if each.cabled}
        uses: defaultdict[str, dict[str, float]] = defaultdict(dict)
        residents = {(self._team, host) for host in self._ranks}
        for group, (its, _) in self._hosts.uses.items():
            if group is not self:
                residents.update((group._team, host) for host in group._ranks)
                for host in (its.keys() & self._weights.keys()) - cabled:
                    uses[host][group._team] = uses[host].get(group._team, 0) + its[host]
        counts = {host: self._count(host, by_team, residents) for host, by_team in uses.items()}
        hosts = counts.keys() | self._sharers.keys()
        if not all(_alike(counts.get(host, 1), self._sharers.get(host, 1)) for host in hosts):
            self._sharers = counts
            self._streaks.clear()

    def _count(
        self, host: str, uses: Mapping[str, float], residents: set[tuple[str, str]]
    ) -> float:
        """Teams divide a link first, and none counts for more than one group that fills it."""

        def claim(team: str, use: float) -> float:
            most = _RESIDENT if (team, host) in residents else 1.0
            return self._hosts.weights.get(team, 1.0) * min(use, most)

        rivals = sum(claim(team, use) for team, use in uses.items() if team != self._team)
        in_team = 1 + uses.get(self._team, 0) / self._weights[host]
        return in_team * (1 + rivals / claim(self._team, _RESIDENT))

    def _without(self, hosts: Iterable[str]) -> list[Candidate]:
        return [each for each in self._candidates if self._touched[each.id].isdisjoint(hosts)]

    def _attempt(self, candidates: Sequence[Candidate], capacities: Mapping[str, float]) -> _Plan:
        division = divide(self._ranks, candidates, self._window, capacities)
        loads = link_loads(self._ranks, candidates, division.shares)
        return _Plan(division, {h: load / capacities.get(h, 1) for h, load in loads.items()})

    def _plan(self, capacities: Mapping[str, float]) -> None:
        plan = self._attempt(self._without(self._on_trial), capacities)
        settled = {host for host, slow in self._slow.items() if not slow.probing}
        if settled and (others := self._without({*settled, *self._on_trial})):
            simpler = self._attempt(others, capacities)
            if simpler.time < (_COSTLIEST if self._on_trial else _LEAST_GAIN) * plan.time:
                plan = simpler
        shares = {each.id: plan.division.shares.get(each.id, 0) for each in self._candidates}
        self._division = Division(plan.division.stripe, shares)
        loads = link_loads(self._ranks, self._candidates, shares)
        cabled = {each.host for each in self._candidates if each.cabled}
        self.loads = {host: load for host, load in loads.items() if load and host not in cabled}
        if not self._on_trial:
            self._uses = {h: self._weights[h] * time / plan.time for h, time in plan.times.items()}

    def _learn(self, sample: Sample, now: float) -> None:
        chunks = {key: sample.chunks[key] for key in self._touched}
        loads = link_loads(self._ranks, self._candidates, chunks)
        rates = {h: sample.rate * load * self._sharers.get(h, 1) for h, load in loads.items()}
        if not any(rates.values()):
            return
        planned, carried = self._parts(self._division.shares), self._parts(chunks)
        # New shares wait for the ranks' next opening.
        in_force = {h for h, part in planned.items() if abs(carried[h] - part) <= part / 4}
        pinged = self._saturation(sample)
        saturated = {host for host in pinged if pinged[host]}
        self._streaks += Counter({host: 1 if host in saturated else -2 for host in pinged})
        for host in self._streaks.keys() & self._slow.keys():
            self._streaks[host] = min(self._streaks[host], 2 * _CONFIRMED)
        # Losses at a slow host hold its chunks back, so a new suspect may carry any part.
        judged = in_force | (planned.keys() - self._slow.keys())
        loaded = {host for host in saturated & judged if planned[host] and carried[host]}
        if self._on_trial:
            if self._on_trial.keys() <= in_force:
                self._judge(rates, loaded, now)
            return
        if not saturated and all(host in pinged for host in planned if planned[host]):
            self._ordinary = max(self._ordinary, *rates.values())
        at_speed = _alike(max(rates.values()), self._ordinary)
        if not self._try_without({h for h in loaded if self._is_suspect(h, at_speed)}, rates):
            self._probe(sample.seconds, in_force - self._streaks.keys())

    def _is_suspect(self, host: str, at_speed: bool) -> bool:
        """While the group is at speed, a slow host's long queue is only its bursts."""
        slow = self._slow.get(host)
        if not at_speed or (slow and slow.probing):
            return self._streaks[host] >= _CONFIRMED
        return not slow and self._streaks[host] >= self._patience

    def _parts(self, amounts: Mapping[int, int]) -> dict[str, float]:
        """The part of all chunks that passes through each host's switches."""
        whole = sum(amounts.values()) or WHOLE
        parts: defaultdict[str, float] = defaultdict(float)
        for key, hosts in self._touched.items():
            for host in hosts:
                parts[host] += amounts[key] / whole
        return parts

    def _saturation(self, sample: Sample) -> dict[str, bool]:
        """Whether each host that was pinged is saturated.

        A ping also waits at its rank's link, and a median hides the ranks on slow ones.
        """
        by_host: defaultdict[str, list[float]] = defaultdict(list)
        candidates = {each.id: each for each in self._candidates}
        for (rank, key), wait in sample.waits.items():
            if key in candidates and (host := candidates[key].entrance(rank)) != self._ranks[rank]:
                by_host[host].append(wait)
        waits = {host: median_low(each) for host, each in by_host.items()}
        workers = waits.keys() & self._ranks
        at_workers = [waits[host] for host in workers]
        # Workers set the standard, since all the spares may be slow.
        usual = median(at_workers) if len(at_workers) > 2 else median_low(waits.values() or [0.0])
        return {
            host: wait - _LEAST_WAIT
            > usual * (_LONGER_AT_WORKER if host in workers else _LONGER_AT_SPARE)
            for host, wait in waits.items()
        }

    def _try_without(self, hosts: set[str], rates: Mapping[str, float]) -> bool:
        """Puts the hosts on trial, unless that would cost too much if they are not slow."""
        if not hosts or not (others := self._without({*hosts, *self._on_trial})):
            return False
        if self._attempt(others, {}).time > _COSTLIEST * self._attempt(self._candidates, {}).time:
            return False
        self._on_trial |= {host: rates.get(host, 0.0) for host in hosts}
        return True

    def _judge(self, rates: Mapping[str, float], saturated: set[str], now: float) -> None:
        ordinary = max(rates.values())
        in_vain = min(self._on_trial.values()) >= _ALIKE * ordinary
        # Another host that is just as slow hides the gain.
        if in_vain and self._try_without(saturated, rates):
            return
        tried, self._on_trial = self._on_trial, {}
        # The others' rate may have been taken from this host, which only now proves slow.
        tried = {h: s.rate for h, s in self._slow.items() if s.rate and not s.probing} | tried
        self._ordinary = 0.0 if saturated and not in_vain else ordinary
        self._patience = min(4 * self._patience, _MOST_PATIENCE) if in_vain else _FIRST_PATIENCE
        for host, rate in tried.items():
            speed, last = rate / ordinary, self._slow.get(host)
            del self._streaks[host]
            if speed >= _ALIKE:
                self._clear(host)
                continue
            hold = min(2 * last.hold, _LONGEST_HOLD) if last and last.probing else _FIRST_HOLD
            self._slow[host] = _Slow(max(_MARGIN * speed, _LEAST_SPEED), rate, hold)
            if host not in self._ranks:
                self._hosts.speeds[self._job, host] = self._slow[host].speed, now

    def _probe(self, seconds: float, coping: set[str]) -> None:
        """After its hold, a slow host is given more for as long as it copes."""
        for host, slow in list(self._slow.items()):
            slow.held += seconds
            if slow.held >= slow.hold and host in coping:
                slow.speed, slow.probing = _PROBE_STEP * slow.speed, True
                if slow.speed >= 1:
                    self._clear(host)

    def _clear(self, host: str) -> None:
        self._slow.pop(host, None)
        self._hosts.speeds.pop((self._job, host), None)


def _alike(one: float, other: float) -> bool:
    return _ALIKE * max(one, other) <= min(one, other)
