"""benchmarks/training.py, with workers that only sleep in the place of its models."""

import signal
import subprocess
import sys
from pathlib import Path

from support.paths import ROOT
from support.waiting import until

PROGRAM = """
import pathlib, sys
from benchmarks import training
training.EXAMPLES = pathlib.Path(sys.argv.pop())
sys.exit(training.exit_status(training.main))
"""
WORKER = """
import os, time
os.mkdir(f"{os.path.dirname(__file__)}/{os.getpid()}.pid")
time.sleep(100)
"""


def test_sigterm_ends_its_workers(mininet, tmp_path):
    (tmp_path / "pretrained.py").touch()
    (tmp_path / "fine_tune.py").write_text(WORKER)
    command, root = [sys.executable, "-c", PROGRAM, "-n2", tmp_path], ROOT
    with subprocess.Popen(command, cwd=root, stderr=subprocess.PIPE, text=True) as benchmark:
        try:
            until(lambda: len(list(tmp_path.glob("*.pid"))) == 4)
        finally:
            benchmark.terminate()
        assert "stopped by SIGTERM" in benchmark.communicate(timeout=30)[1]
    assert benchmark.returncode == 128 + signal.SIGTERM
    assert not any(Path("/proc", file.stem).exists() for file in tmp_path.glob("*.pid"))
