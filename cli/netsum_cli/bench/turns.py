"""Runs backends in turns, and finds a peer's fastest setting. Every rank sees the same times."""

import statistics
from collections.abc import Sequence

from netsum_cli.bench.workload import Backend, Workload

Case = tuple[Workload, Backend]

TUNING_RUNS = 5
TRIAL_RUNS = 2


def interleave(cases: Sequence[Case], runs: int) -> list[list[float]]:
    """Each case's times. Turns rotate, so a drift in load hits all alike."""
    times: list[list[float]] = [[] for _ in cases]
    for run in range(runs):
        for turn in range(len(cases)):
            index = (run + turn) % len(cases)
            workload, backend = cases[index]
            times[index].append(workload.run(backend))
    return times


def _fastest(workload: Workload, settings: Sequence[Backend], runs: int) -> Backend:
    """The lower median leaves out a first run that had to connect."""
    times = interleave([(workload, setting) for setting in settings], runs)
    medians = [statistics.median_low(seconds) for seconds in times]
    return settings[medians.index(min(medians))]


def best_setting(workload: Workload, trial: Workload, settings: Sequence[Backend]) -> Backend:
    """The default setting comes first. trial is the workload, or a smaller one on slow links.

    The winner of a smaller trial must then beat the default at full size.
    """
    if trial is workload:
        return _fastest(workload, settings, TUNING_RUNS)
    winner = _fastest(trial, [setting for setting in settings if setting.frugal], TRIAL_RUNS)
    return winner if winner is settings[0] else _fastest(workload, [settings[0], winner], 1)
