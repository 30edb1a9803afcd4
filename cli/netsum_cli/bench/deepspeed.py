"""DeepSpeed's all-reduce in shared memory as a peer. It only sums, and waits by spinning."""

import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from netsum_cli.bench.backend import Backend, Call, Piece, in_turn
from netsum_cli.bench.lineup import Lineup
from netsum_cli.bench.plan import Plan
from netsum_cli.errors import UsageError, say

_LOAD = "from deepspeed.comm.torch import build_shm_op; print(build_shm_op().__file__)"
_SHARED = Path("/dev/shm")
_RANK_BYTES = 70_000_000


def extension(world_size: int) -> str:
    """The file of DeepSpeed's extension, which it builds at its first use. Raises UsageError.

    The ranks load that file alone, since the package takes seconds to import and writes to stdout.
    """
    if shutil.disk_usage(_SHARED).free < (needed := world_size * _RANK_BYTES):
        raise UsageError(f"DeepSpeed needs {needed / 1e6:.0f} MB in {_SHARED}")
    say("loading DeepSpeed's extension, which takes minutes the first time")
    done = subprocess.run(
        [sys.executable, "-c", _LOAD],
        env=os.environ | {"DS_ACCELERATOR": "cpu"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise UsageError(f"DeepSpeed cannot load its all-reduce here: {cause}")
    return done.stdout.splitlines()[-1]


def deepspeed_backend(plan: Plan, lineup: Lineup) -> Backend:
    import torch

    spec = importlib.util.spec_from_file_location("deepspeed_shm_comm", plan.deepspeed)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    os.environ["LOCAL_SIZE"] = str(lineup.world_size)
    place = f"{os.getuid()}_{os.environ['MASTER_ADDR']}_{os.environ['MASTER_PORT']}_{lineup.rank}"
    try:
        module.initialize(lineup.world_size, lineup.rank)
        lineup.gather(None)
    finally:  # DeepSpeed never removes its buffers.
        (_SHARED / f"deepspeed_allreduce_buffer_{place}").unlink(missing_ok=True)
    all_reduce = torch.ops.deepspeed.inference_all_reduce_.default

    def prepare(_collective: str, pieces: Sequence[Piece]) -> Call:
        return in_turn([partial(all_reduce, torch.from_numpy(given)) for given, _ in pieces])

    return Backend(
        "deepspeed",
        "default",
        prepare,
        path=lambda: "shared",
        offers=lambda collective, _calls: collective == "all_reduce",
    )
