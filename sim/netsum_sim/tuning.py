"""The search for each baseline's best window and reminder, and the store of what it found."""

import hashlib
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from netsum_os.files import write_whole
from netsum_sim import contenders
from netsum_sim.contenders import Contender
from netsum_sim.errors import ScenarioError, UnfinishedError
from netsum_sim.runs import simulate
from netsum_sim.scenario import Scenario

SHIPPED = Path(__file__).parent / "tuned.json"
SEEDS = (1_000_000,)
"""Apart from those that results are reported on."""
WINDOWS = (0.125, 0.25, 0.5, 0.75, 1.0, 1.4, 2.0, 2.8, 4.0, 8.0, 16.0)
REMINDERS = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0)
_WORTH_A_ROUND = 0.005
_WORTH_ADAPTING = 0.03
"""With no tracker, the engine's own window collapses on some seeds, so it loses a near tie."""

Setting = tuple[float | None, float | None]
"""A window and a reminder, in round trips. No window means the engine's own."""


class Tuned(BaseModel):
    """The result of one search."""

    key: str
    contender: str
    room: float
    """The slots for each job, in round trips at the link's rate."""
    best: Setting
    trials: list[tuple[float | None, float | None, float | None]]
    """Each setting that was tried, and its mean seconds. None was given up as far worse."""

    def apply(self, contender: Contender) -> Contender:
        window, reminder = self.best
        return contender.model_copy(
            update={"window": window, "reminder": contender.reminder and reminder}
        )


_FILE = TypeAdapter(list[Tuned])


def _key(scenario: Scenario, contender: Contender) -> str:
    """A setting carries over to another scale or tick, a longer run, and a trace's other days."""
    keys = ("scale", "iterations", "policies", "contenders", "resample", "interval", "tick")
    ignored: dict[str, Any] = dict.fromkeys(keys, True) | {"trace": {"start"}}
    text = scenario.model_dump_json(exclude=ignored, exclude_defaults=True)
    text += contender.model_dump_json(exclude_defaults=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _room(scenario: Scenario) -> float:
    return round(max(1, scenario.slots) / len(scenario.job_kinds) / scenario.path_chunks, 4)


def descend(cost: Callable[[Setting], float], start: Setting) -> Setting:
    """Moves one value at a time, by a place on its grid, while a round of that gains enough."""

    def near(grid: Sequence[float], value: float | None) -> Sequence[float]:
        if value is None:
            return ()
        at = min(range(len(grid)), key=lambda index: abs(grid[index] - value))
        return grid[max(0, at - 1) : at + 2]

    best = start
    while True:
        before = best
        best = min([best, *((window, best[1]) for window in near(WINDOWS, best[0]))], key=cost)
        best = min([best, *((best[0], timer) for timer in near(REMINDERS, best[1]))], key=cost)
        if cost(best) >= cost(before) * (1 - _WORTH_A_ROUND):
            own = (None, best[1])
            return own if cost(own) < cost(best) * (1 - _WORTH_ADAPTING) else best


def search(scenario: Scenario, name: str, contender: Contender, near: Tuned | None = None) -> Tuned:
    """For the least mean completion time. It starts from what was best nearby, if anything."""
    seconds: dict[Setting, float] = {}
    limit: float | None = None

    def cost(setting: Setting) -> float:
        nonlocal limit
        if setting not in seconds:
            trial = contender.model_copy(update={"window": setting[0], "reminder": setting[1]})
            try:
                outcomes = [simulate(scenario, trial, seed, limit) for seed in SEEDS]
            except UnfinishedError:
                seconds[setting] = math.inf
            else:
                seconds[setting] = fmean(outcome.mean for outcome in outcomes)
                limit = min(limit or math.inf, 1.5 * max(outcome.end for outcome in outcomes))
        return seconds[setting]

    start = near.apply(contender) if near else contender
    best = descend(cost, (start.window or 1.4, start.reminder))
    return Tuned(
        key=_key(scenario, contender),
        contender=name,
        room=_room(scenario),
        best=best,
        trials=[(*at, round(s, 7) if s < math.inf else None) for at, s in seconds.items()],
    )


class Store:
    """The settings in a file, which need not exist yet."""

    def __init__(self, path: Path = SHIPPED) -> None:
        self._path = path
        try:
            self._entries = _FILE.validate_json(path.read_bytes()) if path.exists() else []
        except OSError as error:
            raise ScenarioError(f"{path}: {error.strerror}") from None
        except ValidationError:
            raise ScenarioError(f"{path} is not a file that --tune wrote") from None

    def exact(self, scenario: Scenario, contender: Contender) -> Tuned | None:
        key = _key(scenario, contender)
        return next((entry for entry in self._entries if entry.key == key), None)

    def nearest(self, scenario: Scenario, name: str) -> Tuned | None:
        """What was best for it, or its kin, where jobs had most nearly as many slots."""
        own = [e for kin in contenders.kin(name) for e in self._entries if e.contender == kin]
        return min(own, key=lambda entry: abs(math.log(entry.room / _room(scenario))), default=None)

    def add(self, entry: Tuned) -> None:
        self._entries.append(entry)
        self._entries.sort(key=lambda entry: (entry.contender, entry.room, entry.key))
        lines = ",\n".join(entry.model_dump_json() for entry in self._entries)
        try:
            write_whole(self._path, f"[\n{lines}\n]\n".encode())
        except OSError as error:
            raise ScenarioError(f"{self._path}: {error.strerror}") from None
