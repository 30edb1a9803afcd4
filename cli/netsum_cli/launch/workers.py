"""Starts one job's workers on this machine or a testbed's hosts, waits for them and stops them."""

import os
import re
import secrets
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from netsum_cli.errors import CommandError, Interrupted, UsageError, say
from netsum_cli.launch import supervisor
from netsum_protocol.launches import rank_variables

if TYPE_CHECKING:
    from netsum_testbed import Host

REPORT_SECONDS = 8.0
"""How long survivors have to notice a failed worker and report their own error."""
STOP_SECONDS = 3.0
"""How long a signalled worker has before it is killed."""


def unique_name(stem: str) -> str:
    """A job name that another launch on the same fabric is unlikely to have."""
    return f"{stem}-{secrets.token_hex(3)}"


def python_module(name: str, *arguments: str) -> list[str]:
    """The command that runs one of our modules, whatever files the working directory holds."""
    run = f"from {name} import main; raise SystemExit(main())"
    return [
        sys.executable,
        "-c",
        f"import sys; sys.path[:] = filter(None, sys.path); {run}",
        *arguments,
    ]


def runnable(command: list[str], path: str | None = None) -> list[str]:
    """The command as a worker runs it. Raises UsageError if it cannot start."""
    program = command[0]
    if shutil.which(program, path=path):
        return command
    if not os.path.isfile(program):
        raise UsageError(f"{program}: command not found")
    if program.endswith(".py"):
        return [sys.executable, *command]
    raise UsageError(f"{program}: not an executable on PATH. Give its path, and chmod +x it")


def default_name(command: list[str]) -> str:
    script = next((word for word in command if word.endswith(".py")), command[0])
    return unique_name(re.sub(r"[^A-Za-z0-9]+", "-", Path(script).stem)[:32].strip("-") or "job")


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


class WorkerError(CommandError):
    """A worker has failed. codes has the return code of each that did, in the order they ended."""

    def __init__(self, job: str, codes: dict[int, int]) -> None:
        rank, code = next(iter(codes.items()))
        self.codes, self.cause = codes, f"rank {rank} {describe_exit(code)}"
        super().__init__(f"job {job} failed: {self.cause}")


class Workers:
    """One process for each rank. Leaving the context ends them and all their descendants.

    hosts, if given, has a testbed's host for each rank. In the background no rank gets stdin.
    """

    def __init__(
        self,
        command: Sequence[str],
        world_size: int,
        *,
        job: str,
        controller: str,
        environment: Mapping[str, str] | None = None,
        hosts: Sequence["Host"] = (),
        background: bool = False,
    ) -> None:
        self.job = job
        self.world_size = world_size
        self.controller = controller
        self.seconds = 0.0
        """From the workers' start to their end, once the context is left."""
        self.launch = secrets.token_hex(8)
        self._background = background
        self._codes: dict[int, int] = {}
        ips = [host.ip for host in hosts] or ["127.0.0.1"] * world_size
        self._ranks = [
            {
                "argv": [*(hosts[rank].enter if hosts else ()), *command],
                "env": {
                    **os.environ,
                    **variables,
                    **(environment or {}),
                    **(hosts[rank].environment if hosts else {"NETSUM_CONTROLLER": controller}),
                },
            }
            for rank, variables in enumerate(rank_variables(job, self.launch, ips))
        ]

    def __enter__(self) -> "Workers":
        self._started = time.monotonic()
        ours, theirs = socket.socketpair()
        self._channel = supervisor.Channel(ours)
        with theirs:
            # In its own session, the supervisor survives a kill of the launcher's process group.
            self._supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", supervisor.__file__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL if self._background else None,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._channel.send(self._ranks)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        try:
            self._channel.send(error.number if isinstance(error, Interrupted) else signal.SIGTERM)
            self._wait_for_all(STOP_SECONDS)
        finally:
            self._channel.socket.close()
            self._supervisor.wait()
            self.seconds = time.monotonic() - self._started

    @property
    def _running(self) -> list[int]:
        return [rank for rank in range(self.world_size) if rank not in self._codes]

    def _collect(self, seconds: float) -> None:
        if select.select([self._channel.socket], [], [], seconds)[0]:
            try:
                self._codes.update(self._channel.receive())
            except EOFError:
                # The kernel kills the workers of a supervisor that dies.
                self._codes.update(dict.fromkeys(self._running, -signal.SIGKILL))

    def _wait_for_all(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._running and (left := deadline - time.monotonic()) > 0:
            self._collect(left)

    def wait(self, stop: threading.Event | None = None) -> None:
        """Returns when every worker has succeeded. Raises WorkerError for the first that fails.

        Raises Interrupted once another thread sets stop.
        """
        while self._running and not any(self._codes.values()):
            if stop and stop.is_set():
                raise Interrupted(signal.SIGTERM)
            # Python runs handlers in the main thread, but a signal may wake only another thread.
            self._collect(0.5)
        if not any(self._codes.values()):
            return
        self._wait_for_all(REPORT_SECONDS)
        if self._running:
            say(f"stopping the ranks that still run: {', '.join(map(str, self._running))}")
        raise WorkerError(self.job, {rank: code for rank, code in self._codes.items() if code})
