"""Shows each of a process group's calls to whichever tools are active."""

import functools
import inspect
import threading
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any, TypeVar

from torch._C import _len_torch_dispatch_stack as active_modes
from torch.autograd import profiler

from netsum import errors
from netsum.torch import BACKEND
from netsum.torch.calls.work import Pending
from netsum.torch.carriers.gloo import leaves
from netsum.torch.observers import modes
from netsum.torch.observers.methods import METHODS, Method
from netsum.torch.observers.profiler import profiled
from netsum.torch.untraced import hidden, set_compiler

Class = TypeVar("Class", bound=type)


class _Thread(threading.local):
    in_call = False
    """One method may call another, and the tools see only the first."""


_thread = _Thread()


def observed(kind: Class) -> Class:
    """Wraps the methods that make calls, for a process group with a `recorder` that may be None."""
    for name, method in METHODS.items():
        setattr(kind, name, _observed(name, getattr(kind, name), method))
    return kind


def _observed(name: str, function: Callable[..., Pending], method: Method) -> Callable[..., Any]:
    parameters = list(inspect.signature(function).parameters)[1:]

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        # It does the work of untraced too, since a second wrapper would cost each call 1 µs.
        compiler = set_compiler(None)
        try:
            watched = profiler._is_profiler_enabled or arguments[0].recorder or active_modes()
            if watched and not _thread.in_call:
                return show(arguments[0], arguments[1:], named)
            return function(*arguments, **named)
        finally:
            set_compiler(compiler)

    def show(group: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        given = dict(zip(parameters, arguments, strict=False)) | named
        inputs, outputs = (
            [] if place is None else leaves(given.get(parameters[place]))
            for place in (method.inputs, method.outputs)
        )
        make = partial(_alone, partial(function, group, *arguments, **named))
        if group.recorder and method.collective:
            make = partial(_recorded, make, group, method.call, inputs, outputs)
        if profiler._is_profiler_enabled:
            make = partial(profiled, make, f"{BACKEND}:{method.call}", inputs)
        if not active_modes():
            return make()
        if method.plain:
            op = methodcaller(method.plain, *arguments[: 1 + (method.inputs or 0)])
        else:
            op = methodcaller(name, *arguments, **named)
        return modes.through_modes(group, op, make)

    return hidden(call)


def _alone(make: Callable[[], Pending]) -> Pending:
    try:
        _thread.in_call = True
        return make()
    finally:
        _thread.in_call = False


def _recorded(make: Callable[[], Pending], group: Any, *call: Any) -> Pending:
    entry = group.recorder.begin(group.group_desc, *call)
    try:
        work = make()
    except (TypeError, ValueError) as error:
        if not isinstance(error, errors.Error):
            group.recorder.withdraw(entry)
        raise
    entry.follow(work)
    return work
