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


def _untraced(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*arguments: Any, **named: Any) -> Any:
        compiler = _frames.set_eval_frame(None)
        try:
            return method(*arguments, **named)
        finally:
            _frames.set_eval_frame(compiler)

    # The compiler must neither inline the wrapper nor take it for a function to compile.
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
        if isinstance(method, FunctionType) and hasattr(kind.__base__, name):
            setattr(kind, name, _untraced(method))
    return kind
