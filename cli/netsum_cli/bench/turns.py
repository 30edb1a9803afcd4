"""Runs backends in turns, and finds a peer's fastest setting. Every rank sees the same times."""

import statistics
from collections.abc import Sequence

from netsum_cli.bench.backend import Backend
from netsum_cli.bench.workload import Run, Workload

Case = tuple[Workload, Backend]

TUNING_RUNS = 7
TUNING_SECONDS = 0.5
"""Past this, two runs of each setting have to do."""
_HOPELESS = 2.0
"""After two runs, a setting that takes this many times as long as the best is dropped."""


def interleave(cases: Sequence[Case], runs: int) -> list[list[Run]]:
    """Each case's runs. Turns rotate, so a drift in load hits all alike."""
    done: list[list[Run]] = [[] for _ in cases]
    for run in range(runs):
        for turn in range(len(cases)):
            index = (run + turn) % len(cases)
            workload, backend = cases[index]
            done[index].append(workload.run(backend))
    return done


def _fastest(workload: Workload, settings: Sequence[Backend], least_runs: int) -> Backend:
    if len(settings) == 1:
        return settings[0]
    times: dict[Backend, list[float]] = {setting: [] for setting in settings}
    spent = 0.0

    def typical(setting: Backend) -> float:
        # The lower median leaves out a first run that had to connect.
        return statistics.median_low(times[setting])

    for turn in range(1, TUNING_RUNS + 1):
        for setting, seconds in times.items():
            run = workload.run(setting)
            seconds.append(run.seconds)
            spent += run.seconds * run.repeats
        if turn >= least_runs:
            bound = _HOPELESS * min(map(typical, times))
            times = {setting: times[setting] for setting in times if typical(setting) <= bound}
            if len(times) == 1 or spent >= TUNING_SECONDS:
                break
    return min(times, key=typical)


def best_setting(workload: Workload, trial: Workload, settings: Sequence[Backend]) -> Backend:
    """The fastest of a peer's settings.

    The default setting comes first. trial is the workload, or a smaller one on slow links.
    The winner of a smaller trial must then beat the default at full size.
    """
    winner = _fastest(trial, [each for each in settings if each.frugal or trial is workload], 2)
    winner = _fastest(trial, [winner, *winner.variants], 2)
    if trial is workload or winner is settings[0]:
        return winner
    return _fastest(workload, [settings[0], winner], 1)
