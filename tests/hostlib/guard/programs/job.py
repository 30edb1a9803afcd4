"""Three ranks under DDP, on netsum and then on Gloo. Each prints a line when it has passed."""

import gc
import os
import sys
import warnings

import torch._dynamo  # Optimizers import it, and once is enough for all the ranks.
import torch.distributed as dist
from guarded import EPOCHS, STEPS, train

import netsum.torch.backend
from netsum.torch.guard import Fault

RANKS = 3
LAST = STEPS // EPOCHS - 1
ACCUMULATED = {"accumulate": 2, "ddp": {"gradient_as_bucket_view": True}}
CASES = {
    "netsum": (
        ACCUMULATED,
        # Rank 0's statistics overwrite the others' in the next forward pass.
        (0, Fault("forward", "0", 2, value=1e6)),
        (1, Fault("forward", "0", LAST, value=1e6)),
        (2, Fault("backward", "0.weight", 2, value=float("nan"))),
    ),
    "gloo": (
        {"optimizer": "adamw", "ddp": {}},
        (1, Fault("backward", "4", 2, value=1e12)),
        (2, Fault("optimizer", "4.bias", LAST, value=1e9)),
    ),
}


def check(rank, backend):
    group = dist.group.WORLD if backend == "netsum" else dist.new_group(backend=backend)
    options, *cases = CASES[backend]
    options = options | {
        "epochs": 1,
        "rank": rank,
        "ddp": options["ddp"] | {"process_group": group},
    }
    clean = train(guarded=False, **options)
    for culprit, fault in cases:
        struck = train([fault] * (rank == culprit), **options)
        assert [(a.step, a.ranks) for a in struck.alarms] == [(fault.step, (culprit,))], fault
        assert struck.state == clean.state, fault
    lasting = Fault("backward", "4", 1, value=1e12, persistent=True)
    try:
        train([lasting] * (rank == 1), rank=rank, ddp={"process_group": group})
    except netsum.CorruptionError as error:
        if error.ranks == (1,):
            os.write(1, f"{backend}: rank {rank} stopped\n".encode())


def main(rank):
    warnings.simplefilter("ignore")
    dist.init_process_group("netsum", f"file://{sys.argv[1]}", rank=rank, world_size=RANKS)
    for backend in ("netsum", "gloo"):
        check(rank, backend)
    dist.destroy_process_group()


if __name__ == "__main__":
    gc.freeze()  # Or each rank's collector would walk, and so copy, all that was imported.
    torch.multiprocessing.start_processes(main, nprocs=RANKS, start_method="fork")
