"""A call's feedback: the remainders that its rank has yet to send. docs/numbers.md explains it."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from netsum.codec.dtypes import Array


@contextmanager
def used_up(feedback: Array | None) -> Iterator[Array | None]:
    """Gives the feedback for an exact sum to add to its input, or None if it is all zeros.

    Enter it when the call is about to run. The feedback is zeroed unless the body raises.
    """
    # The largest of its bits is found twice as quickly as any() finds a float that is not zero.
    if feedback is None or not feedback.view(np.uint32).max(initial=0):
        yield None
        return
    yield feedback
    feedback[...] = 0
