"""What a rank can tell of its launch from whatever started it."""

import hashlib
import multiprocessing
import os
from pathlib import Path

from netsum.settings import variable
from netsum_protocol.v1 import controller_pb2 as pb

_MPI_VARIABLES = ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_KVSNAME")


def machine() -> str:
    """The same for processes that share a loopback and can see each other."""
    spaces = [os.stat(f"/proc/self/ns/{kind}").st_ino for kind in ("net", "pid")]
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {spaces}"


def under_torchrun() -> bool:
    return bool(variable("TORCHELASTIC_RUN_ID"))


def _master(own_ip: str) -> str:
    """MASTER_ADDR, in a form that the launch's ranks share and those of another do not."""
    address = variable("MASTER_ADDR")
    if not (address.lower() in ("localhost", "::1") or address.startswith("127.")):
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


def _rendezvous(own_ip: str) -> str:
    values = [_master(own_ip), variable("MASTER_PORT")]
    if under_torchrun():
        # Its agents may be started in any way, and only one launch can listen at that address.
        values.append(variable("TORCHELASTIC_RUN_ID"))
    else:
        values += [_slurm_step(), *map(variable, _MPI_VARIABLES)]
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16] if any(values) else ""


def describe(launch: str, own_ip: str) -> pb.JoinRequest:
    """The fields of a join that tell launches apart, beside the launch's id if it has one."""
    request = pb.JoinRequest(restarts=under_torchrun())
    if not launch:
        request.rendezvous = _rendezvous(own_ip)
        if parent := multiprocessing.parent_process():
            request.spawner = f"{machine()}/{parent.pid}"
    return request
