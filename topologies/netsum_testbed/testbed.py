"""Starts a testbed in namespaces of its own, and runs commands on its hosts.

The caller stays where it is. Mininet, the switches and the controller are in another process,
inside.py, so a caller may have threads, and may hold several testbeds.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import termios
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from netsum_os.users import Callers, owners
from netsum_testbed import requirements, sandbox
from netsum_testbed.channel import Channel
from netsum_testbed.errors import TestbedError
from netsum_testbed.hosts import Host, entering, run_ranks
from netsum_testbed.links import LinkSettings
from netsum_testbed.plan import End, Plan, addresses
from netsum_testbed.traffic import LinkCounts, Traffic

_INSIDE = (
    "import sys; sys.path[:] = filter(None, sys.path); import netsum_testbed.inside as i; i.main()"
)
# Workers started by hand must not take these from the launch that the caller is part of.
_NOT_INHERITED = ("NETSUM_JOB", "NETSUM_LAUNCH", "RANK", "WORLD_SIZE")


class Launcher(Protocol):
    """Runs the jobs that the prompt asks for."""

    def start(self, name: str, hosts: Sequence[str], command: Sequence[str]) -> None:
        """Returns at once. Raises TestbedError if the job cannot start."""

    def running(self) -> list[str]: ...


class Testbed:
    """A Mininet network and its fabric, inside a with block. A failed start leaves nothing."""

    __test__ = False  # Its name would make pytest collect it.

    hosts: dict[str, Host]
    bypass: dict[str, Host]
    """The same hosts with the address and interface of their second link, if the plan has one."""
    pid: int
    """The process of the controller and the embedded switches."""
    controller: str
    """The controller's address on the caller's loopback."""
    web_url: str
    """The controller's live page, likewise."""
    switches: dict[str, str]
    """Each switch's P4Runtime address on the caller's loopback."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._calling = threading.Lock()

    def __enter__(self) -> "Testbed":
        requirements.require(self.plan.switch)
        with contextlib.ExitStack() as stack:
            self._after_stop = stack.enter_context(contextlib.ExitStack())
            self._spawn(stack)
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def named(self, names: Sequence[str]) -> list[Host]:
        """The hosts with these names. Raises TestbedError."""
        for name in names:
            if name not in self.hosts:
                raise TestbedError(f"no host is named {name!r}; there are {','.join(self.hosts)}")
        return [self.hosts[name] for name in names]

    def run(
        self,
        command: Sequence[str],
        *,
        hosts: Sequence[str] = (),
        job: str = "job",
        env: Mapping[str, str] | None = None,
        timeout: float = 600,
        stop: threading.Event | None = None,
        bypass: bool = False,
    ) -> list[str]:
        """Runs one job, with a rank on each named host or else on all. Returns each rank's stdout.

        If a rank fails or is late, the others are killed and TestbedError has its stderr. All are
        killed likewise once another thread sets stop. With bypass, Gloo uses the second links.
        """
        chosen = self.named(hosts or list(self.hosts))
        if bypass:
            if not self.bypass:
                raise TestbedError("this testbed has no second links: plan it with bypass=True")
            chosen = [self.bypass[host.name] for host in chosen]
        return run_ranks(chosen, command, job, env or {}, timeout, stop)

    def fail_link(self, one: str, other: str) -> None:
        """Cuts the link between two nodes. This and the calls below wait for a prompt to end."""
        self._call("set_link", one, other, False)

    def restore_link(self, one: str, other: str) -> None:
        self._call("set_link", one, other, True)

    def set_rate(self, host: str, rate: float | str) -> None:
        """Of a host's link to an embedded switch, until that restarts. Raises ValueError too."""
        self._call("set_rate", host, LinkSettings.model_validate({"rate": rate}).rate)

    def set_loss(self, host: str, up: float, down: float) -> None:
        """Likewise, the chances that a frame is lost on its way from the host, and to it."""
        self._call("set_loss", host, *(LinkSettings(loss=loss).loss for loss in (up, down)))

    def fail_switch(self, name: str) -> None:
        """Stops a P4 switch, and its P4Runtime server. Its links stay up."""
        self._call("set_switch", name, False)

    def restore_switch(self, name: str) -> None:
        """Starts a stopped switch at its old address, with nothing loaded."""
        self._call("set_switch", name, True)

    def restart_switch(self, name: str) -> None:
        self.fail_switch(name)
        self.restore_switch(name)

    def flip(self, switch: str, register: str, index: int, bit: int) -> None:
        """This and the next two are netsum_softswitch.Device's, for the embedded switch."""
        self._call("damage", switch, "flip", register, index, bit)

    def stick(
        self, switch: str, register: str, index: int, value: int, mask: int | None = None
    ) -> None:
        self._call("damage", switch, "stick", register, index, value, mask)

    def unstick(self, switch: str) -> None:
        self._call("damage", switch, "unstick")

    def traffic(self) -> dict[tuple[str, str], Traffic]:
        """By (sender, receiver), for both directions of every link."""
        return {(one, other): Traffic(*counts) for one, other, counts in self._call("traffic")}

    def link_counts(self) -> dict[tuple[str, str], LinkCounts]:
        """Like traffic, with frames and losses, for the links that end at an embedded switch."""
        return {(one, other): LinkCounts(*each) for one, other, each in self._call("link_counts")}

    def _call(self, *call: object) -> Any:
        with self._calling:
            self._channel.send({"call": call})
            return self._receive()[0]["result"]

    def prompt(self, launcher: Launcher, env: Mapping[str, str] | None = None) -> bool:
        """Gives the terminal to Mininet's prompt until the user leaves. Needs the main thread.

        env adds to the environment of the hosts' shells. Returns whether no line was refused.
        """
        self._after_stop.enter_context(_terminal_restored())
        # Ctrl-C reaches the prompt too, and is meant for it.
        previous = signal.signal(signal.SIGINT, lambda *_: None)
        self._calling.acquire()
        try:
            self._channel.send({"prompt": dict(env or {})})
            while "id" in (request := self._receive()[0]):
                reply: dict[str, Any] = {"id": request["id"]}
                try:
                    if "start" in request:
                        launcher.start(*request["start"])
                except TestbedError as error:
                    reply["refused"] = str(error)
                self._channel.send(reply | {"running": launcher.running()})
            return not request["refused"]
        finally:
            self._calling.release()
            signal.signal(signal.SIGINT, previous)

    def _spawn(self, stack: contextlib.ExitStack) -> None:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._channel = Channel(stack.enter_context(ours))
        inherited = {key: value for key, value in os.environ.items() if key not in _NOT_INHERITED}
        with theirs:
            end = theirs.fileno()
            self._process = subprocess.Popen(
                sandbox.command_line(end, sys.executable, "-c", _INSIDE, str(end)),
                pass_fds=[end],
                env=inherited | {"PATH": requirements.search_path()},
            )
        stack.callback(self._stop)

    def _stop(self) -> None:
        self._channel.socket.shutdown(socket.SHUT_RDWR)
        self._process.wait()

    def _start(self, stack: contextlib.ExitStack) -> None:
        topology = self.plan.topology
        with contextlib.ExitStack() as handed_over:
            # A socket stays in the network namespace that it was made in.
            listeners = [
                handed_over.enter_context(socket.create_server(("127.0.0.1", 0)))
                for _ in range(2 + len(topology.switches))
            ]
            ours = [f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]
            self.controller, page, *switches = ours
            callers = handed_over.enter_context(contextlib.closing(Callers()))
            self._channel.send(
                {"plan": self.plan.model_dump(mode="json"), "owners": sorted(owners())},
                [callers.fileno(), *(listener.fileno() for listener in listeners)],
            )
        self.web_url = f"http://{page}/"
        self.switches = dict(zip(topology.switches, switches, strict=True))
        inside, user, *networks = self._receive()[1]
        with socket.socket(fileno=inside) as theirs:
            self.pid = theirs.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)  # the first field
        for namespace in (user, *networks):
            stack.callback(os.close, namespace)
        files = f"/proc/{os.readlink('/proc/self')}/fd"
        pairs = [(f"{files}/{user}", f"{files}/{network}") for network in networks]
        self.hosts = {
            name: Host(
                name,
                addresses(topology, name).ip,
                End(name, 0).interface,
                entering(*namespaces),
                namespaces,
            )
            for name, namespaces in zip(topology.hosts, pairs, strict=True)
        }
        self.bypass = {
            name: replace(
                host, ip=addresses(topology, name).bypass_ip, interface=End(name, 1).interface
            )
            for name, host in self.hosts.items()
            if self.plan.bypass
        }

    def _receive(self) -> tuple[dict[str, Any], list[int]]:
        try:
            message, files = self._channel.receive()
        except EOFError:
            if (status := self._process.wait()) == sandbox.REFUSED:
                raise TestbedError(str(requirements.Check(*requirements.RIGHTS, False))) from None
            raise TestbedError(f"the testbed ended unexpectedly, with status {status}") from None
        if "error" in message:
            raise TestbedError(message["error"])
        return message, files


@contextlib.contextmanager
def _terminal_restored() -> Iterator[None]:
    """Mininet changes the terminal's modes, and may be stopped before it sets them back."""
    modes = termios.tcgetattr(0) if os.isatty(0) else None
    try:
        yield
    finally:
        if modes:
            with contextlib.suppress(termios.error):  # the terminal has closed
                termios.tcsetattr(0, termios.TCSANOW, modes)
