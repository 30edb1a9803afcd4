import os
import socket
import subprocess
import sys
import textwrap

import forks
import pytest


class Terminal:
    """Runs the command as a user would, in a scratch folder and with a registry of its own."""

    def __init__(self, folder, forked=False):
        """forked has the commands that are waited for skip their imports."""
        self.folder, self._forked = folder, forked
        self.env = {
            name: value
            for name, value in os.environ.items()
            if name == "NETSUM_CFLAGS" or not name.startswith(("NETSUM_", "OMP_"))
        }
        self.env["NETSUM_RUNTIME_DIR"] = str(folder / "registry")
        self.started = []

    def start(self, *args, **env):
        return self.spawn([sys.executable, "-m", "netsum_cli", *args], **env)

    def spawn(self, command, **env):
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=self.folder,
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.started.append(process)
        return process

    def __call__(self, *args, status=0, **env):
        if self._forked and forks.can_run(self.env | env):
            done = forks.run(args, self.folder, self.env | env)
        else:
            process = self.start(*args, **env)
            stdout, stderr = process.communicate(timeout=120)
            done = subprocess.CompletedProcess(args, process.returncode, stdout, stderr)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    def up(self, *args):
        process = self.start("up", *args)
        name, _, address = process.stdout.readline().strip().partition("=")
        assert name == "NETSUM_CONTROLLER", process.stderr.read()
        return process, address

    def script(self, text):
        path = self.folder / f"script {len(list(self.folder.glob('*.py')))}.py"
        path.write_text(textwrap.dedent(text))
        return path

    def close(self):
        for process in self.started:
            process.kill()
            process.wait()
            process.stdout.close()
            process.stderr.close()


@pytest.fixture
def cli(tmp_path):
    terminal = Terminal(tmp_path, forked=True)
    yield terminal
    terminal.close()


@pytest.fixture(scope="session")
def controller(tmp_path_factory):
    """One fabric for the tests that leave its settings alone."""
    terminal = Terminal(tmp_path_factory.mktemp("fabric"))
    yield terminal.up()[1]
    terminal.close()


@pytest.fixture
def dead_address():
    """A port that this test holds, and that nothing listens on."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"
