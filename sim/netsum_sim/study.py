"""Many runs: each contender at each point of a sweep, over seeds."""

import math
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from statistics import fmean, stdev
from typing import Any, Literal, NamedTuple, TypeVar

from netsum_sim import contenders, sweeps, tuning
from netsum_sim.contenders import CEILING, Contender
from netsum_sim.errors import ScenarioError
from netsum_sim.outcome import Outcome
from netsum_sim.runs import simulate
from netsum_sim.scenario import Scenario
from netsum_sim.simulation import check

MAX_RUNS = 100_000
T = TypeVar("T")
Progress = Callable[[str, int, int], None]
"""Takes what is being done, how many of them are finished, and how many there are."""


class Estimate(NamedTuple):
    """A mean over seeds, with its confidence interval."""

    value: float
    interval: float | None
    """Half the width of Student's 95% interval. One seed gives none."""


def estimate(samples: Sequence[float]) -> Estimate:
    if len(samples) < 2:
        return Estimate(samples[0], None)
    from scipy.special import stdtrit

    error = stdev(samples) / math.sqrt(len(samples))
    return Estimate(fmean(samples), float(stdtrit(len(samples) - 1, 0.975)) * error)


@dataclass
class Row:
    """One contender at one point of the sweep, and its runs."""

    point: Mapping[str, str]
    """The swept keys' values."""
    policy: str
    scenario: Scenario
    contender: Contender
    tuned: Literal["here", "nearby", "no"] = "no"
    """Where its window and reminder were found best."""
    outcomes: list[Outcome] = field(default_factory=list)
    """One for each seed."""
    asked: bool = True
    """False for a ceiling that the study has added."""
    name: str = ""
    """A shorter one for figures, if policy is FILE.py:Class."""

    @property
    def untuned(self) -> bool:
        """Whether it is a baseline whose settings were not searched for in this scenario."""
        return self.contender.tune and self.tuned != "here"

    def metric(self, name: str) -> Estimate:
        return estimate([getattr(outcome, name) for outcome in self.outcomes])

    def over(self, other: "Row") -> Estimate:
        """Its mean completion time over the other's, paired by seed."""
        pairs = zip(self.outcomes, other.outcomes, strict=True)
        return estimate([mine.mean / theirs.mean for mine, theirs in pairs])


def _call(task: tuple[int, Callable[[], T]]) -> tuple[int, T]:
    return task[0], task[1]()


def _in_parallel(tasks: Sequence[Callable[[], T]], processes: int) -> Iterator[tuple[int, T]]:
    """Each task's index and result, as they end."""
    if min(processes, len(tasks)) <= 1:
        yield from map(_call, enumerate(tasks))
        return
    with multiprocessing.get_context("fork").Pool(min(processes, len(tasks)), _obey_parent) as pool:
        yield from pool.imap_unordered(_call, enumerate(tasks))


def _obey_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _rows(
    scenario: Scenario, policies: Sequence[str], sweep: Mapping[str, Sequence[str]], ceiling: bool
) -> Iterator[Row]:
    for values in product(*sweep.values()):
        point = dict(zip(sweep, values, strict=True))
        varied, entries = sweeps.at(point, scenario, policies)
        names = [entry.given for entry in entries]
        for entry in entries:
            check(varied, entry.contender)
            yield Row(point, entry.given, varied, entry.contender, name=entry.name)
        if ceiling and CEILING not in names and varied.slots < varied.ample_slots:
            contender = contenders.BUILT_IN[CEILING]
            # Baselines that send bare words can run a scenario that is too large for netsum.
            with suppress(ScenarioError):
                check(varied, contender)
                yield Row(point, CEILING, varied, contender, asked=False)


def _alike(rows: Sequence[Row]) -> list[list[Row]]:
    """Those that would give the same runs, as where another policy's parameter is swept."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        key = row.scenario.model_dump_json(exclude={"contenders"}) + repr(row.contender)
        groups.setdefault(key, []).append(row)
    return [*groups.values()]


def _nearby(row: Row, store: tuning.Store) -> tuning.Tuned | None:
    own = row.policy in row.scenario.contenders
    return None if own else store.nearest(row.scenario, row.policy)


def run(
    scenario: Scenario,
    policies: Sequence[str] = (),
    sweep: Mapping[str, Sequence[str]] | None = None,
    seeds: Sequence[int] = (0,),
    *,
    tune: tuning.Store | None = None,
    ceiling: bool = False,
    record: bool = False,
    processes: int | None = None,
    progress: Progress = lambda *_: None,
) -> list[Row]:
    """With tune, searches for the settings that it lacks. Otherwise the shipped ones are used.

    ceiling adds that contender wherever slots can run short.
    The result does not depend on the processes. Raises ScenarioError or SimulationError.
    """
    sweep, processes = sweep or {}, processes or len(os.sched_getaffinity(0))
    runs = math.prod(map(len, sweep.values())) * len(policies or scenario.policies) * len(seeds)
    if not 0 < runs <= MAX_RUNS:
        raise ScenarioError(f"a study has 1 to {MAX_RUNS:,} runs, not {runs:,}")
    rows = list(_rows(scenario, policies, sweep, ceiling))

    def each(what: str, tasks: Sequence[Callable[[], Any]]) -> Iterator[tuple[int, Any]]:
        for done, result in enumerate(_in_parallel(tasks, processes), 1):
            yield result
            progress(what, done, len(tasks))

    tunable, store = [row for row in rows if row.contender.tune], tune or tuning.Store()
    if tune:
        lacking = [row for row in tunable if not store.exact(row.scenario, row.contender)]
        searches = [
            partial(tuning.search, r.scenario, r.policy, r.contender, _nearby(r, store))
            for r, *_ in _alike(lacking)
        ]
        for _, found in each("searches", searches):
            store.add(found)
    for row in tunable:
        exact = store.exact(row.scenario, row.contender)
        if found := exact or _nearby(row, store):
            row.contender, row.tuned = found.apply(row.contender), "here" if exact else "nearby"

    groups = _alike(rows)
    tasks = [
        partial(simulate, row.scenario, row.contender, seed, record=record)
        for row, *_ in groups
        for seed in seeds
    ]
    for index, outcome in sorted(each("runs", tasks)):
        for row in groups[index // len(seeds)]:
            row.outcomes.append(outcome)
    return rows
