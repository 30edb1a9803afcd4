"""Fabrics that serve a page, and a browser to look at it."""

import contextlib
import re
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

from netsum_cli.fabric.embedded import served_fabric
from netsum_cli.fabric.options import FabricOptions
from netsum_cli.fabric.serving import ServingOptions

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# The browser resolves no name, so it can reach nothing but loopback.
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)


def shell_variables(terminal):
    """A shell with these finds netsum, and NumPy starts no threads that spin."""
    path = f"{Path(sys.executable).parent}:{terminal.env['PATH']}"
    return {"PATH": path, "OPENBLAS_NUM_THREADS": "1"}


def served(slots, **serving):
    """What `netsum up` serves, without the cost of a process."""
    return served_fabric(FabricOptions(slots=slots), ServingOptions(**serving), None)


class Fabric:
    """One that a command serves."""

    def __init__(self, terminal, *flags, command="up"):
        self.process = terminal.start(command, *flags)
        name, _, self.address = self.process.stdout.readline().strip().partition("=")
        assert name == "NETSUM_CONTROLLER", self.process.stderr.read()
        found = (re.search(r"live page: (\S+)", line) for line in self.process.stderr)
        self.url = next(filter(None, found))[1]

    def stop(self):
        self.process.terminate()
        self.process.wait(30)
