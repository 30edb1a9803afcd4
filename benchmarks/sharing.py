"""How a job shares a link: with another job, and with a TCP flow.

python benchmarks/sharing.py [CASE...]
"""

import contextlib
import json
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

import netsum
from netsum_testbed import Plan, Testbed, star

RATE = "200mbit"
ELEMENTS = 1 << 20
TCP_PORT = 5201
HEAD_START, SETTLING, MEASURED = 0.3, 0.7, 3.0
"""Seconds. The rival starts first, and the job must win its share from it."""


class Case(NamedTuple):
    """The job is on h1 and h2. Its rival is a job, or a TCP flow from the first host named."""

    hosts: tuple[str, str]
    tcp: str = ""


CASES = {
    "job": Case(("h1", "h3")),
    "cubic-uplink": Case(("h1", "h3"), "cubic"),
    "cubic-downlink": Case(("h3", "h1"), "cubic"),
    "bbr-uplink": Case(("h1", "h3"), "bbr"),
    "bbr-downlink": Case(("h3", "h1"), "bbr"),
}


class Shares(NamedTuple):
    """Goodput over the same seconds, in Mbit/s."""

    job: float
    rival: float


def _start() -> float:
    """Says that this process is ready, and sleeps until the time it is given. Returns the end."""
    print(flush=True)
    start, end = map(float, input().split())
    time.sleep(max(0, start - time.monotonic()))
    return end


def _sum(job: str, rank: str) -> Iterator[int]:
    with netsum.join(job, int(rank), 2, hierarchy="off") as group:
        values = (np.arange(ELEMENTS) % 251).astype(np.float32)
        end, over = _start(), False
        yield 0
        while not over:
            tensor = values * (group.rank + 1)
            # The ranks agree through the sum on when to stop.
            tensor[0] = time.monotonic() > end
            group.all_reduce(tensor)
            yield tensor.nbytes
            assert np.array_equal(tensor[1:], 3 * values[1:]), "wrong sum"
            over = bool(tensor[0])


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


ROLES: dict[str, Callable[..., Iterator[int]]] = {"sum": _sum, "receive": _receive, "send": _send}


def _goodput(output: str, start: float, end: float) -> float:
    times, sizes = zip(*json.loads(output), strict=True)
    before, after = np.interp([start, end], times, np.cumsum(sizes))
    return float(8e-6 * (after - before) / (end - start))


def _contend(testbed: Testbed, name: str) -> Shares:
    (one, other), tcp = CASES[name]
    roles: list[tuple[str, ...]] = [("h1", "sum", name, "0"), ("h2", "sum", name, "1")]
    if tcp:
        ip = testbed.hosts[other].ip
        roles += [(other, "receive", ip), (one, "send", ip, tcp)]
    else:
        roles += [(one, "sum", "rival", "0"), (other, "sum", "rival", "1")]
    with contextlib.ExitStack() as stack:
        processes = []
        for host, *role in roles:
            process = testbed.hosts[host].popen(
                [sys.executable, __file__, *role],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        if not all(process.stdout and process.stdout.readline() for process in processes):
            raise RuntimeError(f"{name}: a process failed to start")
        joins = time.monotonic() + HEAD_START
        start, end = joins + SETTLING, joins + SETTLING + MEASURED
        for process, begins in zip(processes, (joins, joins, 0, 0), strict=True):
            print(begins, end, file=process.stdin, flush=True)
        outputs = [process.communicate(timeout=60)[0] for process in processes]
        if any(process.returncode for process in processes):
            raise RuntimeError(f"{name}: a process failed")
    return Shares(_goodput(outputs[0], start, end), _goodput(outputs[2], start, end))


def available() -> list[str]:
    """The cases whose kind of TCP this kernel lets this user choose."""
    names = []
    for name, case in CASES.items():
        with contextlib.suppress(OSError), socket.socket() as trial:
            if case.tcp:
                trial.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, case.tcp.encode())
            names.append(name)
    return names


def measure(cases: Sequence[str] = (), rate: str = RATE) -> dict[str, Shares]:
    """Runs the named cases, or else all that are available. Each takes about 5 s."""
    if unknown := set(cases) - CASES.keys():
        raise ValueError(f"no case is named {min(unknown)!r}; there are {', '.join(CASES)}")
    with Testbed(Plan(topology=star(3, rate=rate), switch="embedded")) as testbed:
        return {name: _contend(testbed, name) for name in cases or available()}


def main(words: list[str]) -> None:
    if words and words[0] in ROLES:
        print(json.dumps([(time.monotonic(), size) for size in ROLES[words[0]](*words[1:])]))
        return
    for name, shares in measure(words).items():
        print(f"{name}: the job has {shares.job:.0f} Mbit/s, and its rival {shares.rival:.0f}")


if __name__ == "__main__":
    main(sys.argv[1:])
