"""What the ranks of test_leaf_spine.py run: `racks_worker.py FUNCTION ARGUMENTS...`."""

import hashlib
import json
import os
import sys
from pathlib import Path

import numpy as np

import netsum


def gradient(rank, elements):
    scales = np.exp2(np.arange(elements) // 1000 % 20, dtype=np.float32)
    return np.random.default_rng(rank).standard_normal(elements, np.float32) * scales


def average(group, elements):
    result = group.all_reduce(gradient(group.rank, int(elements)), op="avg")
    stats = group.stats()
    return {
        "digest": hashlib.sha256(result).hexdigest(),
        "retransmits": stats.retransmits,
        "in_switch": stats.switch_chunks / stats.chunks,
    }


def others(group):
    """The digest of a maximum and a broadcast."""
    largest = group.all_reduce(gradient(group.rank, 1000), op="max")
    last = group.broadcast(gradient(group.rank, 1000), group.world_size - 1)
    return hashlib.sha256(bytes(largest) + bytes(last)).hexdigest()


def repeat(group, folder, elements):
    """Sums until the file `stop` is there. Rank 0 adds a byte to the file `rounds` for each."""
    data, stop = np.arange(int(elements), dtype=np.int32), False
    with Path(folder, "rounds").open("ab", buffering=0) as rounds:
        while not stop:
            data += 1
            total = group.all_reduce(data * (group.rank + 1))
            assert (total == data * sum(range(group.world_size + 1))).all()
            rounds.write(b"" if group.rank else b".")
            stop = group.all_reduce(np.array([Path(folder, "stop").exists()], np.int32))[0]


def lose(group, victim):
    group.barrier()
    if group.rank == int(victim):
        os._exit(0)
    try:
        while True:
            group.barrier()
    except netsum.PeerLostError as error:
        return error.ranks


if __name__ == "__main__":
    with netsum.join(timeout=140) as joined:
        print(json.dumps(globals()[sys.argv[1]](joined, *sys.argv[2:])))
