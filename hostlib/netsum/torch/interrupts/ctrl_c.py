"""Ends calls whose futures are being waited for when Ctrl-C comes.

Such a wait, as at the end of DDP's backward, is in C++, where Python's handler cannot run. But
Python also writes each signal to its wakeup descriptor, and a thread reads them there.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType

from netsum.torch.interrupts import signals

GRACE_SECONDS = 0.25
"""What a call has to end by itself, which keeps the group. Meanwhile the launcher passes the signal
to the other ranks, so they see their own Ctrl-C before they hear of this one."""
_POLL_SECONDS = 0.05

_awaited: dict[object, tuple[Callable[[BaseException], None], bool]] = {}
"""For each call in progress whose future was taken: what ends it, and if the main thread did."""
_pipe: tuple[int, int] | None = None
"""It lasts as long as the process: whoever replaces a wakeup descriptor may put it back later."""


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def listen() -> None:
    """Starts reading this process's signals from Python's wakeup descriptor.

    It does nothing on any thread but the main one, or if the descriptor is taken.
    """
    global _pipe
    if not _on_main_thread():
        return
    if not _pipe:
        _pipe = os.pipe()
        os.set_blocking(_pipe[1], False)
        threading.Thread(target=_serve, args=_pipe[:1], name="netsum-ctrl-c", daemon=True).start()
    if (taken := signal.set_wakeup_fd(_pipe[1])) != -1:
        signal.set_wakeup_fd(taken)


def register(call: object, interrupt: Callable[[BaseException], None]) -> None:
    """Has interrupt called if Ctrl-C comes and this call does not end by itself."""
    _awaited[call] = interrupt, _on_main_thread()


def unregister(call: object) -> None:
    """Forgets a call that has ended."""
    _awaited.pop(call, None)


def _backward() -> FrameType | None:
    """The main thread's frame, if it is inside the autograd engine."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    return frame if frame and frame.f_code.co_name == "_engine_run_backward" else None


def _on_ctrl_c() -> None:
    stuck, taken = _backward(), [call for call, (_, main) in _awaited.copy().items() if main]
    time.sleep(GRACE_SECONDS)
    _interrupt(taken)
    # A device's own thread runs its backward pass, and may have calls yet to make.
    while stuck and _backward() is stuck:
        _interrupt(list(_awaited))
        time.sleep(_POLL_SECONDS)


def _interrupt(calls: list[object]) -> None:
    for call in calls:
        if entry := _awaited.get(call):
            entry[0](KeyboardInterrupt())


def _serve(pipe: int) -> None:
    while numbers := os.read(pipe, 512):
        # A handler of the user's may want the step to finish.
        raises = signals.handler_of(signal.SIGINT) is signal.default_int_handler
        if signal.SIGINT in numbers and raises:
            _on_ctrl_c()


def _leave_to_parent() -> None:
    """A forked child's signals are not its parent's."""
    global _pipe
    _awaited.clear()
    if _pipe:
        if (taken := signal.set_wakeup_fd(-1)) != _pipe[1]:
            signal.set_wakeup_fd(taken)
        for end in _pipe:
            os.close(end)
        _pipe = None


os.register_at_fork(after_in_child=_leave_to_parent)
