"""One rank of `netsum allreduce`.

Its arguments are the operation, the output, the draft to write in its place, and every input.
"""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

import netsum
from netsum_cli.errors import FAILED, CommandError, say
from netsum_cli.launch.tensor_files import Tensor, open_tensors, save
from netsum_os.files import naming


def _integer_mean(group: netsum.Group, tensor: Tensor) -> Tensor:
    """The exact mean, rounded down. Dividing first keeps the sum from overflowing."""
    wide = tensor.reshape(-1).astype(np.uint64 if tensor.dtype == np.uint64 else np.int64)
    ranks = wide.dtype.type(group.world_size)
    quotients, remainders = group.all_reduce(np.stack(np.divmod(wide, ranks)))
    mean: Tensor = quotients + remainders // ranks
    return mean.astype(tensor.dtype).reshape(tensor.shape)


def _combine(group: netsum.Group, tensor: Tensor, op: Any) -> Tensor:
    if op == "avg" and tensor.dtype.kind in "biu":
        return _integer_mean(group, tensor)
    group.all_reduce(tensor, op=op)
    return tensor


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def main() -> int:
    op, output, draft, *inputs = sys.argv[1:]
    rank = int(os.environ["RANK"])
    try:
        # A file is not a gradient: NETSUM_LOSS_BOUND must leave nothing out of it.
        with open_tensors(Path(inputs[rank])) as file, netsum.join(loss_bound=0) as group:
            results = dict.fromkeys(file.names, np.empty(0))
            # Files may list the same tensors in different orders.
            for name in sorted(file.names):
                result = _combine(group, file.load(name), op)
                if rank == 0:
                    results[name] = result
        if rank == 0:
            with naming(Path(output)), open(draft, "wb") as sink:
                save(sink, Path(output).suffix, results, file.metadata)
    except (netsum.Error, CommandError, OSError, MemoryError, ValueError) as error:
        say(f"rank {rank}: {_cause(error)}")
        return FAILED
    except KeyboardInterrupt:
        return FAILED
    return 0
