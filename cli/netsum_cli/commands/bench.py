"""Times all-reduce of float32 on this machine. Backends take turns in the same workers, every sum
is checked, and each figure is a median."""

import argparse
import importlib.util
import json
import os
import tempfile
from dataclasses import asdict
from pathlib import Path

from netsum_cli.arguments import ENGINES, add_json, list_of, whole_number, worker_count
from netsum_cli.bench.plan import ELEMENT_BYTES, ROWS, Plan, Row
from netsum_cli.errors import UsageError, say
from netsum_cli.fabric_options import FabricOptions, add_fabric_options
from netsum_cli.launch import controller_for, run_job
from netsum_cli.tables import format_table
from netsum_cli.workers import Workers, python_module, unique_name
from netsum_protocol.units import format_size, parse_size

DEFAULT_SIZE = "16MB"
SCAPY_SIZE = "256kB"
COPIES = 7
"""A worker's peak memory, in tensors: the data, a buffer, and the expected sum as it is built."""


def _size(text: str) -> int:
    size = parse_size(text)
    if size == 0 or size % ELEMENT_BYTES or (text.isdecimal() and text.startswith("0")):
        raise ValueError(f"{text!r} is not a size in whole float32 elements, such as 4096 or 16MB")
    return size


def _engine(text: str) -> str:
    if text not in ENGINES:
        raise ValueError(f"{text!r} is not an engine; choose from {', '.join(ENGINES)}")
    return text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--against", choices=["gloo"], help="also time a peer, at its best setting")
    parser.add_argument(
        "-n",
        "--workers",
        type=list_of(worker_count),
        action="extend",
        metavar="N[,N...]",
        help="world sizes (default: 4)",
    )
    parser.add_argument(
        "--size",
        type=list_of(_size),
        action="extend",
        metavar="BYTES[,BYTES...]",
        help=f"tensor sizes (default: {DEFAULT_SIZE}, or {SCAPY_SIZE} with the scapy engine)",
    )
    parser.add_argument(
        "--engine",
        type=list_of(_engine),
        action="extend",
        metavar="ENGINE[,ENGINE]",
        help="native, scapy or both (default: native)",
    )
    parser.add_argument(
        "--runs", type=whole_number(1), default=9, metavar="N", help="timed runs (default: 9)"
    )
    add_json(parser)
    add_fabric_options(parser)


def _check_memory(size: int, world_size: int) -> None:
    needed = size * world_size * COPIES
    present = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > present:
        raise UsageError(
            f"{world_size} workers with {format_size(size)} each need about {needed / 1e9:,.0f} GB "
            f"of memory, and this machine has {present / 1e9:,.0f} GB"
        )


def _measure(plan: Plan, world_size: int, controller: str) -> list[Row]:
    say(f"timing world size {world_size} on {', '.join(map(format_size, plan.sizes))}")
    command = python_module("netsum_cli.bench.worker", json.dumps(asdict(plan)))
    run_job(Workers(command, world_size, job=unique_name("bench"), controller=controller))
    return [Row(**row) for row in json.loads(Path(plan.folder, ROWS).read_text())]


def _table(rows: list[Row]) -> str:
    # The last row of each world size and tensor size is the peer's, if there is one.
    baseline = {(row.workers, row.bytes): row.seconds for row in rows}
    header = ("backend", "setting", "workers", "size", "median ms", "range ms", "MB/s", "speed")
    lines = [
        (
            row.backend,
            row.setting,
            row.workers,
            format_size(row.bytes),
            f"{row.seconds * 1e3:,.3f}",
            f"{min(row.runs) * 1e3:,.3f} to {max(row.runs) * 1e3:,.3f}",
            f"{row.bytes / row.seconds / 1e6:,.2f}",
            f"{baseline[row.workers, row.bytes] / row.seconds:,.2f}x",
        )
        for row in rows
    ]
    return format_table(header, lines, "<<>>>>>>")


def execute(args: argparse.Namespace) -> int:
    if args.against and importlib.util.find_spec("torch") is None:
        raise UsageError("--against gloo needs PyTorch, which is not installed: pip install torch")
    engines = list(dict.fromkeys(args.engine or [os.environ.get("NETSUM_ENGINE") or "native"]))
    default_size = parse_size(SCAPY_SIZE if "scapy" in engines else DEFAULT_SIZE)
    sizes = list(dict.fromkeys(args.size or [default_size]))
    world_sizes = list(dict.fromkeys(args.workers or [4]))
    _check_memory(max(sizes), max(world_sizes))
    rows = []
    with controller_for(FabricOptions.from_args(args), "bench") as controller:
        for world_size in world_sizes:
            with tempfile.TemporaryDirectory(prefix="netsum-bench-") as folder:
                plan = Plan(
                    sizes, engines, [args.against] if args.against else [], args.runs, folder
                )
                rows += _measure(plan, world_size, controller)
    print(json.dumps([asdict(row) for row in rows], indent=2) if args.json else _table(rows))
    return 0
