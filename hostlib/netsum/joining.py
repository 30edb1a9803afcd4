"""join, which chooses a group's backend. docs/api.md is the guide."""

from typing import TYPE_CHECKING

from netsum import settings
from netsum.control import launcher
from netsum.errors import ControllerError
from netsum.group import Group
from netsum.local import meet
from netsum.session.backend import Backend
from netsum.session.local import LocalSession
from netsum.settings import Identity, JoinOptions

if TYPE_CHECKING:
    from netsum_protocol.channel import Credentials
    from netsum_protocol.v1 import controller_pb2 as pb

_UNNAMED = "local"
"""The job of a lone rank, or of ranks on one host whose launcher tells them from any others."""
_SEVERAL_MACHINES = (
    "the ranks are on several machines, and no controller is named: set NETSUM_CONTROLLER to the "
    "address that `netsum up --listen` prints, on every rank (mpirun passes it on with -x)"
)


def join(
    job: str | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    controller: str | None = None,
    *,
    timeout: float = 60.0,
    engine: str | None = None,
    precision: str | None = None,
    loss_bound: float | None = None,
    hierarchy: bool | str | None = None,
    remaining_time: float | None = None,
    layers: int | None = None,
    comm_ratio: float | None = None,
    group: str = "",
    launch: str | None = None,
    window: int | None = None,
    credentials: "Credentials | None" = None,
) -> Group:
    """Returns once every rank has joined. What is left out comes from the environment.

    With no controller named, the ranks meet in this host's shared memory.
    timeout bounds the join, and then each call. group names one of several groups in a job.
    loss_bound is the share of contributions that a sum of floats may finish without.
    window keeps that many chunks in flight, or the controller's limit, with no congestion control.
    credentials are the controller's token and authority, in place of the environment's.
    Raises ControllerError, PathError, AdmissionError, or DeadlineError with the ranks that never
    came.
    """
    local = not settings.wants_switch(controller or None, engine, hierarchy, window)
    launch = settings.variable("NETSUM_LAUNCH") if launch is None else launch
    launches = launcher.local_launches() if local and not launch else [launch]
    rank, world_size = launcher.place(rank, world_size)
    if local and (launches[0] or world_size == 1) and job is None:
        job = settings.variable("NETSUM_JOB") or _UNNAMED
    who = settings.identity(job, launch, group, rank, world_size)
    engine, precision = settings.engine(engine), settings.precision(precision)
    settings.check_hints(remaining_time, layers, comm_ratio)
    timeout, hierarchy = settings.timeout(timeout), settings.hierarchy(hierarchy)
    if bound := settings.loss_bound(loss_bound):
        settings.check_bounded(engine, hierarchy)
        hierarchy = "off"
    if local and launcher.spans_machines(who.world_size):
        raise ControllerError(f"{who}: {_SEVERAL_MACHINES}")
    if local:
        return local_group(LocalSession(meet(who, None, timeout, launches=launches)), precision)
    settings.check_size(who, precision)
    options = JoinOptions(
        engine=engine,
        timeout=timeout,
        hierarchy=hierarchy,
        window=settings.window(window),
        lend=settings.lend(),
    )
    hints = settings.hints(remaining_time, layers, comm_ratio)
    plain = settings.plain_precision(precision)
    backend = _through_switch(who, controller, credentials, hints, options, plain, bound)
    return Group(backend, precision=precision, layers=layers or 0, loss_bound=bound)


def local_group(session: LocalSession, precision: str) -> Group:
    """A group in shared memory, where layers and a loss bound have no meaning."""
    short_cut = session.communicator.try_call
    return Group(session, precision=precision, layers=0, loss_bound=0.0, short_cut=short_cut)


def _through_switch(
    who: Identity,
    controller: str | None,
    credentials: "Credentials | None",
    hints: "pb.Hints",
    options: JoinOptions,
    precision: str,
    bound: float,
) -> Backend:
    # Importing gRPC takes longer than a whole join on one host.
    from netsum.control.lease import Lease
    from netsum.hierarchy import joining

    return joining.join(who, Lease(controller, who, hints, credentials), options, precision, bound)
