"""The ranks agree, through PyTorch's store, on their job's identity, hosts and fabric."""

import json
import os
import re
import secrets
import socket
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from torch._C._distributed_c10d import PrefixStore, Store

from netsum import errors, local, settings
from netsum.control import launcher
from netsum.settings import variable
from netsum.torch.bootstrap.private_fabric import PrivateFabric
from netsum.torch.errors import ControllerError, DeadlineError
from netsum_protocol import launches
from netsum_protocol.units import name_ranks

_POLL_SECONDS, _SLOWEST_POLL_SECONDS = 0.002, 0.5
_LONGEST_SECONDS = 1e8
_NAME_POLL_SECONDS = 0.2
_NAME_SECONDS = 10.0
"""How long a launch waits for its name. One that has ended gives it up within this."""
_NO_CONTROLLER = (
    "the ranks are on several machines, and NETSUM_CONTROLLER is not set. On a machine that all "
    "can reach, run `netsum up --listen HOST:PORT --tls DIR` (or --insecure, on a trusted "
    "network), and export the NETSUM_CONTROLLER=HOST:PORT that it prints for every rank"
)


@dataclass(frozen=True, kw_only=True)
class JobConfig:
    """What the ranks agree on in a rendezvous."""

    name: str
    launch: str
    controller: str
    """Empty if the job lies on one host, and needs none."""
    token: str
    """New at every rendezvous. It keeps the store's keys apart from an earlier attempt's."""
    one_machine: bool
    hosts: list[int]
    """A number for each rank, the same for those that may share memory."""

    def needs_switch(self, ranks: Sequence[int]) -> bool:
        """Whether a group of these ranks does. A job on one host has a switch only by choice."""
        chosen = self.controller and len(set(self.hosts)) == 1
        return bool(chosen) or len({self.hosts[rank] for rank in ranks}) > 1


def call_seconds(timeout: timedelta) -> float:
    """Returns PyTorch's timeout as a group takes it. Programs give centuries to mean none."""
    return min(timeout.total_seconds(), _LONGEST_SECONDS)


def _sleep_after(waited: float) -> None:
    time.sleep(min(_POLL_SECONDS + waited / 20, _SLOWEST_POLL_SECONDS))


def _script() -> str:
    stem = Path(sys.argv[0]).stem if sys.argv and sys.argv[0] != "-c" else ""
    return re.sub(r"[^A-Za-z0-9]+", "-", stem)[:32].strip("-") or "torch"


def _first(token: str, world: Store | None) -> str:
    """The netsum groups under another backend's default group share the token of the first."""
    if world is None:
        return token
    return world.compare_set("netsum/launch", "", token).decode()


