import contextlib
import os
import subprocess
import sys

import pytest
from support.needs import require

from netsum_testbed import requirements
from support import forks


@pytest.fixture(scope="session")
def mininet(mininet):
    require(requirements.program("ping", "iputils-ping"), requirements.program("iperf3", "iperf3"))


@pytest.fixture(scope="session", params=["embedded", "bmv2"])
def switch(request, mininet):
    if request.param == "bmv2":
        request.getfixturevalue("bmv2")
    return request.param


class User:
    """Runs netsum in a scratch folder, with a registry of its own."""

    def __init__(self, folder, stack):
        self.folder = folder
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("NETSUM_", "SUDO_"))}
        self.env["NETSUM_RUNTIME_DIR"] = str(folder / "registry")
        # Otherwise each process that imports NumPy starts threads that spin.
        self.env["OPENBLAS_NUM_THREADS"] = "1"
        self._stack = stack

    def start(self, *args, prefix=(), env=None, **streams):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [*prefix, sys.executable, "-m", "netsum_cli", *map(str, args)],
            cwd=self.folder,
            env=self.env | (env or {}),
            text=True,
            start_new_session=True,
            **pipes | streams,
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def __call__(self, *args, typed="", status=0, **options):
        env = self.env | options.get("env", {})
        if options.keys() <= {"env"} and forks.can_run(env):
            done = forks.run(args, self.folder, env, typed)
        else:
            process = self.start(*args, **options)
            stdout, stderr = process.communicate(typed, timeout=150)
            done = subprocess.CompletedProcess(args, process.returncode, stdout, stderr)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def testbed(self, *args, **options):
        """One that waits at its prompt, and its controller's address."""
        process = self.start("testbed", "--switch=embedded", *args, **options)
        name, _, address = process.stdout.readline().strip().partition("=")
        assert name == "NETSUM_CONTROLLER", process.stderr.read()
        return process, address


@pytest.fixture
def user(tmp_path):
    (tmp_path / "sum.py").write_text(
        """
import os
import numpy as np
import netsum

with netsum.join() as group:
    data = np.arange(5000, dtype=np.int32)
    total = group.all_reduce(data * (group.rank + 1))
    assert (total == data * sum(range(group.world_size + 1))).all()
    # The other ranks' packets have no payload, so the switch has to add one.
    assert (group.broadcast(data + group.rank) == data).all()
    line = f"summed {group.rank}/{group.world_size} {os.environ.get('NETSUM_ENGINE')}"
    os.write(1, f"{line}\\n".encode())
"""
    )
    with contextlib.ExitStack() as stack:
        yield User(tmp_path, stack)
