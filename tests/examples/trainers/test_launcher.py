"""`python -m netsum.torch` runs a script as Python would, in a netsum group."""

import json
import os
import runpy
import socket
import sys
from datetime import timedelta

import pytest
from examples.parallel.jobs import python

torch = pytest.importorskip("torch")
dist = torch.distributed

SCRIPT = """
import json, sys
import torch.distributed as dist
import beside
total = beside.torch.ones(1)
dist.all_reduce(total)
seen = [__name__, sys.argv[1:], dist.get_backend(), total.item(), beside.choice()]
open(f"rank{dist.get_rank()}.json", "w").write(json.dumps(seen))
"""
# The real one takes seconds to load, and test_trainers.py has it loaded before any group is made.
ACCELERATE = """
import torch
class PartialState:
    default_device = torch.device("cpu")
    def _prepare_backend(self, cpu):
        return ("gloo", "MULTI_CPU") if cpu else (None, "NO")
def choice():
    return PartialState()._prepare_backend(False)
"""
RANK = {"RANK": "0", "WORLD_SIZE": "1"}


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Runs it in this process, with only these variables and the store's."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        store = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(unused.getsockname()[1])}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    (tmp_path / "train.py").write_text("import sys; print(__name__, *sys.argv[1:])")
    before = dict(os.environ)

    def run(*arguments, **variables):
        for name in [name for name in os.environ if name.startswith(("NETSUM_", "SLURM_"))]:
            del os.environ[name]
        os.environ.update(store | variables)
        monkeypatch.setattr(sys, "argv", ["netsum.torch", *arguments])
        runpy.run_module("netsum.torch", run_name="__main__")

    yield run
    if dist.is_initialized():
        dist.destroy_process_group()
    os.environ.clear()
    os.environ.update(before)


def test_a_script_under_torchrun(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "train.py").write_text(SCRIPT)
    (folder / "beside.py").write_text("from accelerate.state import choice, torch")
    (folder / "accelerate").mkdir()
    (folder / "accelerate" / "__init__.py").touch()
    (folder / "accelerate" / "state.py").write_text(ACCELERATE)
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "-m", "netsum.torch"]
    own = ["--epochs", "3", "-h"]
    job = python(tmp_path, *torchrun, "project/train.py", *own, CUDA_VISIBLE_DEVICES="")
    assert job.returncode == 0, job.stderr
    for rank in range(2):
        seen = json.loads((tmp_path / f"rank{rank}.json").read_text())
        assert seen == ["__main__", own, "netsum", 2, ["netsum", "MULTI_CPU"]]


def test_a_module_with_a_timeout(launch, capsys):
    launch("--timeout", "7", "-m", "train", "--timeout", "x", **RANK)
    assert capsys.readouterr().out == "__main__ --timeout x\n"
    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    assert backend.options._timeout == timedelta(seconds=7)


def test_the_script_gets_the_argument_of_deepspeeds_launcher(launch, capsys):
    launch("--local_rank=0", "train.py", "own", **RANK)
    assert capsys.readouterr().out == "__main__ --local_rank=0 own\n"


def test_mpiruns_variables_become_torchruns(launch):
    place = {"RANK": "0", "SIZE": "1", "LOCAL_RANK": "0", "LOCAL_SIZE": "1"}
    launch("train.py", **{f"OMPI_COMM_WORLD_{name}": value for name, value in place.items()})
    assert dist.get_backend() == "netsum"
    assert (os.environ["LOCAL_RANK"], os.environ["LOCAL_WORLD_SIZE"]) == ("0", "1")


@pytest.mark.parametrize("gpus", [0, 2])
def test_a_machine_with_gpus_is_told_what_replaces_nccl(launch, monkeypatch, capsys, gpus):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    launch("train.py", **RANK)
    assert ("never run on a GPU" in capsys.readouterr().err) == bool(gpus)


def test_a_script_that_makes_its_own_group_is_told_what_to_change(launch, tmp_path):
    (tmp_path / "own.py").write_text("import torch; torch.distributed.init_process_group('gloo')")
    with pytest.raises(ValueError, match="makes the default process group itself"):
        launch("own.py", **RANK)


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        ([], RANK, "name the script"),
        (["missing.py"], RANK, "missing.py: no such file"),
        (["-m", "missing.train"], RANK, "no module is named missing.train"),
        (["--timeout=0", "train.py"], RANK, "'0' is not a whole number from 1"),
        (["train.py"], {}, "RANK, WORLD_SIZE must be set on every rank"),
    ],
)
def test_a_mistake_is_named_before_any_rank_waits(launch, capsys, arguments, variables, message):
    with pytest.raises(SystemExit, match="2"):
        launch(*arguments, **variables)
    assert message in capsys.readouterr().err
    assert not dist.is_initialized()
