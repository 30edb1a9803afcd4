"""Under torchrun: the first attempt is killed, and leaves its lease running."""

import os
import signal

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

dist.init_process_group("netsum")
dist.all_reduce(tensor := torch.full((999,), dist.get_rank() + 1.0))
assert len(list(DataLoader(range(3), num_workers=1))) == 3  # It forks.
dist.barrier()
if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    os.kill(os.getpid(), signal.SIGKILL)
os.write(1, f"sum {tensor.mean()}\n".encode())
dist.destroy_process_group()
