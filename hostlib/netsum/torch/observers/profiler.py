"""A call's event in PyTorch's profiler, which lasts until the call has really ended."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.autograd import profiler
from torch.futures import Future

from netsum.torch.calls import callbacks
from netsum.torch.calls.work import Pending
from netsum.torch.observers.chrome_trace import separate_calls

_recording: Any = torch.autograd
_open: "set[_Span]" = set()
_changing = threading.RLock()
"""Keeps another thread's event from beginning while a profile ends."""


def profiled(make: Callable[[], Pending], name: str, inputs: Sequence[Tensor]) -> Pending:
    """Makes a call. Its own ops stay out of the profile, so one that Gloo carries is there once."""
    span = _Span(name, inputs)
    try:
        _recording._enable_record_function(False)
        work = make()
    except BaseException:
        span.end()
        raise
    finally:
        _recording._enable_record_function(True)
    work.when_ended(span.end)
    return work


@contextlib.contextmanager
def profiled_block(name: str) -> Iterator[None]:
    """A blocking call. Gloo's events stay out of the profile, since they may outlast it."""
    if not profiler._is_profiler_enabled:
        yield
        return
    span = _Span(name, ())
    try:
        _recording._enable_record_function(False)
        yield
    finally:
        _recording._enable_record_function(True)
        span.end()


class _Span:
    """An event that has begun. Any thread may end it, and more than one may try."""

    def __init__(self, name: str, inputs: Sequence[Tensor]) -> None:
        self._thread, self._lock = threading.get_ident(), threading.Lock()
        self._ended = threading.Event()
        self._trigger: Future[None] = Future()
        # The profiler's state is this thread's. Only this op carries it to the one that ends it.
        end_on = torch.ops.profiler._call_end_callbacks_on_jit_fut._RecordFunction
        with _changing:
            _wrap_the_profiler()
            _open.add(self)
            end_on(_recording._record_function_with_args_enter(name, *inputs), self._trigger)

    def end(self) -> None:
        """The profiler takes an event for a call in the background if another thread ends it."""
        if threading.get_ident() != self._thread:
            self._end_here()
        else:
            callbacks.start(self._end_here)
            self._ended.wait()

    def _end_here(self) -> None:
        with self._lock:
            if not self._ended.is_set():
                self._trigger.set_result(None)
                _open.discard(self)
                self._ended.set()


@functools.cache
def _wrap_the_profiler() -> None:
    """PyTorch has no hook at the end of a profile, or at its export."""
    module: Any = profiler
    disable, export = module._disable_profiler, module.profile.export_chrome_trace

    @functools.wraps(disable)
    def end_spans_and_disable(*arguments: Any, **named: Any) -> Any:
        # An event that outlasted its profile would write its end to freed memory.
        with _changing:
            for span in tuple(_open):
                span.end()
            return disable(*arguments, **named)

    @functools.wraps(export)
    def export_with_rows(profile: Any, path: str, *arguments: Any, **named: Any) -> None:
        export(profile, path, *arguments, **named)
        with contextlib.suppress(OSError, MemoryError):  # The trace stays as PyTorch wrote it.
            separate_calls(Path(path))

    module._disable_profiler = end_spans_and_disable
    module.profile.export_chrome_trace = export_with_rows
