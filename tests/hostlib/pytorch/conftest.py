import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from netsum_cli.fabric.embedded import embedded_fabric
from netsum_cli.fabric.options import FabricOptions


@pytest.fixture(scope="session")
def python(tmp_path_factory):
    """Runs Python among the programs, with none of the user's netsum settings."""
    if not find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    clean = {k: v for k, v in os.environ.items() if k == "NETSUM_CFLAGS" or "NETSUM_" not in k}
    clean.pop("GRPC_VERBOSITY", None)
    clean |= {"NETSUM_RUNTIME_DIR": str(tmp_path_factory.mktemp("run")), "OMP_NUM_THREADS": "1"}

    def run(*arguments, **env):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=Path(__file__).parent / "programs",
            env=clean | env,
            capture_output=True,
            text=True,
            timeout=170,
        )
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def scenes(python, tmp_path_factory):
    """What each rank of lives.py's scenes said."""
    with embedded_fabric(FabricOptions()) as address:
        done, found = python("lives.py", tmp_path_factory.mktemp("stores"), address), {}
    assert "Traceback" not in done.stderr and "No backend" not in done.stderr, done.stderr
    for facts in map(json.loads, done.stdout.splitlines()):
        found.setdefault(facts["scene"], {})[facts["rank"]] = facts
    return found
