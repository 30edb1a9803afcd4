"""Combines .npy, .npz or .safetensors files through the switch, with one worker for each file.

Types are bool, integers, bfloat16, float16, float32 and float64. The inputs may differ in format,
byte order and memory order; the output is in C order and this machine's byte order. A .npy file
holds one tensor, and only .safetensors holds bfloat16 and the first input's metadata.
NETSUM_LOSS_BOUND does not apply, and NETSUM_PRECISION=quarter counts as single, since no later sum
could make up for what is left out. A .npz file that would not fit in memory is refused unread.
"""

import argparse
from pathlib import Path

from netsum_cli.arguments import add_choice, add_engine, engine_environment, path
from netsum_cli.errors import CommandError, UsageError, say
from netsum_cli.fabric.options import FabricOptions, add_fabric_options
from netsum_cli.launch.job import controller_for, run_job
from netsum_cli.launch.workers import Workers, python_module, unique_name
from netsum_os.files import Draft
from netsum_protocol.wire import MAX_RANKS


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=path, metavar="IN", help="one file for each rank")
    parser.add_argument(
        "-o",
        "--output",
        type=path,
        required=True,
        metavar="OUT",
        help="its suffix chooses the format; it may be one of the inputs",
    )
    meaning = "default: sum. avg rounds integer tensors down"
    add_choice(parser, "--op", ("sum", "avg", "max", "min"), meaning, default="sum")
    add_engine(parser)
    add_fabric_options(parser)


def _draft(output: Path) -> Draft:
    try:
        return Draft(output)
    except OSError as error:
        raise UsageError(f"{output}: cannot write it: {error.strerror}") from None


def execute(args: argparse.Namespace) -> int:
    from netsum_cli.launch import tensor_files

    if len(args.inputs) > MAX_RANKS:
        raise UsageError(f"{len(args.inputs)} files, but a job has at most {MAX_RANKS} ranks")
    layouts = tensor_files.common_layouts(args.inputs)
    tensor_files.check_output(args.output, layouts)
    integers = sum(layout.dtype.kind in "biu" for layout in layouts.values())
    if args.op == "avg" and integers:
        say(f"integer and bool tensors ({integers}) keep their type: their means are rounded down")
    with (
        _draft(args.output) as draft,
        controller_for(FabricOptions.from_args(args), "allreduce") as controller,
    ):
        paths = map(str, (args.output, draft.alias, *args.inputs))
        run_job(
            Workers(
                python_module("netsum_cli.launch.allreduce_worker", args.op, *paths),
                len(args.inputs),
                job=unique_name("allreduce"),
                controller=controller,
                environment=engine_environment(args),
            )
        )
        try:
            draft.commit()
        except OSError as error:
            raise CommandError(f"{args.output}: {error.strerror}") from None
    return 0
