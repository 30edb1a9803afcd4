"""A launch's id and name, and the variables that tell each of its workers who it is."""

import os
import re
import socket
from collections.abc import Sequence

MAX_NAME = 200
MADE_UP = "~"
"""Begins the id that netsum makes up for a launch that was given none."""
REVOKED = "its token was revoked"
"""Why a job has ended, in the same words for its ranks and its operator."""
REVOKED_CALL = "this token was revoked: ask the controller's operator for another"
"""The answer to any call with such a token."""
REVOKED_TRAILER = "netsum-revoked"
"""The trailing metadata of a call that is refused for that reason."""


def is_given(launch: str) -> bool:
    return bool(launch) and not launch.startswith(MADE_UP)


def nth_name(asked: str, number: int) -> str:
    """The job name of one of the launches that run at once, and ask for one name."""
    return asked if number == 1 else f"{asked}~{number}"


def asked_name(name: str) -> str:
    """Undoes nth_name."""
    return re.sub(r"~[0-9]+\Z", "", name)


def base_name(name: str) -> str:
    """The name whose settings a job has, even if it asked for a name such as NAME~2."""
    return re.sub(r"(~[0-9]+)+\Z", "", name)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def rank_variables(job: str, launch: str, ips: Sequence[str]) -> list[dict[str, str]]:
    """Each rank's environment variables: ours and torchrun's.

    ips has the address of each rank's host.
    """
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
