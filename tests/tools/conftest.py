import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.paths import ROOT

# The environment that runs these tests is not reinstalled under them.
MAKE = 'make() { command make --silent --old-file demo-env -C "$CHECKOUT" "$@"; }\n'


class Terminals:
    """Runs command lines as a user would, in a scratch folder and with a registry of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("NETSUM_", "MAKE"))}
        self.env |= {
            "CHECKOUT": str(ROOT),
            "IPYTHONDIR": str(folder / "ipython"),
            "NETSUM_RUNTIME_DIR": str(folder / "registry"),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        self._started = []

    def run(self, script, stdin="", status=0, **env):
        done = subprocess.run(
            ["sh", "-ec", MAKE + script],
            cwd=self.folder,
            env=self.env | env,
            input=stdin,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def start(self, command, **streams):
        """A command that keeps its terminal."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(
            ["sh", "-c", f"exec {command}"],
            cwd=self.folder,
            env=self.env,
            text=True,
            start_new_session=True,
            **pipes | streams,
        )
        self._started.append(process)
        return process

    @staticmethod
    def expect(process, pattern):
        """Reads lines until one matches."""
        seen = []
        for line in process.stdout:
            if match := re.search(pattern, line):
                return match
            seen.append(line)
        pytest.fail(f"it ended without printing {pattern}:\n{''.join(seen)}")

    @staticmethod
    def examples(page, heading=None):
        """The fenced blocks of a page, or of its section with this heading, in order."""
        text = (ROOT / "docs" / page).read_text(encoding="utf-8")
        if heading:
            text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
        return re.findall(r"^```\w+\n(.*?)^```", text, re.DOTALL | re.MULTILINE)

    def stop(self):
        while self._started:
            with self._started.pop() as process:
                process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(30)
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("user")


@pytest.fixture
def terminals(folder):
    terminals = Terminals(folder)
    yield terminals
    terminals.stop()


@pytest.fixture(params=["embedded", "bmv2"])
def switch(request):
    if request.param == "bmv2":
        request.getfixturevalue("bmv2")
    return request.param
