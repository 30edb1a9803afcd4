"""Keeps what a signal handler raises, such as KeyboardInterrupt, from becoming a RuntimeError.

At the end of a backward pass, DDP's C++ calls PyTorch's Python to find the tensors in each future
that Python made. A signal that came during the wait is handled there, and C++ replaces whatever is
raised there with an error of its own. So for such a pass the handlers are put off until that
function has returned.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import functools
import signal
import threading
from collections.abc import Callable
from types import FrameType

import torch

_STOPPING = [
    signal.Signals[f"SIG{name}"] for name in ("INT", "TERM", "HUP", "USR1", "USR2", "ALRM")
]
_OTHERS = [int(number) for number in signal.valid_signals() - {signal.SIGINT, signal.SIGCHLD}]
"""The handler of SIGCHLD is the data loader's, which only raises."""
_protected_pass = -1


class _Deferring:
    """A signal handler that calls another, except inside PyTorch's _extract_tensors."""

    def __init__(self, handler: Callable[[int, FrameType | None], object]) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        caller = frame
        while caller and caller.f_code.co_name != "_extract_tensors":
            caller = caller.f_back
        if caller is None:
            try:
                self.handler(number, frame)
            except BaseException:
                _restore()  # The pass will not reach its end.
                raise
        else:
            # It goes with the frame. Its finalizer has no Python, in which the handler would run.
            again = staticmethod(functools.partial(_thread.interrupt_main, signal.Signals(number)))
            caller.f_locals[f"signal {number}"] = type("Pending", (), {"__del__": again})()


def handler_of(number: int) -> object:
    """Returns the handler that the program set for a signal, even while it is deferred."""
    handler = signal.getsignal(number)
    return handler.handler if isinstance(handler, _Deferring) else handler


def may_run_a_handler() -> bool:
    """Whether a signal could run the program's own code on this thread, in the middle of a wait."""
    if threading.current_thread() is not threading.main_thread():
        return False
    look_up = _signal.getsignal  # signal.getsignal would take longer than a small collective.
    on_ctrl_c = look_up(signal.SIGINT)
    replaced = callable(on_ctrl_c) and on_ctrl_c is not signal.default_int_handler
    return replaced or any(map(callable, map(look_up, _OTHERS)))


def protect_backward() -> None:
    """Defers signal handlers as above, for the backward pass that the main thread is running.

    Anywhere else it does nothing.
    """
    global _protected_pass
    current = torch._C._current_graph_task_id()
    if current in (-1, _protected_pass) or threading.current_thread() != threading.main_thread():
        return
    _protected_pass = current
    for number in _STOPPING:
        if callable(handler := signal.getsignal(number)) and not isinstance(handler, _Deferring):
            signal.signal(number, _Deferring(handler))
    # DDP has yet to queue its own callback. One that a callback queues comes after it.
    queue = torch.autograd.Variable._execution_engine.queue_callback
    queue(functools.partial(queue, _restore))


def _restore() -> None:
    if threading.current_thread() == threading.main_thread():
        for number in _STOPPING:
            if isinstance(handler := signal.getsignal(number), _Deferring):
                signal.signal(number, handler.handler)
