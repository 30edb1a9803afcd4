"""What a rank can tell of its launch from whatever started it."""

import hashlib
import multiprocessing
import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from netsum.settings import variable

if TYPE_CHECKING:
    from netsum_protocol.v1 import controller_pb2 as pb

_MPI_VARIABLES = (
    "PMIX_NAMESPACE",
    "OMPI_MCA_ess_base_jobid",
    # Open MPI 4 makes those two of a 16-bit hash, and this one at random.
    "OMPI_MCA_orte_precondition_transports",
    "PMI_KVSNAME",
)


class _Task(NamedTuple):
    """This process's place among those that a launcher started. What it does not say is ""."""

    rank: str = ""
    size: str = ""
    local_rank: str = ""
    local_size: str = ""
    step: str = ""
    """Slurm's id for the launch."""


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


def _mpirun_task() -> _Task | None:
    names = ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")
    task = _Task(*(variable(f"OMPI_COMM_WORLD_{name}") for name in names))
    return task if task.size else None


def _srun_task() -> _Task | None:
    """A batch script has SLURM_PROCID and SLURM_NTASKS too, but is no step and runs only once."""
    size, here = variable("SLURM_STEP_NUM_TASKS"), variable("SLURM_GTIDS")
    # The tasks may be the daemons of another MPI, whose ranks inherit their variables.
    if not size or variable("PMI_SIZE") not in ("", size):
        return None
    return _Task(
        rank=variable("SLURM_PROCID"),
        size=size,
        local_rank=variable("SLURM_LOCALID"),
        local_size=here and str(len(here.split(","))),
        step=f"{variable('SLURM_JOB_ID')}.{variable('SLURM_STEP_ID')}",
    )


def _task() -> _Task:
    """Empty unless mpirun's or srun's tasks are the ranks. They may start several, or be only some.

    mpirun comes first, because under Slurm it starts its own daemons with srun.
    """
    task = _mpirun_task() or _srun_task()
    if task and not under_torchrun() and variable("WORLD_SIZE") in ("", task.size):
        return task
    return _Task()


def place(rank: int | None, world_size: int | None) -> tuple[int | None, int | None]:
    """Fills in the two from mpirun or srun, unless what is given, or RANK, says otherwise."""
    task = _task()
    if task.rank.isdecimal() and task.size.isdecimal() and variable("RANK") in ("", task.rank):
        own_rank, own_size = int(task.rank), int(task.size)
        if rank in (None, own_rank) and world_size in (None, own_size):
            return own_rank, own_size
    return rank, world_size


def torchrun_variables() -> dict[str, str]:
    """What mpirun or srun says of this process, under the names that PyTorch's trainers read."""
    task = _task()
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    values = (task.rank, task.size, task.local_rank, task.local_size)
    return {
        name: variable(name) or value for name, value in zip(names, values, strict=True) if value
    }


def _rendezvous(master: str) -> str:
    values = [master, variable("MASTER_PORT")]
    if under_torchrun():
        # Its agents may be started in any way, and only one launch can listen at that address.
        values.append(variable("TORCHELASTIC_RUN_ID"))
    else:
        # A step of one task may be one rank of a launch that spans steps, or jobs.
        task = _task()
        values += ["" if task.size == "1" else task.step, *map(variable, _MPI_VARIABLES)]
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
    task, own = _task(), (variable("LOCAL_WORLD_SIZE"), variable("WORLD_SIZE"))
    for here, everywhere in (own, (task.local_size, task.size)):
        if everywhere == str(world_size) and here.isdecimal():
            return int(here)
    return None


def is_first_here() -> bool:
    """Whether the launcher has put no rank before this one on its machine, as far as it says."""
    return (variable("LOCAL_RANK") or _task().local_rank) in ("", "0")


def spans_machines(world_size: int) -> bool:
    """Whether the launcher says that a group of this many ranks cannot all be on this machine."""
    return (local_size(world_size) or world_size) < world_size


def describe(launch: str, own_ip: str) -> "pb.JoinRequest":
    """The fields of a join that tell launches apart, beside the launch's id if it has one."""
    from netsum_protocol.v1 import controller_pb2 as pb  # A group on one host has no use for it.

    request = pb.JoinRequest(restarts=under_torchrun())
    if not launch:
        request.rendezvous, request.spawner = _rendezvous(_master(own_ip)), _spawner()
    return request
