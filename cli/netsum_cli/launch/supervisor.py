"""The workers' parent process. It sees to it that none of them outlives the launcher.

The launcher cannot clean up after kill -9, but the kernel closes its end of the socket that it
shares with the supervisor. The supervisor then kills every descendant. As a subreaper it inherits
orphans, so it also finds those that left their process group.

The socket carries lines of JSON. The launcher sends a list of {argv, env}, then signal numbers to
pass on. The supervisor sends [rank, return code] as each worker ends.

This file runs as a script with only the standard library, so it starts in milliseconds.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import socket
import subprocess
import sys
from typing import Any

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
CANNOT_START = 127


class Channel:
    """One end of the socket between the launcher and the supervisor."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self._unread = b""

    def send(self, message: object) -> None:
        # A peer that has gone shows as EOFError in receive.
        with contextlib.suppress(ConnectionError):
            self.socket.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> list[Any]:
        """The messages that one read completes. Raises EOFError once the peer has gone."""
        try:
            data = self.socket.recv(1 << 16)
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        *lines, self._unread = (self._unread + data).split(b"\n")
        return [json.loads(line) for line in lines]


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _become_worker() -> None:
    """Each worker has its own process group, for signals, and stays in the supervisor's session.

    Linux schedules each session as a group, and a rank that yields only gives way within its own.
    """
    os.setpgid(0, 0)
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def _children() -> list[int]:
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _kill_descendants() -> None:
    """Kills a generation at a time. A child's id is not reused until it is reaped here."""
    while True:
        killed = []
        for pid in _children():
            with contextlib.suppress(PermissionError):  # a child that runs as another user
                os.kill(pid, signal.SIGKILL)
                killed.append(pid)
        if not killed:
            return
        for pid in killed:
            os.waitpid(pid, 0)


class Supervisor:
    """Starts the workers, reports their ends, and stops them."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._running: dict[int, tuple[int, subprocess.Popen[bytes]]] = {}

    def _start(self, rank: int, argv: list[str], env: dict[str, str]) -> None:
        try:
            worker = subprocess.Popen(
                argv,
                env=env,
                stdin=None if rank == 0 else subprocess.DEVNULL,
                preexec_fn=_become_worker,
            )
        except OSError as error:
            sys.stderr.write(f"netsum: cannot start {argv[0]}: {error.strerror}\n")
            self._channel.send([rank, CANNOT_START])
        else:
            self._running[worker.pid] = rank, worker

    def _obey(self, message: Any) -> None:
        if isinstance(message, list):
            for rank, worker in enumerate(message):
                self._start(rank, worker["argv"], worker["env"])
        else:
            for pid in self._running:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(pid, message)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] in self._running:
                    rank, worker = self._running.pop(ended[0])
                    worker.returncode = os.waitstatus_to_exitcode(ended[1])
                    self._channel.send([rank, worker.returncode])

    def serve(self) -> None:
        signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake)
        # A scheduler may signal every process of a job. The launcher decides what follows.
        for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        _prctl(PR_SET_CHILD_SUBREAPER, 1)
        try:
            while True:
                ready, _, _ = select.select([self._channel.socket.fileno(), signals], [], [])
                if signals in ready:
                    os.read(signals, 4096)
                    self._reap()
                else:
                    for message in self._channel.receive():
                        self._obey(message)
        except EOFError:
            pass
        finally:
            _kill_descendants()


if __name__ == "__main__":
    Supervisor(Channel(socket.socket(fileno=int(sys.argv[1])))).serve()
