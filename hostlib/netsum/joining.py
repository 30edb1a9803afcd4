"""join, which chooses a group's backend. docs/api.md is the guide."""

from netsum import settings
from netsum.control.lease import Lease
from netsum.group import Group
from netsum.session.session import Session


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
) -> Group:
    """Returns once every rank has joined. What is left out comes from the environment.

    timeout bounds the join, and then each call. group names one of several groups in a job.
    loss_bound is the share of contributions that a sum of floats may finish without.
    window keeps that many chunks in flight, or the controller's limit, with no congestion control.
    Raises ControllerError, PathError, AdmissionError, or DeadlineError with the ranks that never
    came.
    """
    who = settings.identity(job, launch, group, rank, world_size)
    engine, precision = settings.engine(engine), settings.precision(precision)
    timeout, hints = settings.timeout(timeout), settings.hints(remaining_time, layers, comm_ratio)
    hierarchy, window = settings.hierarchy(hierarchy), settings.window(window)
    if bound := settings.loss_bound(loss_bound):
        settings.check_bounded(engine, hierarchy)
        hierarchy = "off"
    settings.check_size(who, precision)
    options = settings.JoinOptions(
        engine=engine, timeout=timeout, hierarchy=hierarchy, window=window
    )
    session = Session(who, Lease(controller, who, hints), options, precision, bound)
    return Group(session, precision=precision, layers=layers or 0, loss_bound=bound)
