"""Shows each of a process group's calls to whichever tools are active."""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from torch.autograd import profiler

from netsum.torch import BACKEND
from netsum.torch.calls.work import Pending
from netsum.torch.carriers.gloo import leaves
from netsum.torch.observers.methods import METHODS, Method
from netsum.torch.observers.profiler import Span, unrecorded

Class = TypeVar("Class", bound=type)


class _Thread(threading.local):
    in_call = False
    """One method may call another, and the tools see only the first."""


_thread = _Thread()


def observed(kind: Class) -> Class:
    """Wraps the methods of a process group that make calls."""
    for name, method in METHODS.items():
        setattr(kind, name, _observed(getattr(kind, name), method))
    return kind


def _observed(function: Callable[..., Pending], method: Method) -> Callable[..., Pending]:
    parameters = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Pending:
        if not profiler._is_profiler_enabled or _thread.in_call:
            return function(*arguments, **named)
        given = dict(zip(parameters, arguments, strict=False)) | named
        inputs = [] if method.inputs is None else leaves(given.get(parameters[1 + method.inputs]))
        span = Span(f"{BACKEND}:{method.call}", inputs)
        try:
            _thread.in_call = True
            with unrecorded():
                work = function(*arguments, **named)
        except BaseException:
            span.end()
            raise
        finally:
            _thread.in_call = False
        work.when_ended(span.end)
        return work

    return call
