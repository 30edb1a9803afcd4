"""The all-reduce by which PyTorch's Join counts the ranks that still have inputs.

DDP's C++ reads that call's work in the next backward pass, and holds only its C++ half. Unless
the group keeps the Python half, the work loses its methods.
"""

import sys
from types import FrameType

from torch import Tensor


def counts_active_ranks(tensor: Tensor, options: object) -> bool:
    """Whether the all-reduce that this thread is making is that one."""
    if tensor.numel() != 1 or not getattr(options, "asyncOp", True):
        return False
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "notify_join_context":
        frame = frame.f_back
    return frame is not None
