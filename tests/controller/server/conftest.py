import os
import subprocess
import sys

import pytest
from support.terminal import Terminal

from netsum_cli import main


@pytest.fixture(autouse=True)
def _no_credentials(monkeypatch, tmp_path):
    for name in ("NETSUM_CA", "NETSUM_TOKEN", "NETSUM_CONTROLLER"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", os.fspath(tmp_path / "config"))


@pytest.fixture
def cli(tmp_path, _no_credentials):
    terminal = Terminal(tmp_path)
    terminal.env["PYTHONUNBUFFERED"] = "1"
    yield terminal
    terminal.close()


@pytest.fixture
def inline(cli, monkeypatch, capsys):
    """Like cli, for a command that ends by itself, without the cost of a new process."""

    def run(*args, status=0, **env):
        with monkeypatch.context() as patch:
            patch.chdir(cli.folder)
            patch.setattr(main, "raise_on_signals", lambda: None)
            patch.setattr(sys, "argv", ["netsum", *map(str, args)])
            for name, value in (cli.env | {"GRPC_VERBOSITY": "NONE"} | env).items():
                patch.setenv(name, value)
            capsys.readouterr()
            found = main.main()
        stdout, stderr = capsys.readouterr()
        assert found == status, stderr
        return subprocess.CompletedProcess(args, status, stdout, stderr)

    return run
