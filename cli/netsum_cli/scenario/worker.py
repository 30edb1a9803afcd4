"""One worker of a scenario: it follows its steps with the real library, and checks every sum.

The workers of all the jobs are one launch, whose RANK picks each one's orders from a folder. They
share one machine, and so one monotonic clock.
"""

import json
import os
import sys
import time
from collections import deque
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from netsum import Error, Group, Work, join
from netsum_cli.errors import FAILED, say

_POLL_SECONDS = 0.05
_HEAD_START = 0.5
"""Seconds from when the last worker is ready, in which the others notice."""


def _common_start(folder: Path, index: int, workers: int) -> float:
    """Waits for all the workers, so that starting Python is no part of any job."""
    draft = folder / f"{index}.draft"
    draft.write_text(repr(time.monotonic()))
    draft.rename(draft.with_suffix(".ready"))
    while len(ready := list(folder.glob("*.ready"))) < workers:
        time.sleep(_POLL_SECONDS)
    return max(float(path.read_text()) for path in ready) + _HEAD_START


def _follow(group: Group, steps: list[list[Any]], pattern: Any) -> int:
    """Returns the bytes that it has compared with the true sum."""
    pending: deque[tuple[int, Work[Any]]] = deque()
    sent = verified = 0
    due = time.monotonic()
    for kind, *values in steps:
        if kind == "Compute":
            # A deadline: making tensors, checking them and waking late are part of computing.
            due += values[0]
            time.sleep(max(0.0, due - time.monotonic()))
        elif kind == "Send":
            words, layer = values
            tensor = (pattern[:words] + sent) * (group.rank + 1)
            pending.append((sent, group.all_reduce(tensor, layer=layer, async_op=True)))
            sent += 1
        while kind == "Wait" and pending and pending[0][0] <= values[0]:
            number, work = pending.popleft()
            waits, total = not work.done(), work.wait()
            due = time.monotonic() if waits else due
            if (total != (pattern[: len(total)] + number) * sum(range(group.world_size + 1))).any():
                raise Error(f"job {group.job}, rank {group.rank}: tensor {number} has a wrong sum")
            verified += total.nbytes
    return verified


def main() -> int:
    folder, index = Path(sys.argv[1]), int(os.environ["RANK"])
    orders = json.loads((folder / f"{index}.orders").read_text())
    longest = max(step[1] for step in orders["steps"] if step[0] == "Send")
    # Small enough to take one word an element, as in the simulator.
    pattern = np.random.default_rng(orders["seed"]).integers(1 << 16, size=longest, dtype=np.uint32)
    start = _common_start(folder, index, int(os.environ["WORLD_SIZE"]))
    time.sleep(max(0.0, start + orders["arrival"] - time.monotonic()))
    try:
        with join(**orders["join"], hierarchy=False) as group:
            began = time.monotonic()
            verified = _follow(group, orders["steps"], pattern)
            times = {"start": start, "began": began, "ended": time.monotonic()}
            result = asdict(group.stats()) | times | {"verified": verified}
    except Error as error:
        say(str(error))
        return FAILED
    (folder / f"{index}.result").write_text(json.dumps(result))
    return 0
