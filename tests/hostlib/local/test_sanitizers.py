"""The shared-memory library, under AddressSanitizer and UndefinedBehaviorSanitizer."""

import os
import subprocess
import sys
from pathlib import Path

from support.needs import libasan

from netsum.local.build import library

FLAGS = "-O0 -fsanitize=address,undefined -fno-sanitize-recover=all"
QUICK = "not (killed or 7- or 4- or 300003)"

SCRIPT = """
import os, sys
from unittest.mock import patch
import pytest

flags, cache, *arguments = sys.argv[1:]
with patch.dict(os.environ, NETSUM_CFLAGS=flags, XDG_CACHE_HOME=cache):
    import netsum.local
assert cache in open("/proc/self/maps").read()
del os.environ["LD_PRELOAD"]
sys.exit(pytest.main(["-qs", "--assert=plain", "-pno:cacheprovider", *arguments]))
"""


def test_collectives_and_messages_are_clean(tmp_path, monkeypatch):
    runtime = {"LD_PRELOAD": libasan(), "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0"}
    with monkeypatch.context() as patch:
        patch.setenv("NETSUM_CFLAGS", FLAGS)
        library().build(tmp_path / "netsum")
    names = "collectives", "messages", "quarter"
    files = [Path(__file__).with_name(f"test_{name}.py") for name in names]
    command = [sys.executable, "-c", SCRIPT, FLAGS, tmp_path, "-k", QUICK, *files]
    done = subprocess.run(command, env=os.environ | runtime, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
