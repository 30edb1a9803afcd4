"""One case in simulated time, with a real controller's tick and hosts that lag."""

from contextlib import closing, suppress
from typing import Any

import numpy as np

from benchmarks.teams.cases import (
    CALL_SECONDS,
    FALSE_HINTS,
    MEASURED,
    SETTLING,
    Case,
    Lineup,
    Speeds,
)
from netsum_protocol.wire import WORD_BYTES
from netsum_sim.contenders import BUILT_IN, DEFAULT
from netsum_sim.errors import UnfinishedError
from netsum_sim.pool.simulation import PoolSimulation
from netsum_sim.scenario import Scenario
from netsum_sim.simulation import Simulation

_WORDS = 360
_AMPLE_SLOTS = 2048
_END = SETTLING + MEASURED
_LAST_CALL = 2.0
"""Seconds for the calls that are under way at the end."""


def scenario(case: Case, lineup: Lineup) -> Scenario:
    """No job can end before the run does."""

    def kind(team: str, first_host: int, lies: bool = False) -> dict[str, Any]:
        return {
            "layers": [{"size": WORD_BYTES * case.elements, "backward": case.compute}],
            "first_host": first_host + 1,
            "team": team if lineup.weight else None,
            "false_hints": FALSE_HINTS if lies else None,
        }

    jobs = lineup.red_jobs
    reds = {f"red{n}": kind("red", case.hosts_of_red(n).start, jobs > 1) for n in range(jobs)}
    return Scenario.model_validate(
        {
            "link": case.link,
            "words": _WORDS,
            "memory": WORD_BYTES * _WORDS * (case.slots or _AMPLE_SLOTS),
            "pool": None if case.spares is None else {"spares": case.spares},
            "hosts": case.hosts(jobs),
            "teams": {"blue": {"weight": lineup.weight}} if lineup.weight else {},
            "kinds": {"blue": kind("blue", 0), **reds},
            "jobs": 1 + jobs,
            "workers": case.workers,
            "iterations": round((_END + _LAST_CALL) / CALL_SECONDS) + 1,
            "spread": 1,
            "jitter": "2ms",
            "lag": case.delay or "500us",
            "tick": "500ms",
            "known_path": False,
        }
    )


def run(case: Case, lineup: Lineup, seed: int) -> Speeds:
    chosen, contender = scenario(case, lineup), BUILT_IN[DEFAULT]
    simulation = (
        PoolSimulation(chosen, chosen.pool, contender, seed)
        if chosen.pool
        else Simulation(chosen, contender, seed)
    )
    with closing(simulation):
        with suppress(UnfinishedError):
            simulation.run(_END + _LAST_CALL)
        blue, *reds = (_speed(ends) for _, ends in sorted(simulation.iteration_ends().items()))
    return Speeds(blue, sum(reds))


def _speed(ends: list[float]) -> float:
    before, after = np.interp([SETTLING, _END], ends, range(len(ends)))
    return float(after - before) * CALL_SECONDS / MEASURED
