"""A call's feedback: the remainders that its rank has yet to send. docs/numbers.md explains it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from netsum.collectives.calls import Call


@contextmanager
def taken_in(call: Call) -> Iterator[Call]:
    """Gives the call with its feedback added to its input, for a backend whose sums are exact.

    Enter it when the call is about to run. The feedback is zeroed unless the body raises.
    """
    # The largest of its bits is found twice as quickly as any() finds a float that is not zero.
    if call.feedback is None or not call.feedback.view(np.uint32).max(initial=0):
        yield call
        return
    tensor = call.inputs[0]
    with np.errstate(over="ignore", invalid="ignore"):
        total = np.asarray(tensor + call.feedback.reshape(tensor.shape), tensor.dtype)
    yield replace(call, inputs=(total,), feedback=None)
    call.feedback[...] = 0
