"""Tests wait for conditions, never for a time."""

import time


def until(condition, timeout=60, pause=0.01):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause)
