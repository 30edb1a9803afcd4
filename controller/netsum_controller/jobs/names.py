"""Gives each launch a job of its own, though several ask for one name."""

from collections.abc import Mapping
from itertools import count
from typing import Protocol

from netsum_controller.errors import ConflictError
from netsum_protocol import launches
from netsum_protocol.v1 import controller_pb2 as pb


class Owner(Protocol):
    """A job or a pending group, which holds a name."""

    launch: str
    rendezvous: str
    team: str


class JobNames:
    """Chooses the name under which a launch runs."""

    def __init__(self) -> None:
        self._spawners: dict[str, dict[str, str]] = {}
        """For each name, the process that spawned its ranks on each machine."""

    def choose(self, request: pb.JoinRequest, owners: Mapping[str, Owner]) -> str:
        """The name that the rank's launch has, or else the first that is free: NAME, NAME~2...

        A launch whose id the user gave gets NAME, or ConflictError.
        """
        asked = request.job
        if launches.is_given(request.launch):
            if asked in owners and not self._belongs(request, asked, owners[asked]):
                raise ConflictError(
                    f"the name {asked!r} is in use by another launch: choose another, or wait "
                    "until that job ends (a dead job's name is free within seconds)"
                )
            return asked
        for name, owner in owners.items():
            same_name = name.startswith(asked) and asked in (name, launches.asked_name(name))
            if same_name and self._belongs(request, name, owner):
                return name
        return next(name for n in count(1) if (name := launches.nth_name(asked, n)) not in owners)

    def record(self, request: pb.JoinRequest, name: str, owners: Mapping[str, Owner]) -> None:
        """Records that the rank was admitted under this name. owners is from before that."""
        self._spawners = {name: each for name, each in self._spawners.items() if name in owners}
        if request.spawner:
            machine, _, process = request.spawner.rpartition("/")
            self._spawners.setdefault(name, {})[machine] = process

    def _belongs(self, request: pb.JoinRequest, name: str, owner: Owner) -> bool:
        machine, _, process = request.spawner.rpartition("/")
        same_spawner = self._spawners.get(name, {}).get(machine, process) == process
        same_id = (owner.launch, owner.rendezvous) == (request.launch, request.rendezvous)
        return same_id and same_spawner and owner.team == request.team
