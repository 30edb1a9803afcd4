"""What tests need of the machine."""

import os
import shlex
import subprocess

import pytest


def require(*checks):
    """Skips where a check has not passed, unless NETSUM_REQUIRE_TESTBED makes that a failure."""
    for check in checks:
        if not check.passed:
            (pytest.fail if os.environ.get("NETSUM_REQUIRE_TESTBED") else pytest.skip)(str(check))


def libasan():
    """The path of AddressSanitizer's runtime. Skips where the compiler has none."""
    ask = [*shlex.split(os.environ.get("CC") or "cc"), "-print-file-name=libasan.so"]
    runtime = subprocess.run(ask, capture_output=True, text=True).stdout.strip()
    if not os.path.isabs(runtime):
        pytest.skip("the C compiler has no libasan")
    return runtime
