"""Starts a pool's servers on hosts of a bridge, by the commands that an operator types."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO, TYPE_CHECKING

from netsum_cli.errors import UsageError
from netsum_cli.fabric.options import FabricOptions

if TYPE_CHECKING:
    from netsum_testbed import Host

NO_CREDENTIALS = {"NETSUM_CA": "", "NETSUM_TOKEN": ""}
"""Those for another controller would make this one's clients insist on TLS."""


class Server:
    """A netsum command on a host, until the stack is closed or this process is killed."""

    def __init__(
        self, stack: contextlib.ExitStack, host: "Host", *arguments: str, token: str = ""
    ) -> None:
        self.host = host
        registry = stack.enter_context(tempfile.TemporaryDirectory(prefix="netsum-bench-"))
        self._log: IO[str] = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        self.process = host.popen(
            ["setpriv", "--pdeathsig=TERM", sys.executable, "-m", "netsum_cli", *arguments],
            NO_CREDENTIALS | {"NETSUM_RUNTIME_DIR": registry, "NETSUM_TOKEN": token},
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )
        stack.enter_context(self.process)
        stack.callback(self.process.terminate)

    def ready(self) -> str:
        """The line that it prints once it serves. Raises UsageError if it ends instead."""
        assert self.process.stdout
        if line := self.process.stdout.readline().strip():
            return str(line)
        self._log.seek(0)
        cause = self._log.read().strip()
        raise UsageError(f"the switch did not start on {self.host.name}: {cause}")


def _flags(options: FabricOptions, *names: str) -> list[str]:
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    return [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]


@contextlib.contextmanager
def standing_pool(
    home: "Host", spares: Sequence["Host"] = (), options: FabricOptions | None = None
) -> Iterator[tuple[str, list[Server]]]:
    """`netsum up` on one host, and a switch lent by each spare. Gives the controller and those.

    The options' faults are left to the links.
    """
    options = options or FabricOptions()
    with contextlib.ExitStack() as stack:
        flags = _flags(options, "slots", "policy", "words", "pipeline", "switch_threads")
        fabric = Server(stack, home, "up", f"--listen={home.ip}:0", "--insecure", *flags)
        controller = fabric.ready().partition("=")[2]
        lend = "switch", f"--controller={controller}", *_flags(options, "switch_threads")
        lenders = [Server(stack, host, *lend) for host in spares]
        for lender in lenders:
            lender.ready()
            stack.callback(lender.process.terminate)  # so that they leave at the same time
        yield controller, lenders
