"""The threads that run futures' callbacks.

A callback may wait for a later call, as PowerSGD's does, so it can run neither on the thread that
ends the calls nor behind another callback. On the main thread, a Ctrl-C would become the future's
error.
"""

import atexit
import os
import queue
import threading
from collections.abc import Callable

_NAME = "netsum-future"
_IDLE_SECONDS = 0.05
"""How long a thread waits for more to do. The process's exit waits as long."""

_Inbox = queue.SimpleQueue[Callable[[], object]]
_idle: list[_Inbox] = []
"""The inbox of each idle thread. Whoever takes one out of the list must put a task in it."""
os.register_at_fork(after_in_child=_idle.clear)


def start(task: Callable[[], object]) -> None:
    """Runs a task at once, on a thread that has nothing else to do."""
    try:
        _idle.pop().put(task)
    except IndexError:
        inbox: _Inbox = queue.SimpleQueue()
        inbox.put(task)
        try:
            threading.Thread(target=_serve, args=[inbox], name=_NAME, daemon=False).start()
        except RuntimeError:  # The interpreter is exiting.
            task()


def _serve(inbox: _Inbox) -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_SECONDS)()
        except queue.Empty:
            try:
                _idle.remove(inbox)
            except ValueError:  # A task is on its way.
                continue
            return
        _idle.append(inbox)


@atexit.register
def _finish() -> None:
    """Groups close at exit too, before this, and their last calls start threads of their own."""
    for thread in threading.enumerate():
        if thread.name == _NAME:
            thread.join()