class Rendezvous:
    """One rank's part in agreeing on a JobConfig.

    torchrun's store outlives a restart, so no rank trusts a key that was there before it. Each rank
    posts a nonce, and rank 0 answers under that nonce with a new token.
    """

    def __init__(self, store: Store, rank: int, size: int, timeout: timedelta) -> None:
        self.fabric: PrivateFabric | None = None
        self._store = PrefixStore("netsum", store)
        self._rank, self._size, self._timeout = rank, size, timeout
        self._began = time.monotonic()
        self._deadline = self._began + timeout.total_seconds()
        self._me = {
            "machine": launcher.machine(),
            # Virtual machines that were cloned while running differ only in their names.
            "host": f"{local.host()} {socket.gethostname()}",
            "wants_switch": settings.wants_switch(controller=""),
            "pid": os.getpid(),
            "controller": variable("NETSUM_CONTROLLER"),
        }

    def run(self, world: Store | None) -> JobConfig:
        """Returns what the ranks agree on. world is the default group's store, or None for it."""
        if self._rank:
            return self._follow()
        token = secrets.token_hex(8)
        try:
            job = self._decide(token, self._gather(token), world)
        except errors.Error as error:
            self._store.set(f"{token}/job", json.dumps({"error": str(error)}))
            self._linger(token)
            raise
        self._store.set(f"{token}/job", json.dumps(asdict(job)))
        return job

    def _follow(self) -> JobConfig:
        nonce = secrets.token_hex(8)
        self._store.set(f"nonce/{self._rank}", nonce)
        token = self._await(f"token/{nonce}")
        self._store.set(f"{token}/rank/{self._rank}", json.dumps(self._me))
        answer = json.loads(self._await(f"{token}/job"))
        if "error" in answer:
            self._store.set(f"{token}/told/{self._rank}", "")
            raise ControllerError(answer["error"])
        # Each machine may know the controller by another name.
        return JobConfig(**answer | {"controller": self._me["controller"] or answer["controller"]})

    def _await(self, key: str) -> str:
        """It polls, since Ctrl-C does not end the store's own wait."""
        silent, began = f"rank {self._rank}: no word from rank 0", time.monotonic()
        try:
            while not self._store.check([key]):
                if (waited := time.monotonic() - began) >= self._timeout.total_seconds():
                    raise TimeoutError(f"the rendezvous timed out after {waited:.0f} s")
                _sleep_after(waited)
        except (RuntimeError, TimeoutError) as error:
            raise DeadlineError(f"{silent}: {error}", (0,)) from None
        return self._store.get(key).decode()

    def _gather(self, token: str) -> list[dict[str, Any]]:
        store, ranks = self._store, {0: self._me}
        while missing := tuple(rank for rank in range(self._size) if rank not in ranks):
            self._pause(f"rank 0: the rendezvous timed out, without {name_ranks(missing)}", missing)
            for rank in missing:
                if store.check([f"{token}/rank/{rank}"]):
                    ranks[rank] = json.loads(store.get(f"{token}/rank/{rank}"))
                    store.delete_key(f"nonce/{rank}")
                elif store.check([f"nonce/{rank}"]):
                    store.set(f"token/{store.get(f'nonce/{rank}').decode()}", token)
        return [ranks[rank] for rank in range(self._size)]

    def _decide(self, token: str, ranks: list[dict[str, Any]], world: Store | None) -> JobConfig:
        one_machine = len({rank["machine"] for rank in ranks}) == 1
        numbers: dict[str, int] = {}
        hosts = [numbers.setdefault(rank["host"], len(numbers)) for rank in ranks]
        if wants_switch := any(rank["wants_switch"] for rank in ranks):
            hosts = list(range(len(ranks)))
        controller = next((rank["controller"] for rank in ranks if rank["controller"]), "")
        name = variable("NETSUM_JOB")
        launch = variable("NETSUM_LAUNCH") or launches.MADE_UP + _first(token, world)
        if not controller and (wants_switch or len(numbers) > 1):
            if not one_machine:
                raise ControllerError(_NO_CONTROLLER)
            seconds = min(max(0.0, self._deadline - time.monotonic()), _LONGEST_SECONDS)
            self.fabric = PrivateFabric([rank["pid"] for rank in ranks], seconds)
            controller = self.fabric.address
        elif controller and name and (launcher.under_torchrun() or not launches.is_given(launch)):
            self._await_name(controller, name, launch)
        return JobConfig(
            name=name or f"{_script()}-{token[:6]}",
            launch=launch,
            controller=controller,
            token=token,
            one_machine=len(numbers) == 1 or one_machine,
            hosts=hosts,
        )

    def _await_name(self, controller: str, name: str, launch: str) -> None:
        """An attempt that has just ended may hold it. Beside a live launch, this gets NAME~2."""
        from netsum.control.client import Client  # A job on one host never loads gRPC.

        until = time.monotonic() + min(_NAME_SECONDS, (self._deadline - time.monotonic()) / 2)
        with Client(controller) as client:
            while time.monotonic() < until:
                jobs = [j for j in client.status().jobs if launches.asked_name(j.name) == name]
                if not any(j.name == name for j in jobs) or any(j.launch == launch for j in jobs):
                    return
                time.sleep(_NAME_POLL_SECONDS)

    def _linger(self, token: str) -> None:
        """The store may end with this process, and the others have yet to read the error."""
        keys = [f"{token}/told/{rank}" for rank in range(1, self._size)]
        until = min(self._deadline, time.monotonic() + 5)
        while keys and not self._store.check(keys) and time.monotonic() < until:
            time.sleep(_POLL_SECONDS)

    def _pause(self, late: str, ranks: tuple[int, ...]) -> None:
        if time.monotonic() >= self._deadline:
            raise DeadlineError(late, ranks)
        _sleep_after(min(time.monotonic() - self._began, 1))
