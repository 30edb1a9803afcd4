"""train.py [VALUE [LATE_RANK FOLDER]] sums VALUE + rank, and prints what came of it.

The late rank joins only when the other rank of each of two launches is waiting.
"""

import os
import socket
import sys
import time
from pathlib import Path

import numpy as np

import netsum

value, *order = sys.argv[1:] or ["1"]
if order:
    late, folder = order[0], Path(order[1])
    if late == os.environ.get("OMPI_COMM_WORLD_RANK", os.environ.get("SLURM_PROCID")):
        while len(list(folder.iterdir())) < 2:
            time.sleep(0.01)
        time.sleep(0.3)
    else:
        if "NETSUM_CONTROLLER" in os.environ:
            __import__("netsum.hierarchy.joining")  # It would outlast the late rank's sleep.
        (folder / value).touch()

with netsum.join(timeout=30) as group:
    (total,) = set(group.all_reduce(np.full(5000, int(value) + group.rank)))
    place = f"rank {group.rank} of {group.world_size} on {socket.gethostname()}"
    os.write(1, f"{place}: {total}{' by switch' * bool(group.stats().chunks)}\n".encode())
