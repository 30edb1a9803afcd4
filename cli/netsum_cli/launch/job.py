"""Runs one job from start to finish: finds or starts a fabric, runs the workers, sums up."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from netsum_cli.display.descriptions import trouble
from netsum_cli.display.tables import printable, switch_share
from netsum_cli.errors import CommandError, UsageError, say
from netsum_cli.fabric.options import FabricOptions
from netsum_cli.launch.workers import WorkerError, Workers, describe_exit
from netsum_cli.operator.connection import connect, named_controller
from netsum_protocol.launches import REVOKED, REVOKED_CALL

if TYPE_CHECKING:
    from netsum.control.client import JobStatus


_WORTH_EXPLAINING_SECONDS = 5.0


def _check_variables() -> None:
    """One message for a wrong value, instead of a traceback from each worker."""
    names = ("ENGINE", "PRECISION", "HIERARCHY", "LOSS_BOUND")
    if not (given := [name for name in names if os.environ.get(f"NETSUM_{name}")]):
        return
    from netsum import settings  # loads NumPy, which few launches need

    for name in given:
        try:
            getattr(settings, name.lower())(None)
        except ValueError as error:
            prefix = "" if name in str(error) else f"NETSUM_{name}: "
            raise UsageError(f"{prefix}{error}") from None


@contextlib.contextmanager
def controller_for(options: FabricOptions, command: str) -> Iterator[str]:
    """The address in NETSUM_CONTROLLER, or that of a private fabric that ends with the context."""
    _check_variables()
    address = named_controller()
    if address is None:
        from netsum_cli.fabric.embedded import embedded_fabric

        with embedded_fabric(options, listed_as=command) as address:
            yield address
        return
    if flags := options.flags_given():
        raise UsageError(
            f"{', '.join(flags)} cannot apply, because NETSUM_CONTROLLER names a fabric that "
            f"already runs ({address}). Unset it to get a private fabric, or configure that one"
        )
    with connect(address) as client:
        client.get_policy()  # One message for a wrong address, instead of one from each worker.
    yield address


def counts_of(workers: Workers) -> list["JobStatus"]:
    """The controller's record of each job that these workers joined."""
    with connect(workers.controller) as client:
        status = client.status()
    return [job for job in (*status.recent, *status.jobs) if job.launch == workers.launch]


def _summarise(workers: Workers) -> None:
    try:
        jobs = counts_of(workers)
    except UsageError as error:
        say(f"job {workers.job} finished, but its counts are unknown: {error}")
        return
    switch = sum(job.switch_chunks for job in jobs)
    reducer = sum(job.reducer_chunks for job in jobs)
    if not jobs:
        calls = 'netsum.join() or init_process_group("netsum")'
        cause = f"because no worker called {calls}, or hierarchy kept them all in shared memory"
        say(f"warning: the switch summed nothing, {cause}")
    elif switch == 0:
        cause = "reducers finished every chunk" if reducer else "the workers sent no chunks"
        say(f"warning: the switch summed nothing: {cause}")
    # A private fabric is gone before `netsum job show` could be asked.
    for job in jobs:
        if job.failure:
            say(f"warning: the workers went on after a failure: {printable(job.failure)}")
        elif trouble(job) and job.seconds >= _WORTH_EXPLAINING_SECONDS:
            say(f"slowed: {printable(trouble(job))}")
    say(
        f"job {workers.job} finished in {workers.seconds:.1f} s: world size {workers.world_size}, "
        f"{switch:,} chunks summed in the switch ({switch_share(switch, reducer)}), "
        f"{reducer:,} by reducers, {sum(job.preempted for job in jobs):,} preempted, "
        f"{sum(job.retransmits for job in jobs):,} retransmitted"
    )


def _root_cause(workers: Workers, codes: dict[int, int]) -> str:
    """Tells the controller how a worker ended, and returns the job's failure with that end."""
    from netsum_protocol.v1 import controller_pb2 as pb

    if not (jobs := counts_of(workers)):
        return ""
    # A rank that has lost a peer may end before that peer does.
    blamed = jobs[-1].verdict.rank if jobs[-1].failure else None
    rank = blamed if blamed in codes else next(iter(codes))
    failure = pb.Failure(cause=pb.Failure.EXITED, rank=rank, detail=describe_exit(codes[rank]))
    with connect(workers.controller) as client:
        client.report_failure(
            pb.FailRequest(job=jobs[-1].name, launch=workers.launch, failure=failure)
        )
    root = "".join(job.failure for job in counts_of(workers)[-1:])
    end = f"rank {rank} {failure.detail}"
    return end if root in ("", end) else f"{root} ({end})"


def run_job(workers: Workers, stop: threading.Event | None = None) -> None:
    """Runs the workers and prints the summary line. Raises CommandError if any of them fails."""
    try:
        with workers:
            workers.wait(stop)
    except WorkerError as error:
        try:
            root = printable(_root_cause(workers, error.codes))
        except UsageError as refusal:
            root = f"{REVOKED} ({error.cause})" if REVOKED_CALL in str(refusal) else ""
        if not root:
            raise
        raise CommandError(f"job {workers.job} failed: {root}") from None
    _summarise(workers)
