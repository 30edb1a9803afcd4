"""Launches the examples as a user does."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.paths import ROOT

EXAMPLES = ROOT / "examples" / "parallel"
STEPS = 6
CHUNK_BYTES = 360 * 4
"""The most that a chunk of the default build holds."""


def python(folder, *arguments, **variables):
    kept = {k: v for k, v in os.environ.items() if k == "NETSUM_CFLAGS" or "NETSUM_" not in k}
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=kept | {"NETSUM_RUNTIME_DIR": str(folder / "registry")} | variables,
        cwd=folder,
        capture_output=True,
        text=True,
    )


def together(folder, interpreter, names):
    """The results of the examples on four ranks, and of one process."""
    script, results = Path(__file__).with_name("together.py"), folder / "results.json"
    variables = {"PYTHONPATH": str(EXAMPLES), "OMP_NUM_THREADS": "1"}
    command = ["-m", "netsum_cli", "run", "-n", 1, "--", interpreter, script, results, *names]
    job = python(folder, *command, **variables)
    assert job.returncode == 0, job.stderr
    return json.loads(results.read_text())


def check_losses(losses, alone):
    assert len(alone) == STEPS
    # Only a model that learns shows a wrong gradient in its loss.
    assert alone[-1] < alone[0] - 1
    assert losses == pytest.approx(alone, abs=2e-5)


def check_traffic(results, name, collectives, share, gloo):
    """A step must put at least that share of the model's bytes through the switch."""
    run = results["runs"][name]
    assert run["switch_chunks"] >= STEPS * share * results["model_bytes"] / CHUNK_BYTES
    assert {kind for kind, calls in run["switch_calls"].items() if calls >= STEPS} == collectives
    assert set(run["gloo_calls"]) == gloo
