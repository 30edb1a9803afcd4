import os

import pytest
from support.ranks import fabric


@pytest.fixture(scope="module")
def controller():
    with fabric() as address:
        yield address


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("NETSUM_")]:
        if name not in ("NETSUM_CFLAGS", "NETSUM_REQUIRE_TESTBED"):
            monkeypatch.delenv(name)
