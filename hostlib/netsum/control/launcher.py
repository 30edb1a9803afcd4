"""What a rank can tell of its launch from whatever started it."""

import hashlib
import multiprocessing
import os
from pathlib import Path
from typing import TYPE_CHECKING

from netsum.settings import variable

if TYPE_CHECKING:
    from netsum_protocol.v1 import controller_pb2 as pb

_MPI_VARIABLES = ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_KVSNAME")


def machine() -> str:
    """The same for processes that share a loopback and can see each other."""
    spaces = [os.stat(f"/proc/self/ns/{kind}").st_ino for kind in ("net", "pid")]
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {spaces}"


def under_torchrun() -> bool:
    return bool(variable("TORCHELASTIC_RUN_ID"))


def _is_loopback(address: str) -> bool:
    return address.lower() in ("localhost", "::1") or address.startswith("127.")


def _master(own_ip: str) -> str:
    """MASTER_ADDR, in a form that the launch's ranks share and those of another do not."""
    if not _is_loopback(address := variable("MASTER_ADDR")):
        return address
    # The first of several machines may call itself localhost, where the others use its address.
    several = variable("LOCAL_WORLD_SIZE") not in ("", variable("WORLD_SIZE"))
    return own_ip if several else machine()


def _slurm_step() -> str:
    """Empty unless the step's tasks are the ranks: a launch may also span steps, or jobs."""
    tasks = variable("SLURM_NTASKS")
    if (
        variable("SLURM_STEP_ID")
        and tasks not in ("", "1")
        and variable("WORLD_SIZE") in ("", tasks)
    ):
        return f"{variable('SLURM_JOB_ID')}.{variable('SLURM_STEP_ID')}"
    return ""


def _rendezvous(master: str) -> str:
    values = [master, variable("MASTER_PORT")]
    if under_torchrun():
        # Its agents may be started in any way, and only one launch can listen at that address.
        values.append(variable("TORCHELASTIC_RUN_ID"))
    else:
        values += [_slurm_step(), *map(variable, _MPI_VARIABLES)]
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16] if any(values) else ""


def _spawner() -> str:
    parent = multiprocessing.parent_process()
    return f"{machine()}/{parent.pid}" if parent else ""


def local_launches() -> list[str]:
    """What this rank's launch may go by on this machine. The first is its own word, or else "".

    A process that spawns ranks may be one itself, so the second is the word that they would have.
    """
    master = "localhost" if _is_loopback(address := variable("MASTER_ADDR")) else address
    rendezvous = _rendezvous(master) + variable("TORCHELASTIC_RESTART_COUNT")
    return [rendezvous + _spawner(), f"{rendezvous}{machine()}/{os.getpid()}"]


def local_size(world_size: int) -> int | None:
    """How many ranks of a group of this size are on this machine, if the launcher says."""
    pairs = (
        ("LOCAL_WORLD_SIZE", "WORLD_SIZE"),
        ("OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"),
    )
    for here, everywhere in pairs:
        if variable(everywhere) == str(world_size) and variable(here).isdecimal():
            return int(variable(here))
    return None


def is_first_here() -> bool:
    """Whether the launcher has put no rank before this one on its machine, as far as it says."""
    return (variable("LOCAL_RANK") or variable("OMPI_COMM_WORLD_LOCAL_RANK")) in ("", "0")


def spans_machines(world_size: int) -> bool:
    """Whether the launcher says that a group of this many ranks cannot all be on this machine."""
    if (here := local_size(world_size)) is not None:
        return here < world_size
    spread = variable("SLURM_STEP_NUM_NODES") not in ("", "1")
    return spread and variable("SLURM_NTASKS") == str(world_size)


def describe(launch: str, own_ip: str) -> "pb.JoinRequest":
    """The fields of a join that tell launches apart, beside the launch's id if it has one."""
    from netsum_protocol.v1 import controller_pb2 as pb  # A group on one host has no use for it.

    request = pb.JoinRequest(restarts=under_torchrun())
    if not launch:
        request.rendezvous, request.spawner = _rendezvous(_master(own_ip)), _spawner()
    return request
