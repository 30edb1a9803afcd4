"""The share of a core that a worker, the switch and the controller use between two checked sums.

Each has a process of its own, so that all of its threads count, and nobody else's.

    python -m benchmarks.performance.idle
"""

import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np

import netsum
from netsum_cli.errors import CommandError
from netsum_cli.fabric.embedded import embedded_switch
from netsum_cli.fabric.options import FabricOptions
from netsum_controller import Controller, Fabric, SwitchConfig
from netsum_pipelines import DEFAULT_WORDS

WORKERS = 8
SETTLING = 2
"""Intervals that are not counted, in which the controller still takes the job for busy."""


def _tell_cpu_seconds() -> None:
    for _ in sys.stdin:
        print(time.process_time(), flush=True)


def _switch(words: str) -> None:
    with embedded_switch(FabricOptions(words=int(words))) as switch:
        print(switch.model_dump_json(), flush=True)
        _tell_cpu_seconds()


def _controller(switch: str) -> None:
    fabric = Fabric(switches=(SwitchConfig.model_validate_json(switch),))
    with Controller(fabric, web=None) as controller:
        print(controller.address, flush=True)
        _tell_cpu_seconds()


def _worker(controller: str, rank: str) -> None:
    with netsum.join("idle", int(rank), WORKERS, controller=controller, hierarchy=False) as group:

        def check() -> None:
            values = np.arange(10_000)
            total = group.all_reduce(values * group.rank)
            if not np.array_equal(total, values * sum(range(WORKERS))):
                raise SystemExit("an idle worker got a wrong sum")

        check()
        _tell_cpu_seconds()
        check()


def _start(stack: contextlib.ExitStack, *arguments: object) -> "subprocess.Popen[str]":
    command = [sys.executable, __file__, *map(str, arguments)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def _line(process: "subprocess.Popen[str]") -> str:
    assert process.stdout
    line: str = process.stdout.readline()
    if not line:
        raise CommandError("an idle process ended early")
    return line


def _cpu_seconds(process: "subprocess.Popen[str]") -> float:
    print(file=process.stdin, flush=True)
    return float(_line(process))


def measure(words: int, seconds: float, runs: int) -> dict[str, list[float]]:
    """worker is the busiest one."""
    with contextlib.ExitStack() as stack:
        switch = _start(stack, "switch", words)
        controller = _start(stack, "controller", _line(switch))
        address = _line(controller).strip()
        workers = [_start(stack, "worker", address, rank) for rank in range(WORKERS)]
        readings = []
        for run in range(SETTLING + runs + 1):
            time.sleep(seconds if run else 0)
            used = [_cpu_seconds(process) for process in (*workers, switch, controller)]
            readings.append([*used, time.monotonic()])
        for worker in workers:
            assert worker.stdin
            worker.stdin.close()
        if any(worker.wait() for worker in workers):
            raise CommandError("an idle worker failed")
    spent = np.diff(readings[SETTLING:], axis=0)
    shares = spent[:, :-1] / spent[:, -1:]
    return {
        "worker": shares[:, :WORKERS].max(axis=1).tolist(),
        "switch": shares[:, -2].tolist(),
        "controller": shares[:, -1].tolist(),
    }


def main() -> None:
    for name, shares in measure(DEFAULT_WORDS, seconds=5, runs=3).items():
        print(f"{name:<10} {statistics.median(shares):.2%} of a core")


if __name__ == "__main__":
    _ROLES: dict[str, Callable[..., None]] = {
        "switch": _switch,
        "controller": _controller,
        "worker": _worker,
    }
    (_ROLES[sys.argv[1]] if sys.argv[1:] else main)(*sys.argv[2:])
