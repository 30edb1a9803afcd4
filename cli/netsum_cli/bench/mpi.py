"""Open MPI as a peer, over TCP or in shared memory, with its own choice of algorithm and each one.

The workers already run, and mpirun only knows processes that it started. So rank 0 has it start a
placeholder for each rank, and each worker joins with its placeholder's environment.
"""

import contextlib
import ctypes
import importlib
import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from netsum_cli.bench.backend import Backend, Call, Piece, in_turn
from netsum_cli.bench.lineup import Lineup
from netsum_cli.bench.plan import Plan
from netsum_cli.errors import CommandError

ALGORITHMS = {
    "allreduce": "default linear tree doubling ring segmented-ring rabenseifner",
    "reduce_scatter_block": "default linear doubling halving butterfly",
    "allgather": "default linear bruck doubling ring neighbour",
    "bcast": "default linear chain pipeline split-tree tree binomial knomial scatter scatter-ring",
    "reduce": "default linear chain pipeline tree binomial in-order-tree rabenseifner",
}
"""In the order of the values of coll_tuned_NAME_algorithm."""
_NAMES = {
    "all_reduce": "allreduce",
    "max": "allreduce",
    "reduce_scatter": "reduce_scatter_block",
    "all_gather": "allgather",
    "broadcast": "bcast",
    "reduce": "reduce",
}
_FOR_SMALL_TENSORS = ("linear", "tree", "doubling")
_START_SECONDS = 60.0
_PLACEHOLDER = 'f="$0/rank$OMPI_COMM_WORLD_RANK"; env -0 >"$f~" && mv "$f~" "$f" && exec sleep inf'
_LOG = "mpirun.log"


def _settings(plan: Plan, interface: str) -> dict[str, str]:
    copies = {} if plan.single_copy else {"OMPI_MCA_btl_vader_single_copy_mechanism": "none"}
    return copies | {
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "vader,self" if plan.shared_memory else "tcp,self",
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


def _communicators(mpi: Any, library: ctypes.CDLL, name: str) -> dict[str, Any]:
    """A communicator keeps the algorithm that was set when it was made. mpi4py has no MPI_T."""
    index, handle = ctypes.c_int(), ctypes.c_void_p()

    def call(function: str, *arguments: object) -> None:
        if code := getattr(library, function)(*arguments):
            raise CommandError(f"cannot choose Open MPI's algorithm: {function} gave error {code}")

    call("MPI_T_init_thread", mpi.THREAD_SINGLE, ctypes.byref(ctypes.c_int()))
    call("MPI_T_cvar_get_index", f"coll_tuned_{name}_algorithm".encode(), ctypes.byref(index))
    call("MPI_T_cvar_handle_alloc", index, None, ctypes.byref(handle), ctypes.byref(ctypes.c_int()))
    made = {}
    for number, algorithm in enumerate(ALGORITHMS[name].split()):
        call("MPI_T_cvar_write", handle, ctypes.byref(ctypes.c_int(number)))
        made[algorithm] = mpi.COMM_WORLD.Dup()
    # Some algorithms are built on another collective, which should then choose for itself.
    call("MPI_T_cvar_write", handle, ctypes.byref(ctypes.c_int(0)))
    return made


def _prepare(mpi: Any, communicator: Any, collective: str, pieces: Sequence[Piece]) -> Call:
    """Several pieces go one after another, since only blocking calls have the tuned algorithms."""

    def bind(given: Any, out: Any) -> Call:
        match collective:
            case "max":
                return partial(communicator.Allreduce, mpi.IN_PLACE, given, mpi.MAX)
            case "reduce_scatter":
                return partial(communicator.Reduce_scatter_block, given, out)
            case "all_gather":
                return partial(communicator.Allgather, given, out)
            case "broadcast":
                return partial(communicator.Bcast, given)
            case "reduce":
                buffers = (given, None) if communicator.rank else (mpi.IN_PLACE, given)
                return partial(communicator.Reduce, *buffers)
        return partial(communicator.Allreduce, mpi.IN_PLACE, given)

    return in_turn([bind(*piece) for piece in pieces])


def _offers(name: str, collective: str, _calls: int) -> bool:
    return _NAMES.get(collective) == name


@contextlib.contextmanager
def _waiting(library: ctypes.CDLL, yields: bool, core: int | None) -> Iterator[None]:
    """Binds the calling thread as mpirun would have, for Open MPI's turn alone."""
    library.opal_progress_set_yield_when_idle(yields)
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores if core is None else {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def _with_variants(backend: Backend, library: ctypes.CDLL, lineup: Lineup) -> Backend:
    """Unbound and yielding, with the other ways to wait as its variants."""
    cores = sorted(os.sched_getaffinity(0))
    rank, world_size = lineup.rank, lineup.world_size
    bindings = {"": None, " bind=cyclic": cores[rank % len(cores)]}
    waits = {"": True}
    if world_size > len(cores):
        bindings[" bind=block"] = cores[rank * len(cores) // world_size]
    else:  # A rank that spins for one that has no core would lose a time slice in every step.
        waits[" yield=off"] = False
    first, *others = (
        replace(
            backend,
            setting=backend.setting + binding + wait,
            in_force=partial(_waiting, library, yields, core),
        )
        for binding, core in bindings.items()
        for wait, yields in waits.items()
    )
    return replace(first, variants=others)


def _backends(mpi: Any, plan: Plan, lineup: Lineup) -> list[Backend]:
    library = ctypes.CDLL(mpi.__file__)
    backends = [
        Backend(
            "mpi",
            f"algorithm={algorithm}" + ("" if plan.single_copy else " single-copy=off"),
            partial(_prepare, mpi, communicator),
            path=lambda: "shared" if plan.shared_memory else "tcp",
            offers=partial(_offers, name),
            frugal=algorithm not in _FOR_SMALL_TENSORS,
        )
        for name in dict.fromkeys(_NAMES[each] for each, _ in plan.collectives if each in _NAMES)
        for algorithm, communicator in _communicators(mpi, library, name).items()
    ]
    return [_with_variants(backend, library, lineup) for backend in backends]


@contextlib.contextmanager
def mpi_settings(plan: Plan, lineup: Lineup, interface: str) -> Iterator[list[Backend]]:
    """Open MPI in each setting, the default first."""
    folder = Path(plan.folder)
    with contextlib.ExitStack() as stack:
        if lineup.rank == 0:
            stack.enter_context(_mpirun(folder, lineup.world_size, interface))
        lineup.gather(None)
        _adopt(folder / f"rank{lineup.rank}")
        os.environ.update(_settings(plan, interface))
        # Threads would cost it locks, and finalizing at exit would wait for ranks that failed.
        importlib.import_module("mpi4py").rc(threads=False, finalize=False)
        mpi = importlib.import_module("mpi4py.MPI")
        if (vendor := mpi.get_vendor()[0]) != "Open MPI":
            raise CommandError(f"--against mpi needs Open MPI, and mpi4py uses {vendor}")
        yield _backends(mpi, plan, lineup)
        mpi.Finalize()
