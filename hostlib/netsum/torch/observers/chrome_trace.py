"""Gives the calls in a Chrome trace rows of their own.

The profiler puts an event on the row of the thread that began it. A call in the background lies
across that thread's later work there, and viewers drop or clip events that do not nest.
"""

import re
from pathlib import Path

from netsum.torch import BACKEND
from netsum_os.files import replacing

_CALL = re.compile(
    rb'\{\s*"ph": ?"X",\s*"cat": ?"user_annotation",\s*"name": ?"%b:\w+",\s*"pid": ?(?P<pid>\d+),'
    rb'\s*"tid": ?(?P<tid>\d+),\s*"ts": ?(?P<ts>[\d.]+),\s*"dur": ?(?P<dur>[\d.]+)'
    % BACKEND.encode()
)
_ROW = b'{"ph": "M", "name": "thread_name", "pid": %b, "tid": %d, "args": {"name": "%b"}},\n'
_FIRST_ROW = 1 << 22
"""Linux's threads have lower ids."""


def separate_calls(path: Path) -> None:
    """Rewrites a trace as text, since parsing a long one would take many times its size."""
    trace = path.read_bytes() if path.is_file() else b""
    if not (calls := list(_CALL.finditer(trace))):
        return
    rows, count = _rows(calls)
    with replacing(path) as file:
        file.write(memoryview(trace)[: (done := calls[0].start())])
        for row in range(count):
            file.write(_ROW % (calls[0]["pid"], _FIRST_ROW + row, BACKEND.encode()))
        for call in calls:
            file.write(memoryview(trace)[done : call.start("tid")])
            file.write(b"%d" % (_FIRST_ROW + rows[call.start()]))
            done = call.end("tid")
        file.write(memoryview(trace)[done:])


def _rows(calls: list[re.Match[bytes]]) -> tuple[dict[int, int], int]:
    """The first row that is free for each call, by its place in the text, and how many rows."""
    rows: dict[int, int] = {}
    ends: list[float] = []
    for call in sorted(calls, key=lambda call: float(call["ts"])):
        start = float(call["ts"])
        row = next((row for row, end in enumerate(ends) if end < start), len(ends))
        ends[row : row + 1] = [start + float(call["dur"])]
        rows[call.start()] = row
    return rows, len(ends)
