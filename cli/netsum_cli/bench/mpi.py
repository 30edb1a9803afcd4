"""Open MPI over TCP as a peer, with its own choice of algorithm and with each one forced.

The workers already run, and mpirun only knows processes that it started. So rank 0 has it start a
placeholder for each rank, and each worker joins with its placeholder's environment.
"""

import contextlib
import ctypes
import importlib
import os
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from netsum_cli.bench.workload import Backend
from netsum_cli.errors import CommandError

ALGORITHMS = ("default", "linear", "tree", "doubling", "ring", "segmented-ring", "rabenseifner")
"""In the order of coll_tuned_allreduce_algorithm's values."""
_FOR_SMALL_TENSORS = ("linear", "tree", "doubling")
_START_SECONDS = 60.0
_PLACEHOLDER = 'f="$0/rank$OMPI_COMM_WORLD_RANK"; env -0 >"$f~" && mv "$f~" "$f" && exec sleep inf'
_LOG = "mpirun.log"


def _settings(interface: str) -> dict[str, str]:
    return {
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "tcp,self",
        "OMPI_MCA_btl_tcp_if_include": interface,
        "OMPI_MCA_mpi_yield_when_idle": "1",
        "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
    }


@contextlib.contextmanager
def _mpirun(folder: Path, world_size: int, interface: str) -> Iterator[None]:
    command = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    command += ["-n", str(world_size), "sh", "-c", _PLACEHOLDER, str(folder)]
    variables = {"TMPDIR": str(folder), "OMPI_MCA_oob_tcp_if_include": interface}
    if interface != "lo":  # The other ranks are on other hosts of the testbed.
        variables |= {
            "PMIX_MCA_ptl_base_if_include": interface,
            "PMIX_MCA_ptl_base_remote_connections": "1",
        }
    with open(folder / _LOG, "wb") as log:
        process = subprocess.Popen(
            command, env=os.environ | variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not all((folder / f"rank{rank}").exists() for rank in range(world_size)):
            if process.poll() is not None or time.monotonic() > deadline:
                said = " ".join((folder / _LOG).read_text(errors="replace").split())
                raise CommandError(f"Open MPI's mpirun did not start its ranks: {said[:1000]}")
            time.sleep(0.02)
        yield
    finally:
        process.terminate()


def _adopt(file: Path) -> None:
    for entry in file.read_bytes().split(b"\0"):
        name, _, value = entry.partition(b"=")
        if name.startswith((b"OMPI_", b"PMIX_", b"ORTE_", b"PRTE_")):
            os.environb[name] = value


def _communicators(mpi: Any) -> dict[str, Any]:
    """A communicator keeps the algorithm that was set when it was made. mpi4py has no MPI_T."""
    library, index, handle = ctypes.CDLL(mpi.__file__), ctypes.c_int(), ctypes.c_void_p()

    def call(name: str, *arguments: object) -> None:
        if code := getattr(library, name)(*arguments):
            raise CommandError(f"cannot choose Open MPI's algorithm: {name} gave error {code}")

    call("MPI_T_init_thread", mpi.THREAD_SINGLE, ctypes.byref(ctypes.c_int()))
    call("MPI_T_cvar_get_index", b"coll_tuned_allreduce_algorithm", ctypes.byref(index))
    call("MPI_T_cvar_handle_alloc", index, None, ctypes.byref(handle), ctypes.byref(ctypes.c_int()))
    made = {}
    for number, name in enumerate(ALGORITHMS):
        call("MPI_T_cvar_write", handle, ctypes.byref(ctypes.c_int(number)))
        made[name] = mpi.COMM_WORLD.Dup()
    return made


@contextlib.contextmanager
def mpi_settings(folder: Path, group: Any, interface: str) -> Iterator[list[Backend]]:
    """Open MPI in each setting, the default first. The group lines the ranks up."""
    with contextlib.ExitStack() as stack:
        if group.rank == 0:
            stack.enter_context(_mpirun(folder, group.world_size, interface))
        group.barrier()
        _adopt(folder / f"rank{group.rank}")
        os.environ.update(_settings(interface))
        # Threads would cost it locks, and finalizing at exit would wait for ranks that failed.
        importlib.import_module("mpi4py").rc(threads=False, finalize=False)
        mpi = importlib.import_module("mpi4py.MPI")
        if (vendor := mpi.get_vendor()[0]) != "Open MPI":
            raise CommandError(f"--against mpi needs Open MPI, and mpi4py uses {vendor}")
        yield [
            Backend(
                "mpi",
                f"algorithm={name}",
                partial(communicator.Allreduce, mpi.IN_PLACE),
                frugal=name not in _FOR_SMALL_TENSORS,
            )
            for name, communicator in _communicators(mpi).items()
        ]
        mpi.Finalize()
