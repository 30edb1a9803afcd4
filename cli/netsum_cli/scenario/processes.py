"""Starts a scenario's workers on their hosts, each at its time: `processes.py FOLDER`.

They are forks of this one process, since loading Python anew for each would take longer than many a
run. They share one machine, and so one monotonic clock.
"""

import json
import multiprocessing
import os
import sys
import time
from multiprocessing.connection import wait
from pathlib import Path

from netsum import Error
from netsum_cli.errors import FAILED, say
from netsum_cli.scenario import worker
from netsum_cli.scenario.worker import Orders
from netsum_os import namespaces

ORDERS = "orders.json"
_FORK = multiprocessing.get_context("fork")
_HEAD_START = 0.1
"""Seconds from when the last process is ready, in which the others notice."""


def result_file(folder: Path, index: int) -> Path:
    return folder / f"{index}.json"


class _Launch:
    """What the processes share."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.orders = [Orders(**each) for each in json.loads((folder / ORDERS).read_text())]
        self._done = [_FORK.Event() for _ in self.orders]
        self._start = _FORK.Value("d")
        self._ready = _FORK.Barrier(len(self.orders), self._set_start)

    def run(self, index: int) -> None:
        orders = self.orders[index]
        namespaces.enter(*orders.namespaces)
        os.environ.update(orders.environment, NETSUM_TEAM=orders.team)
        self._ready.wait()
        due = self._start.value + orders.due
        time.sleep(max(0.0, due - time.monotonic()))
        self._wait_for(orders.after)
        times = {
            "start": self._start.value,
            "waited": time.monotonic() - due if orders.after else 0,
        }
        try:
            if orders.steps:
                result = worker.work(orders, self._done[index].set)
            else:
                result = worker.serve(orders, lambda: self._wait_for(orders.peers))
        except Error as error:
            say(str(error))
            sys.exit(FAILED)
        result_file(self._folder, index).write_text(json.dumps(result | times))

    def _set_start(self) -> None:
        self._start.value = time.monotonic() + _HEAD_START

    def _wait_for(self, indexes: list[int]) -> None:
        for index in indexes:
            self._done[index].wait()


def main() -> int:
    """Ends at the first failure, and takes the other processes with it."""
    launch = _Launch(Path(sys.argv[1]))
    running = {}
    for index, orders in enumerate(launch.orders):
        name = f"job {orders.job}, rank {orders.rank}"
        process = _FORK.Process(target=launch.run, args=(index,), name=name, daemon=True)
        process.start()
        running[process.sentinel] = process
    while running:
        for sentinel in running.keys() & wait(list(running)):
            (process := running.pop(sentinel)).join()
            if process.exitcode:
                say(f"{process.name} ended with status {process.exitcode}")
                return FAILED
    return 0
