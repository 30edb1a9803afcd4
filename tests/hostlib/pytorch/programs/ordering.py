"""Calls that are queued behind others on the same tensors, and are waited for only afterwards."""

import contextlib

import calls
import pytest
import torch
import torch.distributed as dist
from matrix import ramp, ramp_sum


@contextlib.contextmanager
def held_back(rank, gloo):
    """No collective of the block can end before rank 0 has made all its calls."""
    go = torch.zeros(1)
    if rank == 2:
        dist.recv(go, 0, gloo)
    yield
    if rank == 0:
        dist.send(go, 2, gloo)


def collectives(rank, gloo):
    def pair(stride):
        return [(ramp(rank + salt, 3, 40 * stride) % 5 + 1)[:, ::stride] for salt in (0, 7)]

    for first in ("all_reduce SUM", "all_reduce PRODUCT"):
        for name in calls.NAMES:
            for stride in (1, 2):
                a, b = expected = pair(stride)
                calls.wait(calls.start(first, a, b))
                calls.wait(calls.start(name, a, b))
                calls.wait(calls.start("broadcast", b, a))

                a, b = found = pair(stride)
                # A send waits for its tensor, so nothing can be held back until it returns.
                sends = name == "send and recv"
                with contextlib.nullcontext() if sends else held_back(rank, gloo):
                    works = calls.start(first, a, b) + calls.start(name, a, b)
                    works += calls.start("broadcast", b, a)
                calls.wait(works[::-1])
                same = all(map(torch.equal, found, expected))
                assert same or not calls.defined(name), (first, name, stride)


def transfers(rank, gloo):
    after, before = (rank + 1) % 3, (rank - 1) % 3

    # A receive lands after the collective that was made before it, though its message comes first.
    tensor, total = ramp(rank, 3, 99), torch.zeros(99)
    with held_back(rank, gloo):
        works = [dist.reduce_scatter(total, list(tensor), async_op=True)]
        works += [dist.irecv(tensor, before), dist.isend(ramp(rank + 9, 3, 99), after)]
    calls.wait(works[::-1] + works)
    assert torch.equal(total, ramp_sum(3, 99)[rank])
    assert torch.equal(tensor, ramp(before + 9, 3, 99))

    # An exchange in place.
    tensor = ramp(rank, 99999)
    calls.wait([dist.isend(tensor, after), dist.irecv(tensor, before)])
    assert torch.equal(tensor, ramp(before, 99999))

    # A send passes on what a receive brings.
    tensor = ramp(rank, 99)
    works = [dist.irecv(tensor, before)] if rank else []
    calls.wait(works + ([dist.isend(tensor, after)] if after else []))
    assert torch.equal(tensor, ramp(0, 99))

    # Calls on other elements of the same rows do not wait for a receive.
    table = ramp(rank, 99, 2)
    receive = dist.irecv(table[:, 0], before)
    dist.all_reduce(table[:, 1])
    calls.wait([dist.isend(table[:, 1], after), receive])
    assert torch.equal(table, ramp_sum(99, 2)[:, 1:].expand(99, 2))


def failure(rank, gloo):
    group, tensor = dist.new_group(), torch.ones(9)
    with held_back(rank, gloo):
        dist.barrier(group, async_op=True)
        refused = dist.all_reduce(tensor, dist.ReduceOp.BAND, group, async_op=True)
        total = dist.all_reduce(tensor, group=group, async_op=True)
    with pytest.raises(RuntimeError):
        refused.wait()
    # The other ranks may have seen the refusal before they made the sum.
    with pytest.raises(dist.DistBackendError, match=r"could not read|failed or was interrupted"):
        total.wait()
    dist.destroy_process_group(group)
