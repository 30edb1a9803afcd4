"""What tests need of the machine."""

import os

import pytest


def require(*checks):
    """Skips where a check has not passed, unless NETSUM_REQUIRE_TESTBED makes that a failure."""
    for check in checks:
        if not check.passed:
            (pytest.fail if os.environ.get("NETSUM_REQUIRE_TESTBED") else pytest.skip)(str(check))
