"""Runs an unchanged training script with netsum as PyTorch's default process group.

    torchrun --nproc-per-node 4 -m netsum.torch train.py

Hugging Face's Trainer, Accelerate, Lightning and DeepSpeed all take the group that they find.
"""

import argparse
import os
import runpy
import sys
from datetime import timedelta
from importlib.util import find_spec

import torch
import torch.distributed as dist

from netsum.control import launcher
from netsum.settings import variable
from netsum.torch import BACKEND

_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_GPUS = (
    "netsum: this job's CUDA tensors will be copied through host memory, in place of NCCL. That "
    "code has never run on a GPU. For NCCL, leave out `-m netsum.torch`."
)


def _seconds(text: str) -> timedelta:
    if not text.isdecimal() or not 0 < int(text) <= 10**9:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 1,000,000,000")
    return timedelta(seconds=int(text))


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m netsum.torch",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument(
        "--timeout", type=_seconds, metavar="SECONDS", help="the group's timeout (default: 1800)"
    )
    parser.add_argument("-m", dest="module", action="store_true", help="SCRIPT names a module")
    # DeepSpeed's launcher puts this before all other arguments. It is meant for the script.
    parser.add_argument("--local_rank", help=argparse.SUPPRESS)
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="SCRIPT ...")
    args = parser.parse_args()
    if not args.words:
        parser.error("name the script to run")
    script = args.words[0]
    if args.module and not find_spec(script.partition(".")[0]):
        parser.error(f"no module is named {script}")
    if not args.module and not os.path.isfile(script):
        parser.error(f"{script}: no such file")
    if unset := [name for name in _VARIABLES if not variable(name)]:
        parser.error(
            f"{', '.join(unset)} must be set on every rank, as by "
            f"`torchrun --nproc-per-node N -m netsum.torch {script}`"
        )
    if args.local_rank is not None:
        args.words.insert(1, f"--local_rank={args.local_rank}")
    return args


def _run(script: str, is_module: bool) -> None:
    if is_module:
        runpy.run_module(script, run_name="__main__", alter_sys=True)
    else:
        if not getattr(sys.flags, "safe_path", sys.flags.isolated):
            sys.path[0] = os.path.dirname(os.path.realpath(script))  # As `python SCRIPT` does.
        runpy.run_path(script, run_name="__main__")


def main() -> None:
    os.environ.update(launcher.torchrun_variables())
    args = _arguments()
    # Unlike is_available, this leaves the script free to set CUDA_VISIBLE_DEVICES, and to fork.
    if launcher.is_first_here() and torch.cuda.device_count():
        print(_GPUS, file=sys.stderr)
    dist.init_process_group(BACKEND, timeout=args.timeout)
    script, sys.argv = args.words[0], args.words
    try:
        _run(script, args.module)
    except ValueError as error:
        if "default process group twice" not in str(error):
            raise
        raise ValueError(
            f'{script} makes the default process group itself: name "netsum" in its '
            "init_process_group, and leave out `-m netsum.torch`"
        ) from error


if __name__ == "__main__":
    main()
