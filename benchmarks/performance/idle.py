"""The share of a core that a worker, the switch and the controller use between two checked sums.

Each has a process of its own, so that all of its threads count, and nobody else's.
"""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import netsum
from netsum_cli.errors import CommandError
from netsum_cli.fabric.embedded import embedded_switch
from netsum_cli.fabric.options import FabricOptions
from netsum_controller import Controller, Fabric, SwitchConfig

WORKERS = 8


def _tell_cpu_seconds() -> None:
    for _ in sys.stdin:
        print(time.process_time(), flush=True)


def _switch(words: str) -> None:
    with embedded_switch(FabricOptions(words=int(words))) as switch:
        print(switch.model_dump_json(), flush=True)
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
        raise CommandError("an idle worker or switch ended early")
    return line


def _cpu_seconds(process: "subprocess.Popen[str]") -> float:
    print(file=process.stdin, flush=True)
    return float(_line(process))


def _packet_thread_seconds(switch: "subprocess.Popen[str]") -> float:
    for thread in Path(f"/proc/{switch.pid}/task").iterdir():
        with contextlib.suppress(OSError):  # a thread that has just ended
            if (thread / "comm").read_text() == "softswitch\n":
                return int((thread / "schedstat").read_text().split()[0]) / 1e9
    raise CommandError("cannot read the time of the switch's packet thread from /proc")


def measure(words: int, seconds: float, runs: int) -> dict[str, list[float]]:
    """worker is the busiest one. The controller is in this process."""
    with contextlib.ExitStack() as stack:
        switch = _start(stack, "switch", words)
        fabric = Fabric(switches=(SwitchConfig.model_validate_json(_line(switch)),))
        controller = stack.enter_context(Controller(fabric, web=None))
        workers = [_start(stack, "worker", controller.address, rank) for rank in range(WORKERS)]
        readings = []
        for run in range(runs + 1):
            time.sleep(seconds if run else 0)
            others = [_cpu_seconds(process) for process in (*workers, switch)]
            thread = _packet_thread_seconds(switch)
            readings.append([*others, thread, time.process_time(), time.monotonic()])
        for worker in workers:
            assert worker.stdin
            worker.stdin.close()
        if any(worker.wait() for worker in workers):
            raise CommandError("an idle worker failed")
    spent = np.diff(readings, axis=0)
    shares = spent[:, :-1] / spent[:, -1:]
    return {
        "worker": shares[:, :WORKERS].max(axis=1).tolist(),
        "switch": shares[:, -3].tolist(),
        "thread": shares[:, -2].tolist(),
        "controller": shares[:, -1].tolist(),
    }


if __name__ == "__main__":
    (_switch if sys.argv[1] == "switch" else _worker)(*sys.argv[2:])
