"""One process of a scenario: it follows its steps with the real library, and checks every sum."""

import os
import time
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from netsum import Error, Group, Work, settings
from netsum.control.lease import Lease
from netsum.session.endpoint import Endpoint
from netsum.session.session import Session
from netsum.session.transport import Transport
from netsum.settings import Identity, JoinOptions
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.wire import State
from netsum_sim.callers import Tensors


@dataclass(frozen=True)
class Orders:
    """What one process does. Processes go by their place in a list of these."""

    namespaces: tuple[str, str]
    environment: dict[str, str]
    """These two are its host's."""
    job: str
    team: str
    rank: int
    peers: list[int]
    """The processes that are its job's workers."""
    due: float
    """When it joins, from the common start."""
    after: list[int]
    """The processes that must have ended by then, or it waits for them."""
    steps: list[list[Any]]
    """Each a kind of step and its values. A dedicated reducer has none."""
    seed: int
    hints: dict[str, Any]
    timeout: float
    window: int | None
    servers: int


def _follow(group: Group, steps: list[list[Any]], tensors: Tensors) -> tuple[int, list[float]]:
    """Returns the bytes that it has compared with the true sum, and the steps' times."""
    pending: deque[tuple[int, Work[Any]]] = deque()
    sent = verified = 0
    times = [due := time.monotonic()]
    for kind, *values in steps:
        if kind == "Compute":
            # A deadline: making tensors, checking them and waking late are part of computing.
            due += values[0]
            time.sleep(max(0.0, due - time.monotonic()))
        elif kind == "Send":
            words, layer = values
            tensor = tensors.input(group.rank, sent, words).copy()
            pending.append((sent, group.all_reduce(tensor, layer=layer, async_op=True)))
            sent += 1
        while kind == "Wait" and pending and pending[0][0] <= values[0]:
            number, work = pending.popleft()
            waits, total = not work.done(), work.wait()
            due = time.monotonic() if waits else due
            if (total != tensors.sum(number, total.size)).any():
                raise Error(f"job {group.job}, rank {group.rank}: tensor {number} has a wrong sum")
            verified += total.nbytes
        times.append(time.monotonic())
    return verified, times


def _join(orders: Orders) -> tuple[Transport, JoinOptions]:
    """As netsum.join does without hierarchy, but with the servers that it cannot ask for."""
    who = Identity(orders.job, os.environ["NETSUM_LAUNCH"], "", orders.rank, len(orders.peers))
    options = JoinOptions(
        engine=settings.engine(None),
        timeout=orders.timeout,
        hierarchy="off",
        window=orders.window,
        lend=False,
        servers=orders.servers,
    )
    return Transport(Endpoint(who, Lease(None, who, pb.Hints(**orders.hints)), options)), options


def serve(orders: Orders, wait_for_workers: Callable[[], None]) -> dict[str, Any]:
    """A dedicated reducer makes no calls. Its engine serves the workers until they are done."""
    transport, _ = _join(orders)
    wait_for_workers()
    transport.engine.stop(State.LEAVING)
    transport.engine.close()
    transport.leave(None)
    return asdict(transport.engine.inspect()[0])


def work(orders: Orders, on_end: Callable[[], None]) -> dict[str, Any]:
    """Returns its counters, and the times when it began and when each step ended."""
    longest = max(step[1] for step in orders.steps if step[0] == "Send")
    tensors = Tensors(len(orders.peers), longest, orders.seed)
    session, layers = Session(*_join(orders), "single", 0.0), orders.hints.get("layers", 0)
    with Group(session, precision="single", layers=layers, loss_bound=0.0) as group:
        verified, times = _follow(group, orders.steps, tensors)
        on_end()
        return asdict(group.stats()) | {"verified": verified, "times": times}
