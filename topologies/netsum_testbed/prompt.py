"""Mininet's prompt, with commands for jobs."""

import itertools
import shlex
import sys
import time
from typing import Any

from mininet.cli import CLI
from mininet.log import lg, output

from netsum_testbed import network
from netsum_testbed.channel import Channel
from netsum_testbed.topology import Topology

_USAGE = "usage: job NAME h1,h2 CMD"


def _complain(message: str) -> None:
    print(f"netsum: {message}", file=sys.stderr)


class Prompt(CLI):  # type: ignore[misc]
    """Runs from its construction until the user leaves. The Testbed's caller runs the jobs."""

    def __init__(self, net: Any, topology: Topology, channel: Channel) -> None:
        self._topology = topology
        self._channel = channel
        self._ids = itertools.count()
        lg.setLogLevel("output")
        for handler in lg.handlers:
            handler.setStream(sys.stdout)
        super().__init__(net)

    def do_job(self, line: str) -> None:
        """job NAME h1,h2 CMD: starts CMD in the background, with one rank on each host.
        For a job that the topology lists, the hosts and the command may be left out."""
        words = shlex.split(line)
        if not words:
            raise ValueError(_USAGE)
        name, *command = words
        listed = self._topology.jobs.get(name)
        if command and (not listed or command[0].lower().split(",")[0] in self._topology.hosts):
            hosts = command.pop(0).lower().split(",")
        else:
            hosts = list(listed.hosts) if listed else []
        command = command or shlex.split(listed.command if listed else "")
        if not command:
            raise ValueError(_USAGE)
        if refusal := self._ask(start=(name, hosts, command)).get("refused"):
            _complain(refusal)

    def do_jobs(self, _line: str) -> None:
        """Lists the jobs that `job` started and that still run."""
        output("".join(f"{name}\n" for name in self._ask()["running"]))

    def do_wait(self, _line: str) -> None:
        """Waits for the jobs that `job` started."""
        while self._ask()["running"]:
            time.sleep(0.1)

    def do_link(self, line: str) -> None:
        """link NODE NODE up|down: mends or cuts the link between two nodes."""
        super().do_link(line)
        for host in self.mn.hosts:
            if host.name in line.split():
                network.pin_switch(host)

    def onecmd(self, line: str) -> Any:
        try:
            return super().onecmd(line)
        except EOFError:
            raise
        except Exception as error:  # Mininet raises plain Exception. No typo may end the testbed.
            _complain(str(error))
            return False

    def waitForNode(self, node: Any) -> None:
        """Mininet passes its input to a running command, which would eat a script's next lines."""
        if self.isatty():
            super().waitForNode(node)
        while node.waiting:
            output(node.monitor())

    def _ask(self, **request: object) -> dict[str, Any]:
        number = next(self._ids)
        self._channel.send({"id": number, **request})
        # Ctrl-C may have left an earlier answer unread.
        while (reply := self._channel.receive()[0]).get("id") != number:
            pass
        return reply
