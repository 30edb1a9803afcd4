"""Real models' layers, in the buckets that data-parallel training sums them in."""

import csv
from functools import cache
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parent / "architectures"
PARAMETER_BYTES = 4


class Bucket(NamedTuple):
    """Consecutive layers whose gradients are summed together."""

    parameters: int
    operations: int
    """Floating-point operations in a forward pass of one sample."""


def names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.csv"))


@cache
def buckets(name: str, size: int) -> tuple[Bucket, ...]:
    """From the input on. As in DDP, they fill from the output, and each closes at size bytes."""
    with (FOLDER / f"{name}.csv").open(newline="") as file:
        layers = list(csv.DictReader(file))
    found: list[Bucket] = []
    for layer in reversed(layers):
        is_open = found and found[-1].parameters * PARAMETER_BYTES < size
        parameters, operations = found.pop() if is_open else (0, 0)
        found.append(
            Bucket(parameters + int(layer["parameters"]), operations + int(layer["operations"]))
        )
    return tuple(reversed(found))
