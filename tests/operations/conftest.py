import os

import pytest
from cli.conftest import Terminal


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
