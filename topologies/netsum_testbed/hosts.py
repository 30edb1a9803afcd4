"""Runs commands on a testbed's hosts."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

from netsum_protocol.launches import rank_variables
from netsum_testbed import requirements
from netsum_testbed.errors import TestbedError
from netsum_testbed.plan import CONTROLLER_ON_HOSTS

_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Host:
    """One of a testbed's hosts, on which commands can run."""

    name: str
    ip: str
    """On the data link."""
    interface: str
    enter: tuple[str, ...]
    """Put before a command, this runs it on the host, as the same process."""
    namespaces: tuple[str, str]
    """The files of its user and network namespaces."""

    @property
    def environment(self) -> dict[str, str]:
        return host_environment(self.interface)

    def popen(
        self, command: Sequence[str], env: Mapping[str, str] | None = None, **options: Any
    ) -> "subprocess.Popen[Any]":
        """As subprocess.Popen, but env adds to the environment. The caller ends the process."""
        variables = {**os.environ, **self.environment, **(env or {})}
        return subprocess.Popen([*self.enter, *command], env=variables, **options)

    def run(self, *command: str, timeout: float = 60) -> "subprocess.CompletedProcess[str]":
        """Runs a command to its end, and captures its output."""
        return subprocess.run(
            [*self.enter, *command],
            env=os.environ | self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )


def entering(user: str, network: str) -> tuple[str, ...]:
    """What runs a command in the namespaces that these two files stand for."""
    enter = [shutil.which("nsenter", path=requirements.search_path()) or "nsenter"]
    if not os.path.samefile(user, "/proc/self/ns/user"):
        enter += [f"--user={user}", "--preserve-credentials"]
    return (*enter, f"--net={network}", "--")


def host_environment(interface: str) -> dict[str, str]:
    return {
        "PATH": requirements.search_path(),
        "NETSUM_CONTROLLER": CONTROLLER_ON_HOSTS,
        # Credentials for another controller would make this one's clients insist on TLS.
        "NETSUM_CA": "",
        "NETSUM_TOKEN": "",
        # Gloo otherwise looks up the machine's name, which is not this host's.
        "GLOO_SOCKET_IFNAME": interface,
    }


def _end(process: "subprocess.Popen[Any]") -> None:
    # A process group keeps its id until its leader is reaped.
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")


def run_ranks(
    hosts: Sequence[Host],
    command: Sequence[str],
    job: str,
    env: Mapping[str, str],
    timeout: float,
    stop: threading.Event | None = None,
) -> list[str]:
    """See Testbed.run."""
    ranks = rank_variables(job, secrets.token_hex(8), [host.ip for host in hosts])
    deadline = time.monotonic() + timeout
    with contextlib.ExitStack() as stack:
        outputs, errors = (
            [stack.enter_context(tempfile.TemporaryFile()) for _ in hosts] for _ in range(2)
        )
        processes = []
        for host, variables, output, error in zip(hosts, ranks, outputs, errors, strict=True):
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": error}
            process = host.popen(command, {**variables, **env}, start_new_session=True, **streams)
            stack.callback(_end, process)
            processes.append(process)
        while set(codes := [process.poll() for process in processes]) != {0}:
            if stop and stop.is_set():
                raise TestbedError(f"job {job} was stopped")
            late = time.monotonic() > deadline
            if any(codes) or late:
                rank = codes.index(next(filter(None, codes), None))
                fate = (
                    f"exited with status {codes[rank]}" if codes[rank] else f"ran over {timeout} s"
                )
                who = f"job {job} failed: rank {rank} on {hosts[rank].name}"
                raise TestbedError(f"{who} {fate}\n{_text(errors[rank])}".strip())
            time.sleep(_POLL_SECONDS)
        return [_text(output) for output in outputs]
