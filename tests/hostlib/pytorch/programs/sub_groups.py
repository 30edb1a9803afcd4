"""Sub-groups, which join the fabric at their first collective."""

import contextlib
import gc
import threading
import weakref
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from matrix import ramp, ramp_sum

import netsum
import netsum.torch
from netsum.torch import versions


def places():
    """How many sub-groups the controller has heard of."""
    with netsum.Client() as client:
        (job,) = client.status().jobs
        return len({rank.group for rank in client.job(job.name).ranks})


def unused(rank):
    dist.barrier()
    before, groups = places(), [dist.new_group() for _ in range(3)]
    if rank == 2:
        dist.destroy_process_group(groups[0])
        if versions.is_before("2.7"):  # Only this ends it.
            groups[0] = None
    dist.barrier()
    if rank == 0:
        dist.send(ramp(0, 9), 1, groups[0])
    elif rank == 1:
        dist.recv(message := torch.zeros(9), None, groups[0])
        assert message.equal(ramp(0, 9))
    assert places() == before
    dist.barrier()
    dist.barrier(groups[1])
    assert places() == before + 1
    if rank < 2:
        how = "(left|stopped answering)" if versions.is_before("2.7") else "left"
        with pytest.raises(netsum.PeerLostError, match=f"rank 2 {how} before") as caught:
            dist.barrier(groups[0])
        assert caught.value.ranks == (2,)
    dist.barrier()


def any_order(rank):
    """Each rank has made all its calls before the next makes any."""
    groups = [dist.new_group() for _ in range(3)]
    tensors, works = [ramp(rank, 5000) + salt for salt in range(3)], []
    for turn in range(3):
        for salt in [(rank + step) % 3 for step in range(3)] * 2 * (turn == rank):
            works.append(dist.all_reduce(tensors[salt], group=groups[salt], async_op=True))
        dist.barrier()
    assert all(work.wait() for work in works)
    for salt, group in enumerate(groups):
        dist.all_reduce(tensors[salt], group=group)
        assert tensors[salt].equal(9 * (ramp_sum(5000) + 3 * salt))
        assert not netsum.torch.stats(group).gloo_calls
        dist.destroy_process_group(group)


def late(rank):
    group = dist.new_group()
    group.set_timeout(timedelta(seconds=0.3))
    if rank == 1:
        with pytest.raises(netsum.DeadlineError, match="first call timed out") as caught:
            dist.barrier(group)
        assert caught.value.ranks == (0, 2)
    dist.barrier()
    if rank != 1:
        with pytest.raises(netsum.PeerLostError) as caught:
            dist.barrier(group)
        assert caught.value.ranks == (1,)
    dist.barrier()


def refused(rank):
    """One rank's join fails when the others' have succeeded."""
    from netsum.hierarchy import joining

    def fail(*arguments, join=joining.join):
        join(*arguments).close()
        raise netsum.AdmissionError("no room")

    group, tensor = dist.new_group([1, 2]), ramp(rank, 50_000)
    with mock.patch.object(joining, "join", fail) if rank == 2 else contextlib.nullcontext():
        if rank:
            feedback = torch.full_like(tensor, rank)
            group.allreduce_quarter(tensor, "sum", feedback, 0).wait()
            assert tensor.equal(ramp_sum(50_000, ranks=(1, 2)) + 3) and not feedback.any()
            counts = netsum.torch.stats(group)
            assert (counts.gloo_calls, counts.switch_calls) == ({"all_reduce": 1}, {})
    failed = dist.group.WORLD._member._job._sub_groups._failed
    assert list(failed) == [2] * (rank == 2)
    failed.clear()
    dist.barrier()


def too_many():
    from netsum.torch.bootstrap import sub_groups

    def over_gloo(group):
        dist.all_reduce(total := torch.ones(1), group=group)
        assert total.item() == 3
        return bool(netsum.torch.stats(group).gloo_calls)

    joined = len(dist.group.WORLD._member._job._sub_groups._joined)
    with mock.patch.object(sub_groups, "_MOST_JOINED", joined + 1):
        first, second, third = (dist.new_group() for _ in range(3))
        assert [over_gloo(first), over_gloo(second)] == [False, True]
        dist.destroy_process_group(first)
        if versions.is_before("2.7"):  # Only this ends it.
            del first
        assert not over_gloo(third)


def freed():
    """Unused, on the fabric or over Gloo. Otherwise a forked child's collector would hang."""
    from netsum.torch.bootstrap import sub_groups

    gc.disable()
    try:
        for calls, most in ((0, 99), (1, 99), (1, 0)):
            group = dist.new_group()
            gloo = weakref.ref(group._gloo._backend)
            with mock.patch.object(sub_groups, "_MOST_JOINED", most):
                for _ in range(calls):
                    dist.barrier(group)
            dist.barrier()
            assert gloo()
            dist.destroy_process_group(group)
            del group
            assert not gloo(), (calls, most)
    finally:
        gc.enable()


def aborted_while_joining():
    from netsum.hierarchy import joining

    asked, answered, left = (threading.Event() for _ in range(3))

    def slow(_who, lease, *_):
        lease.close()
        asked.set()
        answered.wait(20)
        return mock.Mock(close=lambda **_: left.set())

    group = dist.new_group()
    with mock.patch.object(joining, "join", slow):
        work = dist.barrier(group, async_op=True)
        assert asked.wait(20)
    dist.barrier()
    group.abort()
    with pytest.raises(dist.DistBackendError, match="the group was aborted"):
        work.wait()
    assert not left.is_set()
    answered.set()
    assert left.wait(20)
