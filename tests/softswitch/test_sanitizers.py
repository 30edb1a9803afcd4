"""The tests of the runtime, again under AddressSanitizer and UndefinedBehaviorSanitizer."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
NAMES = ("ports", "queues", "register_faults", "tables", "threads", "translation", "veths")
TESTS = [f"test_{name}.py" for name in NAMES]


@pytest.mark.timeout(600)
def test_the_c_is_clean_under_sanitizers(tmp_path):
    asking = ["cc", "-print-file-name=libasan.so"]
    library = Path(subprocess.run(asking, capture_output=True, text=True).stdout.strip())
    if not library.is_absolute():
        pytest.skip("the C compiler has no libasan")
    environment = {
        **os.environ,
        # The compiler is much slower on the sanitizer's malloc, and so is noting each caller.
        "CC": "env -u LD_PRELOAD cc",
        "NETSUM_CFLAGS": "-O0 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all",
        "LD_PRELOAD": str(library),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",
        "XDG_CACHE_HOME": str(tmp_path),
    }
    command = [sys.executable, "-m", "pytest", "-qxs", "-p", "no:cacheprovider", *TESTS]
    done = subprocess.run(command, cwd=HERE, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    (runtime,) = tmp_path.glob("netsum/libsoftswitch-*.so")
    assert b"__asan_report" in runtime.read_bytes()
