"""The ranks agree on their job's identity and hosts, and on whether it needs a private fabric."""

import contextlib
import re
import socket
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from torch._C._distributed_c10d import Store

from netsum import local, settings
from netsum.control import launcher
from netsum.settings import variable
from netsum.torch.bootstrap import routes
from netsum.torch.bootstrap.agreement import Agreement
from netsum_os.addresses import split_address
from netsum_protocol import launches

_LONGEST_SECONDS = 1e8
_NAME_POLL_SECONDS = 0.2
_NAME_SECONDS = 10.0
"""How long a launch waits for its name. One that has ended gives it up within this."""


@dataclass(frozen=True, kw_only=True)
class JobConfig:
    """What a rank knows of its job after the rendezvous."""

    name: str
    launch: str
    controller: str
    """Empty unless a rank names one."""
    token: str
    """New at every rendezvous. It keeps the store's keys apart from an earlier attempt's."""
    hosts: list[int]
    """A number for each rank, the same for those that may share memory."""
    one_machine: bool
    """Whether the ranks share their network and their processes, whatever their hosts."""
    wants_switch: bool
    """Whether a rank's settings ask for one. Each rank then counts as a host."""
    address: str | None
    """This host's, on the network that the job uses."""

    @property
    def needs_private_fabric(self) -> bool:
        return not self.controller and len(set(self.hosts)) > 1

    def leads(self, rank: int) -> bool:
        """Whether the rank is the first on its host."""
        return self.hosts.index(self.hosts[rank]) == rank

    def needs_switch(self, ranks: Sequence[int]) -> bool:
        """Whether a group of these ranks does. A job on one host has a switch only by choice."""
        chosen = self.controller and len(set(self.hosts)) == 1
        return bool(chosen) or len({self.hosts[rank] for rank in ranks}) > 1


def call_seconds(timeout: timedelta) -> float:
    """Returns PyTorch's timeout as a group takes it. Programs give centuries to mean none."""
    return min(timeout.total_seconds(), _LONGEST_SECONDS)


def rendezvous(agreement: Agreement, store: Store, world: Store | None) -> JobConfig:
    """Returns what the ranks agree on. world is the default group's store, or None for it."""
    controller, its_host = variable("NETSUM_CONTROLLER"), ""
    with contextlib.suppress(ValueError):  # The join says what is wrong with it.
        its_host = split_address(controller)[0]
    sighting = routes.sighting(store, its_host)
    me = {
        "machine": launcher.machine(),
        "name": socket.gethostname(),
        "host": f"{local.host()} {socket.gethostname()}",
        "wants_switch": settings.wants_switch(controller=""),
        "controller": controller,
        "sighting": sighting,
    }
    job = JobConfig(**agreement.decide("job", me, partial(_decide, agreement, world)))
    assert job.address
    address = routes.own_address(None if job.address == routes.LOOPBACK else sighting, job.address)
    # Each machine may know the controller by another name.
    return replace(job, controller=controller or job.controller, address=address)


def _decide(agreement: Agreement, world: Store | None, ranks: list[Any]) -> dict[str, Any]:
    """The fields of a JobConfig, with the landmark for an address."""
    token, numbers = agreement.token, dict[str, int]()
    hosts = [numbers.setdefault(rank["host"], len(numbers)) for rank in ranks]
    sightings = [routes.Sighting(*rank["sighting"]) for rank in ranks if rank["sighting"]]
    one_machine = len({rank["machine"] for rank in ranks}) == 1
    # Virtual machines that were cloned while running differ only in their names.
    together = len(numbers) == 1 or (one_machine and len({rank["name"] for rank in ranks}) == 1)
    if wants_switch := any(rank["wants_switch"] for rank in ranks):
        hosts = list(range(len(ranks)))
    controller = next((rank["controller"] for rank in ranks if rank["controller"]), "")
    name = variable("NETSUM_JOB")
    launch = variable("NETSUM_LAUNCH") or launches.MADE_UP + _first(token, world)
    if controller and name and (launcher.under_torchrun() or not launches.is_given(launch)):
        _await_name(controller, name, launch, min(_NAME_SECONDS, agreement.seconds_left / 2))
    job = JobConfig(
        name=name or f"{_script()}-{token[:6]}",
        launch=launch,
        controller=controller,
        token=token,
        hosts=hosts,
        one_machine=one_machine,
        wants_switch=wants_switch,
        address=routes.LOOPBACK if together else routes.landmark(sightings),
    )
    return asdict(job)


def _script() -> str:
    stem = Path(sys.argv[0]).stem if sys.argv and sys.argv[0] != "-c" else ""
    return re.sub(r"[^A-Za-z0-9]+", "-", stem)[:32].strip("-") or "torch"


def _first(token: str, world: Store | None) -> str:
    """The netsum groups under another backend's default group share the token of the first."""
    if world is None:
        return token
    return world.compare_set("netsum/launch", "", token).decode()


def _await_name(controller: str, name: str, launch: str, seconds: float) -> None:
    """An attempt that has just ended may hold it. Beside a live launch, this gets NAME~2."""
    from netsum.control.client import Client  # A job on one host never loads gRPC.

    until = time.monotonic() + seconds
    with Client(controller) as client:
        while time.monotonic() < until:
            jobs = [j for j in client.status().jobs if launches.asked_name(j.name) == name]
            if not any(j.name == name for j in jobs) or any(j.launch == launch for j in jobs):
                return
            time.sleep(_NAME_POLL_SECONDS)
