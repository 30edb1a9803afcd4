"""Running totals that the kernel keeps."""

import contextlib
import os
import time
from collections.abc import Iterable
from pathlib import Path

_CPUCLOCK_SCHED = 2


def process_seconds(pid: int) -> float:
    """The CPU time of all of a process's threads, by the clock of clock_getcpuclockid(3)."""
    return time.clock_gettime(~pid << 3 | _CPUCLOCK_SCHED)


def processes_in(namespaces: Iterable[str]) -> set[int]:
    """Those in the networks that these files stand for."""
    wanted, found = set(map(os.readlink, namespaces)), set()
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # It has ended, or is another user's.
            if os.readlink(f"/proc/{pid}/ns/net") in wanted:
                found.add(int(pid))
    return found


def link_bytes(interface: str, pid: int | str = "self") -> dict[str, float]:
    """Of an interface in a process's network. Frames that travel joined have one header."""
    lines = (line.partition(":") for line in Path(f"/proc/{pid}/net/dev").read_text().splitlines())
    counts = next(rest for name, _, rest in lines if name.strip() == interface).split()
    return {"received": int(counts[0]), "sent": int(counts[8])}
