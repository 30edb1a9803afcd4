"""Mininet's prompt, with commands for jobs."""

import itertools
import os
import re
import shlex
import subprocess
import sys
import time
from typing import Any

from mininet.cli import CLI
from mininet.log import lg, output

from netsum_testbed import requirements
from netsum_testbed.channel import Channel
from netsum_testbed.equipment import Equipment

_USAGE = "usage: job NAME h1,h2 CMD"
_SWITCH_STEPS = {"stop": [False], "start": [True], "restart": [False, True]}
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""")
_IPERF_OPTIONS = ("--port=5001", "--interval=0", "--forceflush")


def _unquoted(pattern: str, line: str) -> re.Match[str] | None:
    """Searches the parts of a line that no quote or backslash protects."""
    return re.search(pattern, _QUOTED.sub(lambda quoted: "_" * len(quoted[0]), line))


class Prompt(CLI):  # type: ignore[misc]
    """Mininet's prompt, which runs until the user leaves. The Testbed's caller runs the jobs."""

    def __init__(self, equipment: Equipment, channel: Channel) -> None:
        self.refused = False
        """Whether any line could not be carried out."""
        self._equipment = equipment
        self._topology = equipment.topology
        self._channel = channel
        self._ids = itertools.count()
        lg.setLogLevel("output")
        for handler in lg.handlers:
            handler.setStream(sys.stdout)
        super().__init__(equipment.net)

    def do_job(self, line: str) -> None:
        """job NAME h1,h2 CMD: starts CMD in the background, with one rank on each host.
        For a job that the topology lists, the hosts and the command may be left out."""
        if operator := _unquoted("[|&;<>]", line):
            raise ValueError(
                f"a job has no shell to read {operator[0]}: use job NAME h1,h2 sh -c 'CMD'"
            )
        words = shlex.split(line)
        if not words:
            raise ValueError(_USAGE)
        name, *command = words
        listed = self._topology.jobs.get(name)
        if command and (not listed or command[0].lower().split(",")[0] in self._topology.hosts):
            names = command.pop(0)
            while names.endswith(",") and command:
                names += command.pop(0)
            hosts = names.lower().split(",")
        else:
            hosts = list(listed.hosts) if listed else []
        command = command or shlex.split(listed.command if listed else "")
        if not command:
            raise ValueError(_USAGE)
        if refusal := self._ask(start=(name, hosts, command)).get("refused"):
            raise ValueError(refusal)

    def do_jobs(self, _line: str) -> None:
        """Lists the jobs that still run, or whose start time has yet to come."""
        output("".join(f"{name}\n" for name in self._ask()["running"]))

    def do_wait(self, _line: str) -> None:
        """Waits for all of those jobs."""
        while self._ask()["running"]:
            time.sleep(0.1)

    def do_link(self, line: str) -> None:
        """link NODE NODE up|down: mends or cuts the link between two nodes."""
        words = line.split()
        ends = [set(link.between) for link in self._topology.all_links()]
        if words[2:] not in (["up"], ["down"]) or set(words[:2]) not in ends:
            example = " ".join(self._topology.all_links()[-1].between)
            raise ValueError(f"usage: link NODE NODE up|down, as in: link {example} down")
        self._equipment.set_link(words[0], words[1], words[2] == "up")

    def do_switch(self, line: str) -> None:
        """switch NAME stop|start|restart: a switch that starts again has lost all that it held."""
        name, _, verb = " ".join(line.split()).partition(" ")
        if verb not in _SWITCH_STEPS:
            example = f"switch {self._topology.switches[-1]} restart"
            raise ValueError(f"usage: switch NAME stop|start|restart, as in: {example}")
        for up in _SWITCH_STEPS[verb]:
            self._equipment.set_switch(name, up)

    def do_traffic(self, _line: str) -> None:
        """Lists the bytes that each link has carried each way, and the frames that queues lost."""
        for row in [("FROM", "TO", ("BYTES", "DROPPED", "SHED")), *self._equipment.traffic()]:
            output("{:8}{:8}{:>14}{:>10}{:>10}\n".format(*row[:2], *row[2]))

    def do_iperf(self, line: str) -> None:
        """iperf [HOST HOST]: measures TCP goodput between two hosts for 3 s, with iperf3."""
        # Mininet's own waits for ever for a line that today's iperf does not print.
        hosts = self._topology.hosts
        names = line.split() or [hosts[0], hosts[-1]]
        if len(names) != 2 or not set(names) <= set(hosts):
            raise ValueError("usage: iperf HOST HOST")
        if not (installed := requirements.program("iperf3", "iperf3")).passed:
            raise ValueError(str(installed))
        source, sink = (self.mn[name] for name in names)
        with sink.popen(["iperf3", "--server", *_IPERF_OPTIONS], text=True) as server:
            try:
                if not any("listening" in said for said in server.stdout):
                    raise ValueError(server.stderr.read().strip())
                options = "--time=3", "--connect-timeout=5000", *_IPERF_OPTIONS
                source.sendCmd("iperf3", "--client", sink.IP(), *options)
                self.waitForNode(source)
            finally:
                server.kill()

    def initReadline(self) -> None:
        """Mininet saves its history on exit, with a traceback if it cannot."""
        history = os.path.expanduser("~/.mininet_history")
        place = history if os.path.exists(history) else os.path.dirname(history)
        if self.isatty() and os.access(place, os.R_OK | os.W_OK):
            super().initReadline()

    def precmd(self, line: str) -> str:
        """A comment starts as in a shell. Mininet cuts the line at any #, even inside a word."""
        comment = _unquoted(r"(^|\s)#", line)
        return line[: comment.start()] if comment else line

    def default(self, line: str) -> None:
        name, command, _ = self.parseline(line)
        if name not in self.mn:
            example = f"{self._topology.hosts[0]} {line}"
            raise ValueError(f"unknown command: see `help`, or put a host first, as in: {example}")
        # The node's shell would wait for the rest of an unfinished command.
        parsed = subprocess.run(["bash", "-nc", "--", command], capture_output=True, text=True)
        if parsed.returncode:
            raise ValueError(parsed.stderr.strip())
        super().default(line)

    def onecmd(self, line: str) -> Any:
        try:
            return super().onecmd(line)
        except EOFError:
            raise
        except Exception as error:  # Mininet raises plain Exception. No typo may end the testbed.
            print(f"netsum: {error}", file=sys.stderr)
            self.refused = True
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
