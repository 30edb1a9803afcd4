"""Runs backends in turns, and finds a peer's fastest setting. Every rank sees the same times."""

import statistics
from collections.abc import Sequence

from netsum_cli.bench.workload import Backend, Workload

Case = tuple[Workload, Backend]

TUNING_RUNS = 9
TUNING_SECONDS = 1.0
"""Past this, two runs of each setting have to do."""


def interleave(cases: Sequence[Case], runs: int) -> list[list[float]]:
    """Each case's times. Turns rotate, so a drift in load hits all alike."""
    times: list[list[float]] = [[] for _ in cases]
    for run in range(runs):
        for turn in range(len(cases)):
            index = (run + turn) % len(cases)
            workload, backend = cases[index]
            times[index].append(workload.run(backend))
    return times


def _fastest(workload: Workload, settings: Sequence[Backend], least_runs: int) -> Backend:
    cases = [(workload, setting) for setting in settings]
    times = interleave(cases, least_runs)
    while len(times[0]) < TUNING_RUNS and sum(map(sum, times)) * workload.calls < TUNING_SECONDS:
        times = [old + new for old, new in zip(times, interleave(cases, 1), strict=True)]
    # The lower median leaves out a first run that had to connect.
    medians = [statistics.median_low(seconds) for seconds in times]
    return settings[medians.index(min(medians))]


def best_setting(workload: Workload, trial: Workload, settings: Sequence[Backend]) -> Backend:
    """The fastest of a peer's settings.

    The default setting comes first. trial is the workload, or a smaller one on slow links.

    The winner of a smaller trial must then beat the default at full size.
    """
    if trial is workload:
        return _fastest(workload, settings, 2)
    winner = _fastest(trial, [setting for setting in settings if setting.frugal], 2)
    return winner if winner is settings[0] else _fastest(workload, [settings[0], winner], 1)
