"""Reads a cluster's trace, in the columns that the Philly trace is published in."""

import csv
import math
from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO, TypeVar

from netsum_protocol.units import folded

T = TypeVar("T")
_NEEDED = ("timestamp", "duration", "num_gpus")
_LINES_TO_HEADER = 20


class Record(NamedTuple):
    """One job of a trace."""

    submitted: datetime
    seconds: float
    gpus: int
    cluster: str
    """The virtual cluster: a team's part of the machines."""


def parse_moment(text: str) -> datetime:
    """A time with a zone is moved to UTC."""
    try:
        moment = datetime.fromisoformat(text.strip().replace("/", "-"))
        return moment.astimezone(timezone.utc).replace(tzinfo=None) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text[:40]!r} is not a time with the year first, such as 2017-10-04 13:30:00"
        ) from None


def _number(text: str, whole: bool = False) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf or (whole and number % 1):
        wanted = "a whole number such as 8" if whole else "a number of seconds such as 2951.5"
        raise ValueError(f"{text[:40]!r} is not {wanted}")
    return number


def _cell(row: dict[str, str], column: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(row.get(column, ""))
    except ValueError as error:
        raise ValueError(f"{column}: {error}") from None


def _record(row: dict[str, str]) -> Record:
    return Record(
        _cell(row, "timestamp", parse_moment),
        _cell(row, "duration", _number),
        int(_cell(row, "num_gpus", lambda text: _number(text, whole=True))),
        row.get("cluster", "").strip(),
    )


def _header(path: Path, file: TextIO) -> tuple[int, str, list[str]]:
    """Its line, delimiter and names. A title or a credit may stand above it."""
    for line, text in enumerate(islice(file, _LINES_TO_HEADER), 1):
        for delimiter in ",;\t":
            cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
            names = [folded("_".join(cell.split())) for cell in cells]
            if set(_NEEDED) <= set(names):
                if twice := [name for name in (*_NEEDED, "cluster") if names.count(name) > 1]:
                    raise ValueError(f"{path}:{line}: two columns are named {twice[0]}")
                return line, delimiter, names
    raise ValueError(f"{path}: it has no header with the columns {', '.join(_NEEDED)}")


def _records(path: Path, file: TextIO) -> Iterator[Record]:
    above, delimiter, names = _header(path, file)
    rows = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
    least = 1 + max(at for at, name in enumerate(names) if name)
    try:
        for cells in rows:
            if not "".join(cells).strip():
                continue
            if len(cells) < least or any(cells[len(names) :]):
                raise csv.Error(f"it has {len(cells)} values, and the header has {least}")
            yield _record(dict(zip(names, cells, strict=False)))
    except UnicodeDecodeError:
        raise
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}:{above + rows.line_num}: {error}") from None


@lru_cache(maxsize=4)
def read(path: Path) -> tuple[Record, ...]:
    """In order of submission. Raises ValueError."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            found = tuple(sorted(_records(path, file)))
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    except (UnicodeDecodeError, csv.Error):
        raise ValueError(f"{path}: it is not text in UTF-8; save it as CSV in UTF-8") from None
    if not found:
        raise ValueError(f"{path}: it has no jobs")
    return found
