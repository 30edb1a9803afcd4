"""Jobs that sum on and on, and TCP flows, which run side by side and record their progress.

Run as a script, this is one of their processes.
"""

import contextlib
import itertools
import json
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

import netsum

if TYPE_CHECKING:
    from netsum_testbed import Host

TCP_PORT = 5201
HEAD_START, SETTLING, MEASURED = 0.3, 0.7, 3.0
"""Seconds. A rival starts first, and the job must win its share from it."""

Flow = Sequence[tuple["Host", Sequence[object]]]
"""Each process's host and arguments. The first one's progress stands for the flow's."""
Progress = list[tuple[float, int]]
"""The moments at which bytes were done, and how many."""


def job(
    name: str, hosts: Sequence["Host"], elements: int = 1 << 20, pause: float = 0, **hints: float
) -> Flow:
    """pause is the seconds between its calls."""
    rest = len(hosts), elements, pause, json.dumps(hints)
    return [(host, ("sum", name, rank, *rest)) for rank, host in enumerate(hosts)]


def tcp(sender: "Host", receiver: "Host", algorithm: str) -> Flow:
    return [(receiver, ("receive", receiver.ip)), (sender, ("send", receiver.ip, algorithm))]


def tcp_algorithms() -> list[str]:
    """Of CUBIC and BBR, those that this kernel lets this user choose."""
    names = []
    for name in ("cubic", "bbr"):
        with contextlib.suppress(OSError), socket.socket() as trial:
            trial.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, name.encode())
            names.append(name)
    return names


def _start() -> float:
    """Says that this process is ready, and sleeps until the time it is given. Returns the end."""
    print(flush=True)
    start, end = map(float, input().split())
    time.sleep(max(0, start - time.monotonic()))
    return end


def _sum(
    name: str, rank: str, world_size: str, elements: str, pause: str, hints: str
) -> Iterator[int]:
    told = json.loads(hints)
    with netsum.join(name, int(rank), int(world_size), hierarchy="off", **told) as group:
        values = (np.arange(int(elements)) % 251).astype(np.float32)
        total = sum(range(group.world_size + 1))
        end = _start()
        yield 0
        for scale in itertools.cycle((1, -2, 3)):
            tensor = values * (scale * (group.rank + 1))
            # The ranks agree through the sum on when to stop.
            tensor[0] = time.monotonic() > end
            group.all_reduce(tensor)
            yield tensor.nbytes
            if not np.array_equal(tensor[1:], scale * total * values[1:]):
                sys.exit("a sum is wrong")
            if tensor[0]:
                return
            time.sleep(float(pause))


def _receive(ip: str) -> Iterator[int]:
    with socket.create_server((ip, TCP_PORT)) as server:
        _start()
        with server.accept()[0] as connection:
            while data := connection.recv(1 << 20):
                yield len(data)


def _send(ip: str, algorithm: str) -> Iterator[int]:
    with socket.socket() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, algorithm.encode())
        end = _start()
        connection.connect((ip, TCP_PORT))
        while time.monotonic() < end:
            yield connection.send(bytes(1 << 16))


_ROLES: dict[str, Callable[..., Iterator[int]]] = {"sum": _sum, "receive": _receive, "send": _send}


class Running(NamedTuple):
    """One flow's processes."""

    processes: list["subprocess.Popen[str]"]

    def schedule(self, start: float, end: float) -> None:
        for process in self.processes:
            print(start, end, file=process.stdin, flush=True)

    def progress(self) -> Progress:
        """Waits for the end. Raises RuntimeError if a process fails, as by a wrong sum."""
        outputs = [process.communicate(timeout=60)[0] for process in self.processes]
        if any(process.returncode for process in self.processes):
            raise RuntimeError("a flow's process failed")
        return [(moment, size) for moment, size in json.loads(outputs[0])]


@contextlib.contextmanager
def ready(flows: Sequence[Flow], variables: Mapping[str, str]) -> Iterator[list[Running]]:
    """The flows, once they wait for their schedule."""
    with contextlib.ExitStack() as stack:

        def spawn(host: "Host", arguments: Sequence[object]) -> "subprocess.Popen[str]":
            process = host.popen(
                [sys.executable, __file__, *map(str, arguments)],
                {"OPENBLAS_NUM_THREADS": "1", **variables},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        running = [Running([spawn(*role) for role in flow]) for flow in flows]
        if not all(p.stdout and p.stdout.readline() for each in running for p in each.processes):
            raise RuntimeError("a flow's process failed to start")
        yield running


def goodput(progress: Progress, start: float, end: float) -> float:
    """In Mbit/s."""
    times, sizes = zip(*progress, strict=True)
    before, after = np.interp([start, end], times, np.cumsum(sizes))
    return float(8e-6 * (after - before) / (end - start))


def goodputs(
    flows: Sequence[Flow], variables: Mapping[str, str] | None = None, settling: float = SETTLING
) -> list[float]:
    """Each flow's Mbit/s over the same seconds. The others have a head start on the first."""
    with ready(flows, variables or {}) as running:
        joins = time.monotonic() + HEAD_START
        start, end = joins + settling, joins + settling + MEASURED
        for index, each in enumerate(running):
            each.schedule(0 if index else joins, end)
        return [goodput(each.progress(), start, end) for each in running]


if __name__ == "__main__":
    print(json.dumps([(time.monotonic(), size) for size in _ROLES[sys.argv[1]](*sys.argv[2:])]))
