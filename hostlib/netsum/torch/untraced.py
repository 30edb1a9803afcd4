"""Keeps torch.compile out of the backend's Python, as it is out of other backends' C++.

torch.compiler.disable does the same, but it imports the compiler, which takes seconds.
"""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

import torch

Class = TypeVar("Class", bound=type)
_frames: Any = torch._C._dynamo.eval_frame
set_compiler = _frames.set_eval_frame
"""Sets this thread's compiler, which may be None, and returns the one before."""


def _untraced(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*arguments: Any, **named: Any) -> Any:
        compiler = set_compiler(None)
        try:
            return method(*arguments, **named)
        finally:
            set_compiler(compiler)

    return hidden(call)


def hidden(call: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a wrapper that turns the compiler off, which must neither inline nor compile it."""
    wrapper: Any = call
    wrapper._torchdynamo_disable = True
    if hasattr(_frames, "skip_code"):  # Before PyTorch 2.7.
        _frames.skip_code(wrapper.__code__)
    else:
        skip, default = _frames._FrameAction.SKIP, _frames._FrameAction.DEFAULT
        _frames.set_code_exec_strategy(wrapper.__code__, _frames._FrameExecStrategy(skip, default))
    return call


def untraced(kind: Class) -> Class:
    """Hides a class's constructor and its overrides of PyTorch's methods from torch.compile."""
    for name, method in list(vars(kind).items()):
        overrides = isinstance(method, FunctionType) and hasattr(kind.__base__, name)
        if overrides and not hasattr(method, "_torchdynamo_disable"):
            setattr(kind, name, _untraced(method))
    return kind
