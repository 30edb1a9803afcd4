"""Under `netsum run`: groups that are destroyed and made again, with one rank late."""

import time
from datetime import timedelta

import torch
import torch.distributed as dist

from netsum.torch import versions

TIMEOUT = timedelta(seconds=30)


def check(group, step):
    dist.all_reduce(tensor := torch.arange(999) * (dist.get_rank() + 1) + step, group=group)
    assert tensor.equal(3 * torch.arange(999) + 2 * step)


for life in range(4):
    dist.init_process_group("netsum", timeout=TIMEOUT)
    rank = dist.get_rank()
    check(None, life)
    # On 2.5, a Gloo group may read its namesake's old addresses, even with no netsum group.
    if life == 0 or not versions.is_before("2.6"):
        check(dist.new_group(backend="gloo", timeout=TIMEOUT), life)
    for step in range(3 * (life == 0)):
        time.sleep(0.3 * (step == rank + 1))
        pair = dist.new_group([0, 1], timeout=TIMEOUT, use_local_synchronization=True)
        check(pair, step)
        dist.all_to_all_single(swapped := torch.zeros(2), torch.ones(2) * rank, group=pair)
        assert swapped.tolist() == [0, 1]
        dist.destroy_process_group(pair)
    time.sleep(0.3 * (life == rank + 1))
    dist.destroy_process_group()
print("lived", life + 1)
