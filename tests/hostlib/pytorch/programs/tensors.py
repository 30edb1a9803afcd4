"""What every collective does to a tensor apart from its result: nothing."""

import contextlib
import gc
import time

import calls
import torch
import torch.distributed as dist
from matrix import ramp
from torch.multiprocessing.reductions import StorageWeakRef

import netsum

VIEWS = {
    "columns": lambda base: base[:3, ::2],
    "transposed": lambda base: base.t()[:3],
    "the first columns": lambda base: base[:3, :4],
}


def strides(rank):
    for name in calls.NAMES:
        for kind, view in VIEWS.items():
            bases = [ramp(rank + salt, 8, 8) % 7 + 1 for salt in (0, 3)]
            expected, dense = [b.clone() for b in bases], [view(b).contiguous() for b in bases]
            calls.wait(calls.start(name, *dense))
            for base, result in zip(expected, dense, strict=True):
                view(base).copy_(result)
            calls.wait(calls.start(name, *map(view, bases)))
            assert all(map(torch.equal, bases, expected)) or not calls.defined(name), (name, kind)


def untouched(rank):
    for name in calls.NAMES:
        for dtype in (torch.float32, torch.bfloat16):
            pair = [torch.ones(3, 4, dtype=dtype) for _ in range(2)]
            weight = torch.ones(3, 4, dtype=dtype, requires_grad=True)
            loss = (weight * pair[0] * pair[1]).sum()
            calls.wait(calls.start(name, *pair))
            loss.backward()  # It would refuse tensors of a later version.
            for tensor in pair:
                tensor.resize_(99)
                tensor.untyped_storage().resize_(0)
        with torch.inference_mode():
            calls.wait(calls.start(name, torch.ones(3, 4), torch.ones(3, 4)))


def freed(rank):
    def made(name, future, width=500):
        pair = [torch.ones(3, width) for _ in range(2)]
        with contextlib.suppress(netsum.MismatchError):
            works = calls.start(name, *pair)
            if future:
                works[0].get_future().then(lambda done: done.value()).wait()
            calls.wait(works)
        return [StorageWeakRef(tensor.untyped_storage()) for tensor in pair]

    gc.disable()
    try:
        cases = [(name, False) for name in calls.NAMES]
        cases += [(name, True) for name in calls.NAMES if name != "send and recv"]
        for case in [*cases, ("all_reduce SUM", False, 500 + rank)]:
            storages, deadline = made(*case), time.monotonic() + 10
            # The thread that ended the call lets go a moment after the wait has returned.
            while not all(storage.expired() for storage in storages):
                assert time.monotonic() < deadline, case
                time.sleep(0.001)
    finally:
        gc.enable()
    dist.barrier()
