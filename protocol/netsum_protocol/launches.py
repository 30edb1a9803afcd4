"""The variables that tell each worker of a launch who it is."""

import os
import socket
from collections.abc import Sequence

MAX_NAME = 200


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def rank_variables(job: str, launch: str, ips: Sequence[str]) -> list[dict[str, str]]:
    """Ours and torchrun's, for each rank. ips has the address of each rank's host."""
    hosts = list(dict.fromkeys(ips))
    common = {
        "NETSUM_JOB": job,
        "NETSUM_LAUNCH": launch,
        "WORLD_SIZE": str(len(ips)),
        "MASTER_ADDR": ips[0],
        "MASTER_PORT": str(_free_port()),
    }
    # As torchrun does: a thread pool in every worker would overload the machine.
    if len(ips) > 1 and "OMP_NUM_THREADS" not in os.environ:
        common["OMP_NUM_THREADS"] = "1"
    return [
        {
            **common,
            "RANK": str(rank),
            "LOCAL_RANK": str(ips[:rank].count(ip)),
            "LOCAL_WORLD_SIZE": str(ips.count(ip)),
            "GROUP_RANK": str(hosts.index(ip)),
        }
        for rank, ip in enumerate(ips)
    ]
