"""Runs BMv2 on a node's interfaces."""

import contextlib
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from functools import cache
from typing import IO

from netsum_protocol import wire
from netsum_softswitch import QueueCounts, Wire
from netsum_softswitch.shaping import PRIORITIES
from netsum_testbed import network, ports
from netsum_testbed.errors import TestbedError
from netsum_testbed.plan import BMV2, Plan
from netsum_testbed.switches import Switch

_FIRST_THRIFT_PORT = 9090
_START_SECONDS = 30.0
_STOP_SECONDS = 2.0


def _last_words(log: IO[bytes]) -> str:
    log.seek(0)
    return log.read()[-1000:].decode(errors="replace").strip()


def _watch(process: "subprocess.Popen[bytes]", log: IO[bytes], stack: contextlib.ExitStack) -> None:
    """Stops BMv2 with the stack, and says so if it ends sooner."""
    stopping = threading.Event()

    def report() -> None:
        code = process.wait()
        if not stopping.is_set():
            cause = signal.strsignal(-code) if code < 0 else f"status {code}"
            sys.stderr.write(f"netsum: {BMV2} ended ({cause}). It said:\n{_last_words(log)}\n")

    def stop() -> None:
        stopping.set()
        process.terminate()
        watcher.join(_STOP_SECONDS)
        process.kill()
        watcher.join()

    watcher = threading.Thread(target=report, name="netsum-bmv2", daemon=True)
    watcher.start()
    stack.callback(stop)


@cache
def _has_thrift() -> bool:
    """Such a build listens on a second port, which two switches cannot share."""
    said = subprocess.run([BMV2, "--help"], stdin=subprocess.DEVNULL, capture_output=True)
    return b"--thrift-port" in said.stdout


class Bmv2(Switch):
    """BMv2. It has no faults or rates of its own, so a port that needs either is behind a Wire.

    The kernel's queues would not do: a full one blocks the one thread that sends on all ports.
    """

    window = 32
    """Half of BMv2's egress queue, which also carries partial sums."""

    def __init__(self, plan: Plan, name: str, words: int, stack: contextlib.ExitStack) -> None:
        super().__init__(plan, name, words, stack)
        self._interfaces: dict[int, str] = {}
        self._wires: dict[int, Wire | None] = {}
        for number, plug in self.plugs.items():
            attached = ports.behind_wire(plug, plug.shaping, stack, offloads=False)
            self._interfaces[number], self._wires[number] = attached

    def queue_counts(self, port: int) -> QueueCounts:
        relay = self._wires[port]
        return relay.queue_counts() if relay else QueueCounts(0, 0, 0)

    def set_port(self, port: int, up: bool) -> None:
        """libpcap waits on an interface that goes down, and BMv2 would read no other meanwhile."""
        if self._wires[port]:
            super().set_port(port, up)
        else:
            place = f"dev {self._interfaces[port]} root"
            network.run(f"tc qdisc replace {place} {'noqueue' if up else 'pfifo limit 0'}")

    def _launch(self, stack: contextlib.ExitStack) -> None:
        number = ports.device_id(self.plan, self.name)
        command = [BMV2, "--no-p4", "--device-id", str(number)]
        for port, interface in self._interfaces.items():
            command += ["-i", f"{port}@{interface}"]
        if number and _has_thrift():
            command += ["--thrift-port", str(_FIRST_THRIFT_PORT + number)]
        if self.plan.pcap:
            command.append(f"--pcap={self.plan.pcap}")
        command += ["--", "--grpc-server-addr", self.address, "--cpu-port", str(wire.CPU_PORT)]
        command += ["--priority-queues", str(PRIORITIES)]
        log = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
        deadline = time.monotonic() + _START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError), socket.create_connection(self.server):
                _watch(process, log, stack)
                return
            time.sleep(0.02)
        process.kill()
        raise TestbedError(f"{BMV2} did not start: {_last_words(log)}")
