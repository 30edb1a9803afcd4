"""What is trained, and the file that keeps each finished run as a line."""

import re
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

RANKS, SEEDS, RATE = 8, (0, 1, 2), 200e6


class Task(NamedTuple):
    title: str
    steps: int
    batch: int
    """Samples a step, on each rank."""
    interval: int
    """Steps between two measurements of accuracy."""
    powersgd: str
    """The best setting of those tried."""

    @property
    def methods(self) -> tuple[str, ...]:
        return "float32", "float16", self.powersgd, "quarter"


TASKS = {
    "bert": Task("BERT-Tiny, fine-tuned", 120, 8, 12, "powersgd-1-2"),
    "convnet": Task("A convolutional net, from scratch", 480, 16, 40, "powersgd-16-2"),
}
_NAMES = {"float32": "Gloo, float32", "float16": "Gloo, fp16 hook", "quarter": "netsum, quarter"}


def powersgd(method: str) -> tuple[int, int] | None:
    """The rank of the approximation and the number of plain steps, of such as "powersgd-4-2"."""
    found = re.fullmatch(r"powersgd-([1-9]\d*)-([2-9]|[1-9]\d+)", method)
    return (int(found[1]), int(found[2])) if found else None


def title(method: str) -> str:
    """Raises ValueError if there is no such method."""
    if setting := powersgd(method):
        return "Gloo, PowerSGD of rank {} after {} steps".format(*setting)
    if method not in _NAMES:
        raise ValueError(f"{method!r} is none of {', '.join(_NAMES)} and powersgd-RANK-STEPS")
    return _NAMES[method]


class Run(BaseModel):
    """A whole training on links with no limit, or else its first steps, timed on limited links."""

    model: str
    method: str
    seed: int = 0
    timed_steps: int = 0
    gloo_devices: int = 1

    machine: str = ""
    accuracy: dict[int, float] = {}
    """The percentage of the held-out data that is classed rightly, after so many steps."""
    seconds: list[float] = []
    """Of each timed step."""
    step_bytes: int = 0
    """What the busiest host sent in a step, on average over the run's second half."""

    @property
    def key(self) -> tuple[str, str, int, bool, int]:
        return self.model, self.method, self.seed, bool(self.timed_steps), self.gloo_devices


def load(path: Path) -> list[Run]:
    """Raises ValueError for a damaged file."""
    lines = path.read_bytes().splitlines() if path.exists() else []
    try:
        return [Run.model_validate_json(line) for line in lines]
    except ValidationError as error:
        raise ValueError(f"{path} is not a results file: {error.errors()[0]['msg']}") from None


def save(path: Path, run: Run) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(run.model_dump_json(exclude_defaults=True) + "\n")
