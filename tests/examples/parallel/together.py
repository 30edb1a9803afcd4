"""Runs examples as one job of four ranks, forked after the imports, which cost more than training.

Takes a file for the results, then MODULE:FUNCTION for each example.
"""

import gc
import json
import os
import pkgutil
import sys
from pathlib import Path

import launch
import torch.distributed as dist
import torch.multiprocessing
import transformer

import netsum.session.session
import netsum.torch.backend  # noqa: F401
from netsum_protocol.launches import rank_variables

RANKS = 4
examples = {name: pkgutil.resolve_name(name) for name in sys.argv[2:]}
variables = rank_variables(
    os.environ["NETSUM_JOB"], os.environ["NETSUM_LAUNCH"], ["127.0.0.1"] * RANKS
)


def run(rank):
    os.environ.update(variables[rank])
    dist.init_process_group("netsum")
    runs = {name: vars(launch.measure(train)) for name, train in examples.items()}
    dist.destroy_process_group()
    if rank == 0:
        size = sum(parameter.nbytes for parameter in transformer.build().parameters())
        results = {"runs": runs, "alone": transformer.train(), "model_bytes": size}
        Path(sys.argv[1]).write_text(json.dumps(results))


gc.disable()
# The first optimizer imports PyTorch's compiler.
transformer.sgd(transformer.build())
gc.freeze()  # Or each rank's collector would walk, and so copy, all that was imported.
gc.enable()
torch.multiprocessing.start_processes(run, nprocs=RANKS, start_method="fork")
