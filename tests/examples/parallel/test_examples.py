"""Each parallelism has the losses of one process, and its collectives go through the switch."""

import re
import sys
from importlib.util import find_spec

import pytest
from examples.parallel.jobs import EXAMPLES, check_losses, check_traffic, python, together
from support.pytorch import OLDEST

pytestmark = [
    pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed"),
    pytest.mark.timeout(400),
]

# The collectives of every step, the share of the model's bytes they carry at least, and Gloo's.
TRAFFIC = {
    "ddp": ({"all_reduce"}, 1, set()),
    "zero": ({"all_reduce", "broadcast"}, 2, set()),
    "fsdp": ({"all_gather", "reduce_scatter"}, 2, set()),
    "tensor_1d": ({"all_reduce"}, 1, set()),
    "tensor_2d": ({"broadcast", "reduce", "all_gather"}, 2, set()),
    "pipeline": ({"all_reduce"}, 0.5, {"send", "recv"}),
    "sequence": ({"all_gather", "reduce_scatter", "all_reduce"}, 2, set()),
    "hybrid": ({"all_gather", "reduce_scatter", "all_reduce"}, 2, set()),
}
CANNOT_RUN = ("fsdp", "hybrid", "pipeline", "tensor_1d") if OLDEST else ()
TOO_NEW = pytest.mark.skip(reason="it calls parts of PyTorch that 2.5 lacks")
NAMES = [pytest.param(name, marks=[TOO_NEW] * (name in CANNOT_RUN)) for name in TRAFFIC]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    names = [f"{name}:train" for name in TRAFFIC if name not in CANNOT_RUN]
    return together(tmp_path_factory.mktemp("parallel"), sys.executable, names)


@pytest.mark.parametrize("name", NAMES)
def test_the_losses_are_those_of_one_process(results, name):
    check_losses(results["runs"][f"{name}:train"]["losses"], results["alone"])


@pytest.mark.parametrize("name", NAMES)
def test_the_collectives_go_through_the_switch(results, name):
    check_traffic(results, f"{name}:train", *TRAFFIC[name])


def test_no_example_is_left_out():
    shared = {"launch", "transformer"}
    assert {path.stem for path in EXAMPLES.glob("*.py")} == {*TRAFFIC, *shared, "booster"}


def test_an_example_runs_under_torchrun_in_shared_memory(results, tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    torchrun += ["--start-method=fork", "--run-path"]  # So that torch is imported once.
    job = python(tmp_path, *torchrun, EXAMPLES / "ddp.py", PYTHONPATH=str(EXAMPLES))
    assert job.returncode == 0, job.stderr
    losses, shared, gloo = job.stdout.splitlines()
    check_losses([float(word) for word in losses.split()[1:]], results["alone"])
    assert re.match(r"shared memory: .*6 all_reduce", shared)
    assert gloo == "Gloo: nothing"


def test_a_world_that_does_not_fit_is_refused(tmp_path):
    job = python(tmp_path, EXAMPLES / "pipeline.py", WORLD_SIZE="1")
    assert job.returncode == 2
    assert "N one of 2, 4, 8, 16" in job.stderr
    assert "Traceback" not in job.stderr
