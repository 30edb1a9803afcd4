"""The hosts' links, and processes on them that answer a line at a time."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from netsum_protocol.launches import rank_variables
from netsum_testbed import Host, TestbedError, commands

ROOT = Path(__file__).parents[2]
RANKS, BOUND = 4, 0.1
RATE = 400
"""In Mbit/s."""

Process = subprocess.Popen[str]


def slow_uplink(host: Host, rate: float) -> None:
    """Holds what the host sends to so many Mbit/s, and leaves what it receives alone."""
    limits = f"rate {rate}mbit burst 80000 latency 50ms"
    commands.run(host.enter, f"tc qdisc replace dev {host.interface} root tbf {limits}")


def _answers(processes: Sequence[Process]) -> list[list[float]]:
    lines = [process.stdout.readline() for process in processes if process.stdout]
    if not all(lines):
        raise TestbedError("a rank has failed")
    return [list(map(float, line.split())) for line in lines]


def ask(processes: Sequence[Process], question: object) -> list[list[float]]:
    for process in processes:
        print(question, file=process.stdin, flush=True)
    return _answers(processes)


@contextlib.contextmanager
def job(
    name: str, hosts: Sequence[Host], *arguments: str, env: Mapping[str, str] | None = None
) -> Iterator[list[Process]]:
    """Runs ranks.py on each host, and waits until all are ready."""
    command = [sys.executable, "-m", "benchmarks.bounded_loss.ranks", *arguments]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    variables = rank_variables(name, name, [host.ip for host in hosts])
    with contextlib.ExitStack() as stack:
        processes = []
        for host, own in zip(hosts, variables, strict=True):
            process = host.popen(command, {**own, **(env or {})}, cwd=ROOT, **options)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        _answers(processes)
        yield processes
        if any(process.poll() is not None for process in processes):
            raise TestbedError(f"the {name} job ended early")
