"""The process's latest collectives, in the form of PyTorch's flight recorder.

PyTorch's own takes entries only from C++, so this one is beside it, for the same analyser.
"""

import pickle
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from netsum.settings import variable
from netsum.torch.calls.work import Pending

_SIZE = "TORCH_FR_BUFFER_SIZE"
_VERSION = "2.6"
_KNOWN_BACKEND = "gloo"
"""The analyser refuses a call of any backend that is not on its list."""

_entries: "deque[Entry]" = deque(maxlen=0)
_recorders: "list[Recorder]" = []
_lock = threading.RLock()


def _described(side: str, tensors: Sequence[Tensor]) -> dict[str, Any]:
    """Several tensors stand as one row, since the analyser looks only at the first."""
    sizes = [list(tensor.shape) for tensor in tensors]
    return {
        f"{side}_sizes": sizes if len(sizes) < 2 else [[sum(each.numel() for each in tensors)]],
        f"{side}_dtypes": [str(each.dtype).removeprefix("torch.") for each in tensors[:1]],
    }


def _callers() -> list[tuple[str, str, int]]:
    """The innermost comes first."""
    found, frame = [], sys._getframe()
    while frame.f_back:
        frame = frame.f_back
        if not frame.f_globals.get("__name__", "").startswith("netsum."):
            found.append((frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno))
    return found


class Entry:
    """One collective. If it fails, it stays as started."""

    def __init__(self, facts: dict[str, Any]) -> None:
        self._facts, self._callers, self._created = facts, _callers(), time.time_ns()
        self._completed: int | None = None
        self._work: Pending | None = None

    def follow(self, work: Pending) -> None:
        self._work = work
        work.when_ended(self._look)

    def report(self) -> dict[str, Any]:
        self._look()  # A wait may return before the callback has run.
        keys = ("name", "filename", "line")
        return self._facts | {
            "frames": [dict(zip(keys, caller, strict=True)) for caller in self._callers],
            "state": "completed" if self._completed else "started",
            "retired": bool(self._completed),
            "time_created_ns": self._created,
            "time_discovered_started_ns": self._created,
            "time_discovered_completed_ns": self._completed,
        }

    def _look(self) -> None:
        if (work := self._work) and work.is_completed():
            self._completed = None if work.exception() else time.time_ns()
            self._work = None


class Recorder:
    """Numbers one group's collectives, and enters them in the process's record."""

    def __init__(self, name: str, global_ranks: Sequence[int]) -> None:
        self._name, self._id, self.calls = name, len(_recorders), 0
        self.config = {"name": name, "desc": "", "ranks": str(list(global_ranks))}
        _recorders.append(self)

    @classmethod
    def if_wanted(cls, options: Any) -> "Recorder | None":
        global _entries
        if not (text := variable(_SIZE) or "0").isdecimal():
            raise ValueError(f"{_SIZE} is a number of calls, not {text!r}")
        if not int(text):
            return None
        with _lock:
            _entries = deque(_entries, maxlen=int(text))
        return cls(options.group_id, options.global_ranks_in_group or range(options.group_size))

    def begin(
        self, description: str, call: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> Entry:
        """description is the group's."""
        with _lock:
            self.calls += 1
            self.config["desc"] = description
            facts = {
                "pg_id": self._id,
                "process_group": (self._name, description),
                "collective_seq_id": self.calls,
                "p2p_seq_id": 0,
                "op_id": self.calls,
                "is_p2p": False,
                "profiling_name": f"{_KNOWN_BACKEND}:{call}",
            }
            entry = Entry(facts | _described("input", inputs) | _described("output", outputs))
            _entries.append(entry)
        return entry

    def withdraw(self, entry: Entry) -> None:
        """Forgets a call that was refused, and which the other ranks therefore never see."""
        with _lock:
            self.calls -= 1
            if entry in _entries:
                _entries.remove(entry)


def dump() -> bytes:
    """Returns the record as a pickle. Any thread may call it, and so may a signal handler."""
    if not _recorders:
        raise RuntimeError(f"nothing is recorded unless {_SIZE} is set when a group is made")
    with _lock:
        latest, total = tuple(_entries), sum(recorder.calls for recorder in _recorders)
    numbered = enumerate(latest, total - len(latest))
    entries = [entry.report() | {"record_id": number} for number, entry in numbered]
    groups = {recorder.config["name"]: recorder.config for recorder in _recorders}
    return pickle.dumps({"version": _VERSION, "pg_config": groups, "entries": entries})
