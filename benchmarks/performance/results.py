"""The results file: for each part, its runs and the machine that made them."""

import os
import platform
import re
import statistics
from importlib import metadata
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from netsum_cli.bench.plan import Row


class Result(BaseModel):
    machine: str
    rows: list[Row] = []
    """Those of `netsum bench`."""
    samples: dict[str, list[float]] = {}
    """Any other runs, by what they measure."""
    gaps: list[str] = []
    """Why some or all of it is absent."""

    @property
    def measured(self) -> bool:
        return bool(self.rows or self.samples)

    @property
    def failed(self) -> bool:
        return any(gap.startswith("failed") for gap in self.gaps)

    def median(self, name: str) -> float:
        return statistics.median(self.samples[name])


Results = dict[str, Result]
_FILE = TypeAdapter(Results)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    parts = [
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}",
        "Linux " + ".".join(platform.release().split(".")[:2]),
        f"Python {platform.python_version()}",
    ]
    for package, name in (("torch", "PyTorch"), ("mpi4py", "mpi4py"), ("deepspeed", "DeepSpeed")):
        parts += [f"{name} {found.version}" for found in metadata.distributions(name=package)][:1]
    return ", ".join(parts)


def load(path: Path) -> Results:
    """Raises ValueError for a damaged file."""
    try:
        return _FILE.validate_json(path.read_bytes()) if path.exists() else {}
    except ValidationError as error:
        raise ValueError(f"{path} is not a results file: {error.errors()[0]['msg']}") from None


def merge(path: Path, name: str, result: Result) -> Results:
    """Replaces one part in the file, which is whole at every moment."""
    merged = load(path) | {name: result}
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    draft.write_bytes(_FILE.dump_json(merged, indent=1, exclude_defaults=True) + b"\n")
    draft.replace(path)
    return merged
