"""What monitored_barrier does beyond the cases in PyTorch's suite. gloo orders the three ranks."""

from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed import monitored_barrier  # Before any netsum group exists.
from torch.testing._internal.distributed import fake_pg  # noqa: F401

import netsum

BRIEF, LONG = timedelta(seconds=0.5), timedelta(seconds=50)


def in_another_call(rank, gloo):
    group, total = dist.new_group(), torch.ones(3)
    monitored_barrier(group, LONG)
    if rank == 1:
        work = dist.all_reduce(total, group=group, async_op=True)
    else:
        text = "Rank 1 failed to pass" if rank == 0 else "Rank 2 successfully reached"
        with pytest.raises(dist.DistBackendError, match=text) as caught:
            monitored_barrier(group, BRIEF, wait_all_ranks=True)
        assert isinstance(caught.value, netsum.DeadlineError) and caught.value.ranks == (1,)
        assert " timeout " in str(caught.value)
        work = dist.all_reduce(total, group=group, async_op=True)
    work.wait()
    assert total.tolist() == [3, 3, 3]
    dist.barrier(gloo)
    dist.destroy_process_group(group)


def left(rank, gloo):
    group = dist.new_group()
    dist.barrier(group)
    if rank == 2:
        dist.destroy_process_group(group)
        del group  # Before PyTorch 2.7, only this ends it.
    else:
        # Gloo's connections may outlast the group.
        kind, limit = (netsum.PeerLostError, LONG) if group._shared else (netsum.Error, BRIEF)
        with pytest.raises(kind if rank == 0 else netsum.Error) as caught:
            monitored_barrier(group, limit)
        assert rank or (caught.value.ranks == (2,) and "Rank 2 failed" in str(caught.value))
    dist.barrier(gloo)
    if rank != 2:
        dist.destroy_process_group(group)


def late_in_a_sub_group(rank, gloo):
    group = dist.new_group([1, 2])
    if rank == 1:
        with pytest.raises(netsum.DeadlineError, match=r"Rank 1 failed.*global rank 2") as caught:
            monitored_barrier(group, BRIEF)
        assert caught.value.ranks == (2,)
    dist.barrier(gloo)
    if rank == 2:
        with pytest.raises(netsum.DeadlineError, match="Rank 1 failed"):
            monitored_barrier(group, LONG)
    dist.barrier(gloo)
    dist.destroy_process_group(group)


def other_backends(gloo):
    before = netsum.torch.stats()
    monitored_barrier(gloo, LONG)
    after = netsum.torch.stats()
    assert after.gloo_calls == before.gloo_calls
    assert after.shared_memory_calls == before.shared_memory_calls
    assert dist.get_backend() == "netsum"
    if torch.__version__ < "2.14":
        fake = dist.new_group(backend="fake")
        with pytest.raises(ValueError, match="only implemented for GLOO"):
            monitored_barrier(fake)
        dist.destroy_process_group(fake)
