"""The share of a core that a joined worker and a fabric use between two checked sums."""

import contextlib
import subprocess
import sys
import time

import numpy as np

import netsum
from netsum_cli.embedded import embedded_fabric
from netsum_cli.errors import CommandError
from netsum_cli.fabric_options import FabricOptions

WORKERS = 4


def _work(controller: str, rank: int) -> None:
    """Sums, and then answers each line with its CPU time. Sums again at the end."""
    with netsum.join("idle", rank, WORKERS, controller=controller, hierarchy=False) as group:

        def check() -> None:
            values = np.arange(10_000)
            if not np.array_equal(group.all_reduce(values * rank), values * sum(range(WORKERS))):
                raise SystemExit("an idle worker got a wrong sum")

        check()
        for _ in sys.stdin:
            print(time.process_time(), flush=True)
        check()


def _cpu_seconds(worker: "subprocess.Popen[str]") -> float:
    assert worker.stdin and worker.stdout
    print(file=worker.stdin, flush=True)
    if not (line := worker.stdout.readline()):
        raise CommandError("an idle worker ended early")
    return float(line)


def measure(words: int, seconds: float, runs: int) -> dict[str, list[float]]:
    """worker is the busiest one. switch is this process, which also holds the controller."""
    with contextlib.ExitStack() as stack:
        controller = stack.enter_context(embedded_fabric(FabricOptions(words=words)))
        workers = []
        for rank in range(WORKERS):
            command = [sys.executable, __file__, controller, str(rank)]
            worker = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        readings = []
        for run in range(runs + 1):
            time.sleep(seconds if run else 0)
            readings.append([*map(_cpu_seconds, workers), time.process_time(), time.monotonic()])
        for worker in workers:
            assert worker.stdin
            worker.stdin.close()
        if any(worker.wait() for worker in workers):
            raise CommandError("an idle worker failed")
    spent = np.diff(readings, axis=0)
    shares = spent[:, :-1] / spent[:, -1:]
    return {"worker": shares[:, :-1].max(axis=1).tolist(), "switch": shares[:, -1].tolist()}


if __name__ == "__main__":
    _work(sys.argv[1], int(sys.argv[2]))
