import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")


def test_ranks_agree_replay_name_the_culprit_and_stop_together(tmp_path):
    env = {k: v for k, v in os.environ.items() if k == "NETSUM_CFLAGS" or "NETSUM_" not in k}
    env |= {"NETSUM_RUNTIME_DIR": str(tmp_path), "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, Path(__file__).parent / "programs/job.py", tmp_path / "store"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, done.stderr
    for backend in ("netsum", "gloo"):
        for rank in range(3):
            assert f"{backend}: rank {rank} stopped" in done.stdout
