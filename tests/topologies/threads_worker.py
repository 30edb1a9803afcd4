"""What the two hosts of test_hosts_over_racks.py run. Each holds every other rank, as a thread."""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import netsum

HOST = int(os.environ.get("RANK", 0))


def digest(group):
    floats = np.random.default_rng(group.rank).standard_normal(6000, np.float32)
    results = [
        group.all_reduce(floats.copy(), op="avg"),
        group.all_reduce(floats[:200].copy(), op="max"),
        group.broadcast(floats[:200].copy(), 1),
    ]
    return hashlib.sha256(b"".join(map(bytes, results))).hexdigest()


def blame(group):
    group.barrier()
    if group.rank == 3:
        return None
    try:
        group.barrier()
    except netsum.PeerLostError as error:
        return error.ranks


def total(group):
    return np.unique(group.all_reduce(np.full(1000, group.rank, np.float32))).tolist()


def job(name, work, engines, **options):
    def run(rank):
        size, engine = len(engines), engines[rank]
        with netsum.join(name, rank, size, engine=engine, hierarchy=False, **options) as group:
            return work(group)

    with ThreadPoolExecutor(len(engines)) as pool:
        return list(pool.map(run, range(HOST, len(engines), 2)))


if __name__ == "__main__":
    mixed = ["scapy", "native", "native", "scapy", "scapy"]
    report = {
        "native": job("native", digest, ["native"] * 5),
        "mixed": job("mixed", digest, mixed),
        "blame": job("blame", blame, mixed),
        "large": job("large", total, ["native"] * 34),
    }
    print(json.dumps(report))
