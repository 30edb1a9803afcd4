"""The studies behind docs/simulator.md."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from netsum_sim import scenario, study, tuning
from netsum_sim.contenders import COMPARED, Contender
from netsum_sim.report import Record, records
from netsum_sim.trace import philly

Sweep = Mapping[str, Sequence[str]]

_SMALL: Sweep = {"scale": ["0.125"], "iterations": ["1"]}
_SHORT: Sweep = {**_SMALL, "memory": ["256KiB"], "lag": ["3us"]}
"""A power of two of slots, so that no contender loses any to rounding."""
_UNSEEN = str(Path(__file__).with_name("unseen.yaml"))
_SWEPT = ("static", "fcfs", "dsa", "always", "netsum")
_ABLATION = (
    *("dsa-no-preemption", "dsa-tracker", "dsa-shared", "dsa-tracker-shared"),
    *("dsa-windows", "netsum-no-windows", "netsum"),
)
_CANDIDATES = {
    "least_window=0.75": Contender(parameters={"least_window": 0.75}, openings=True),
    "least_window=1.4": Contender(parameters={"least_window": 1.4}, openings=True),
    "least_span=100": Contender(parameters={"least_span": 100}, openings=True),
    "layer_cap=0": Contender(parameters={"layer_cap": 0}, openings=True),
    "contest=always": Contender(parameters={"contest": "always"}, openings=True),
    "hashed=true": Contender(parameters={"hashed": True}, openings=True),
}


@dataclass(frozen=True)
class Study:
    scenario: str
    sweep: Sweep = field(default_factory=dict)
    policies: Sequence[str] = COMPARED
    seeds: Sequence[int] = range(3)
    tune: bool = False
    """Searches for the baselines' settings here, if the shipped file lacks them."""
    ceiling: bool = True

    def run(self, search: bool, processes: int | None, progress: study.Progress) -> list[Record]:
        chosen = scenario.load(self.scenario).model_copy(update={"contenders": _CANDIDATES})
        rows = study.run(
            chosen,
            self.policies,
            self.sweep,
            self.seeds,
            tune=tuning.Store() if self.tune and search else None,
            ceiling=self.ceiling,
            processes=processes,
            progress=progress,
        )
        return records(rows)


def _pool(name: str, workers: int, spares: Sequence[int]) -> Study:
    sweep = {"workers": [str(workers)], "iterations": ["1"], "pool.spares": [*map(str, spares)]}
    return Study(name, sweep, (), [0], ceiling=False)


POOLS = {
    "pool-8": _pool("pool", 8, (0, 2, 4, 8)),
    "pool-32": _pool("pool", 32, (0, 8, 16, 32)),
    "pool-128": _pool("pool-wide", 128, (0, 16, 32, 64, 128)),
}
"""One seed is enough, since nothing in them is drawn but the tensors."""
_ON_TRACE = ("static", "fcfs", "dsa", "always", "fair", "netsum")
_UNHINTED = ("dsa", "fair", "netsum")
_NO_HINTS: Sweep = {"hints": ["false"]}
_HELD_OUT: Sweep = {"trace.start": [f"{window.start:%F}" for window in philly.HELD_OUT]}
TRACES = {
    "philly-tuning": Study("philly", {}, _ON_TRACE, [0], tune=True),
    "philly-tuning-no-hints": Study("philly", _NO_HINTS, _UNHINTED, [0], tune=True),
    "philly": Study("philly", _HELD_OUT, _ON_TRACE, [0]),
    "philly-no-hints": Study(
        "philly", {**_HELD_OUT, **_NO_HINTS}, ("dsa", "netsum"), [0], ceiling=False
    ),
}
"""Nothing is searched for on a held-out window: it takes the tuning window's settings. Hints do not
move the ceiling, since its jobs meet neither in slots nor on links."""
STUDIES = {
    **TRACES,
    "philly-ablation": Study("philly", {}, ("netsum-no-windows", "least_span=100", "netsum"), [0]),
    "paper": Study("dsa", _SMALL, tune=True),
    "paper-openings": Study("dsa", {**_SMALL, "openings": ["true"]}, _SWEPT),
    "short": Study("dsa", _SHORT, tune=True),
    "short-prompt": Study("dsa", {**_SHORT, "lag": ["0"]}, tune=True),
    "ablation": Study("dsa", _SHORT, _ABLATION, tune=True),
    "shared": Study("shared", tune=True),
    "smoke": Study("smoke", tune=True),
    "models": Study("models", policies=_SWEPT, seeds=[0]),
    "unseen": Study(_UNSEEN, {"hosts": ["23", "12"]}, tune=True),
    "mixes": Study("dsa", {**_SMALL, "mix": ["a", "b"]}, _SWEPT, tune=True),
    "memory": Study("dsa", {**_SHORT, "memory": ["64KiB", "1MiB"]}, _SWEPT, tune=True),
    "jobs": Study("dsa", {**_SHORT, "jobs": ["4", "16"]}, _SWEPT, tune=True),
    "workers": Study("dsa", {**_SHORT, "workers": ["2", "16"]}, _SWEPT, tune=True),
    "jitter": Study("dsa", {**_SHORT, "jitter": ["0", "1ms"]}, _SWEPT, tune=True),
    "candidates": Study("dsa", _SHORT, (*_CANDIDATES, "netsum"), range(100, 103)),
    "whole": Study("dsa", seeds=[0]),
    **POOLS,
}
