"""The soak's processes: the switch, controller and spares, started by their commands, and jobs."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.soak.job import TIMEOUT, Order, Report
from netsum import Client, ControllerError
from netsum_cli.errors import CommandError

SLOTS = 128
"""Fewer than one job's window, so that jobs contend."""
_ROOT = Path(__file__).resolve().parents[2]


def kill(process: "subprocess.Popen[str]") -> None:
    """With its children."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.communicate()


def resident_bytes(pid: int) -> int:
    """Of a process and its children. 0 once it has gone."""
    try:
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return 0
    return pages * os.sysconf("SC_PAGE_SIZE") + sum(resident_bytes(int(c)) for c in children)


@dataclass
class RunningJob:
    order: Order
    process: "subprocess.Popen[str]"
    started: float
    met_outage: bool = False
    """The switch or the controller was killed while it ran."""

    def reports(self) -> list[Report]:
        """Each rank's last, once the process has ended."""
        lines = self.process.communicate()[0].splitlines()
        return list({r.rank: r for r in (Report(**json.loads(line)) for line in lines)}.values())


class Stage:
    def __init__(self, folder: Path, link_faults: list[str]) -> None:
        self.address = ""
        self.servers: dict[str, subprocess.Popen[str]] = {}
        self.spares: list[subprocess.Popen[str]] = []
        self._link_faults = link_faults
        self.jobs: list[RunningJob] = []
        self._log = folder / "log"
        fabric, state = str(folder / "fabric.yaml"), str(folder / "state")
        self._arguments = {
            "switch": ["--write-fabric", fabric, "--slots", str(SLOTS), *link_faults],
            "controller": ["--fabric", fabric, "--state", state],
        }
        self._env = {k: v for k, v in os.environ.items() if not k.startswith("NETSUM_")}
        self._env |= {"NETSUM_RUNTIME_DIR": str(folder / "run"), "OMP_NUM_THREADS": "1"}
        # Otherwise glibc keeps the largest tensors that were ever freed, which looks like growth.
        self._env["MALLOC_MMAP_THRESHOLD_"] = str(128 << 10)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            self.restart("switch", "controller")
            yield
        finally:
            for process in (
                *(job.process for job in self.jobs),
                *self.spares,
                *self.servers.values(),
            ):
                kill(process)

    def restart(self, *names: str) -> None:
        """Kills those servers, and returns once the controller has the switch again."""
        for name in self.servers.keys() & names:
            kill(self.servers[name])
        for job in self.jobs:
            job.met_outage = True
        for name in names:
            server = self.servers[name] = self._start("netsum_cli", name, *self._arguments[name])
            assert server.stdout
            if not (ready := server.stdout.readline().strip()):
                raise CommandError(f"the {name} did not start:\n{self.log()}")
            if name == "controller":
                self.address = self._env["NETSUM_CONTROLLER"] = ready.partition("=")[2]
        deadline = time.monotonic() + TIMEOUT
        while not self._controlled():
            if time.monotonic() > deadline:
                raise CommandError(f"hang: the switch was not restored:\n{self.log()}")
            time.sleep(0.2)

    def add_spare(self) -> None:
        """On the ranks' own host, it takes as many chunks as the fabric's switch."""
        arguments = "switch", "--controller", self.address, *self._link_faults
        self.spares.append(spare := self._start("netsum_cli", *arguments))
        assert spare.stdout
        if not spare.stdout.readline():
            raise CommandError(f"a spare did not start:\n{self.log()}")

    def end_spare(self, spare: "subprocess.Popen[str]", number: int) -> None:
        spare.send_signal(number)
        try:
            spare.wait(TIMEOUT)
        except subprocess.TimeoutExpired:
            raise CommandError(f"hang: a spare did not leave:\n{self.log()}") from None
        kill(spare)
        self.spares.remove(spare)

    def client(self) -> Client:
        return Client(self.address, timeout=TIMEOUT)

    def record_of(self, job: str) -> str:
        with self.client() as client:
            try:
                return "; ".join(event.text for event in client.job(job).events[-5:])
            except ControllerError as error:
                return str(error)

    def _controlled(self) -> bool:
        with self.client() as client:
            return all(each.up for each in client.status().switches if each.role != "spare")

    def launch(self, order: Order) -> RunningJob:
        process = self._start("benchmarks.soak.job", json.dumps(asdict(order)))
        self.jobs.append(RunningJob(order, process, time.monotonic()))
        return self.jobs[-1]

    def log(self) -> str:
        """What every process has written to stderr."""
        return self._log.read_text()

    def _start(self, module: str, *arguments: str) -> "subprocess.Popen[str]":
        with self._log.open("a") as log:
            return subprocess.Popen(
                [sys.executable, "-m", module, *arguments],
                cwd=_ROOT,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )
