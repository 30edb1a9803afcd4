import pytest


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    for name in ("NETSUM_CONTROLLER", "NETSUM_JOB", "NETSUM_LAUNCH", "MASTER_ADDR", "MASTER_PORT"):
        monkeypatch.delenv(name, raising=False)
