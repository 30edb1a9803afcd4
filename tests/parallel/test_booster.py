"""Colossal-AI's own Booster, in the environment that it needs."""

import os
import re
import subprocess

import pytest
from parallel.jobs import EXAMPLES, check_losses, launch

PYTHON = os.environ.get("NETSUM_COLOSSALAI_PYTHON")
pytestmark = [
    pytest.mark.skipif(
        not PYTHON,
        reason="Colossal-AI needs an older PyTorch: set NETSUM_COLOSSALAI_PYTHON to a Python "
        "that has both, as docs/parallelism.md says",
    ),
    pytest.mark.timeout(400),
]


def test_two_plugins_train_through_the_switch_as_one_process_does(tmp_path):
    python = os.path.abspath(PYTHON)
    alone = subprocess.check_output([python, EXAMPLES / "transformer.py"], text=True)
    job = launch(tmp_path, 2, python, EXAMPLES / "booster.py")
    assert job.returncode == 0, job.stderr
    runs = re.findall(r"losses: (.*)\nswitch: (\d+) chunks.*\nGloo: (.*)", job.stdout)
    assert len(runs) == 2
    for losses, chunks, gloo in runs:
        check_losses(list(map(float, losses.split())), list(map(float, alone.split()[1:])))
        # Six all-reduces of the model take over 1,700.
        assert int(chunks) > 1700
        assert gloo == "nothing"
