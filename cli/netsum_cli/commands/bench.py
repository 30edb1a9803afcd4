"""Times collectives of float32 on this machine. Backends take turns in the same workers, every
result is checked, and each figure is a median.

Gloo needs PyTorch, and Open MPI needs mpirun and mpi4py. DeepSpeed needs its package, a C++
compiler and --path shared. The peer named memory only reads and writes each rank's tensor once,
which no all-reduce can beat. With --link the peers cross a Linux bridge, on links with the same
limits and faults as netsum's, and packets of over 1,500 bytes get an MTU of 9,000. Without it,
faults apply to netsum alone.

With --switch hosts there are only ordinary hosts, each behind one link to that bridge. `netsum up`
runs on the first, the other workers' hosts lend their job a switch, and each spare runs `netsum
switch --controller`. With --torchrun nothing is started or set, and the ranks make their own pool.

At quarter precision each run's feedback enters the next. The result and the ranks' feedback must
add up to the exact sum, and the feedback must be a small share of it.

A size is that of the whole tensor: the input of reduce_scatter, and the output of all_gather. The
speed column is relative to the last row with the same work. Each row of --json has backend,
setting, api, collective, calls, workers, bytes (as float32), zeros, precision, path, link (bits a
second), hosts, spares, slow_spare, seconds (the median) and runs. For one collective it also has
the bytes that the busiest rank sent and received (on ordinary hosts, its whole host), a rank's
cpu_seconds, chunks, reducer_chunks, retransmits and gloo_calls, and switch_cpu_seconds for all the
switches. What does not apply is null.
"""

import argparse
import importlib.util
import json
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from itertools import product

from netsum_cli.arguments import (
    ENGINES,
    add_choice,
    add_json,
    checked,
    list_of,
    whole_number,
    worker_count,
)
from netsum_cli.bench.fabrics import in_shared_memory, on_links, on_loopback, startup
from netsum_cli.bench.plan import COLLECTIVES, ELEMENT_BYTES, SHARDED, TORCH_COLLECTIVES, Plan, Row
from netsum_cli.bench.table import rows_table
from netsum_cli.errors import UsageError, say
from netsum_cli.fabric.options import FabricOptions, add_fabric_options
from netsum_cli.machine import memory_bytes
from netsum_protocol.units import format_size, match_name, parse_probability, parse_rate, parse_size

PEERS = ("gloo", "mpi", "deepspeed", "memory")
PRECISIONS = ("single", "half", "quarter", "high")
DEFAULT_SIZE = "16MB"
SCAPY_SIZE = "256kB"
APIS = ("join", "torch")
MOST_CALLS = 4096
MOST_SPARES = 64
COPIES, COPIES_TO_BUILD = 3, 4
"""A worker's memory, in tensors: each workload's data, buffer and result, and more to build one."""
FEEDBACK_COPIES = 2
"""More for each backend at quarter precision: the worker's feedback, and the ranks' total."""


def _size(text: str) -> int:
    size = parse_size(text)
    if size == 0 or size % ELEMENT_BYTES or (text.isdecimal() and text.startswith("0")):
        raise ValueError(f"{text!r} is not a size in whole float32 elements, such as 4096 or 16MB")
    return size


def _one_of(what: str, choices: Sequence[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if (name := match_name(text, choices)) not in choices:
            raise ValueError(f"{text!r} is not {what}; choose from {', '.join(choices)}")
        return name

    return parse


def _collective(text: str) -> tuple[str, int]:
    name, colon, calls = text.partition(":")
    if colon and not (calls.isdecimal() and 1 <= int(calls) <= MOST_CALLS):
        raise ValueError(f"{text!r} must end in a number of calls from 1 to {MOST_CALLS}")
    return _one_of("a collective", COLLECTIVES + TORCH_COLLECTIVES)(name), int(calls or 1)


def _default(variable: str, what: str, choices: Sequence[str]) -> str:
    try:
        return _one_of(what, choices)(os.environ.get(variable, "").strip() or choices[0])
    except ValueError as error:
        raise UsageError(f"{variable}: {error}") from None


def _rate(text: str) -> float:
    if not 1e5 <= (rate := parse_rate(text)) <= 1e11:
        raise ValueError(f"{text!r} is not a rate from 100kbit to 100Gbit")
    return rate


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--against",
        type=list_of(_one_of("a peer", PEERS)),
        action="extend",
        metavar="PEER[,PEER]",
        help=f"also time any of {', '.join(PEERS)}, each at its best setting",
    )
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
        "--collective",
        type=list_of(_collective),
        action="extend",
        metavar="NAME[:CALLS][,...]",
        help=f"{', '.join(COLLECTIVES)} (default: all_reduce), and with --api torch "
        f"{', '.join(TORCH_COLLECTIVES)}; all_reduce:64 moves the same bytes as 64 asynchronous "
        "calls",
    )
    parser.add_argument(
        "--api",
        type=list_of(_one_of("an API", APIS)),
        action="extend",
        metavar="API[,API]",
        help="call netsum by join, by torch.distributed (torch) or both (default: join, or torch "
        "under torchrun on several hosts)",
    )
    add_choice(
        parser,
        "--path",
        ("switch", "shared"),
        help="shared is shared memory, for netsum and for Open MPI (default: switch)",
    )
    parser.add_argument(
        "--torchrun",
        action="store_true",
        help="with --path shared or --switch hosts, let torchrun start the workers",
    )
    parser.add_argument(
        "--startup",
        action="store_true",
        help="with --path shared or --torchrun, also time init_process_group",
    )
    parser.add_argument(
        "--engine",
        type=list_of(_one_of("an engine", ENGINES)),
        action="extend",
        metavar="ENGINE[,ENGINE]",
        help="native, scapy or both (default: native)",
    )
    parser.add_argument(
        "--precision",
        type=list_of(_one_of("a precision", PRECISIONS)),
        action="extend",
        metavar="NAME[,NAME...]",
        help="single, half, quarter or high (default: single); half and quarter add Gloo's float16",
    )
    parser.add_argument(
        "--zeros",
        type=list_of(parse_probability),
        action="extend",
        metavar="P[,P...]",
        help="shares of the blocks that are zero on every rank, such as 0,90%% (default: 0)",
    )
    parser.add_argument(
        "--link",
        type=checked(_rate),
        metavar="RATE",
        help="run in network namespaces, on links such as 200mbit (default: loopback)",
    )
    add_choice(
        parser,
        "--switch",
        ("embedded", "bmv2", "hosts", "host"),
        help="with --link; embedded and bmv2 have a port for each worker, hosts is a pool on "
        "ordinary hosts, and host is one switch behind one link (default: embedded)",
    )
    parser.add_argument(
        "--spares",
        type=list_of(whole_number(0, MOST_SPARES)),
        action="extend",
        metavar="K[,K...]",
        help="with --switch hosts, the spare hosts of each pool that takes turns (default: 0)",
    )
    parser.add_argument(
        "--slow-spare",
        type=checked(_rate),
        metavar="RATE",
        help="with --switch hosts, also time each pool with one more spare on a link of this rate",
    )
    parser.add_argument(
        "--ranks-per-host",
        type=whole_number(1),
        metavar="N",
        help="with --switch hosts, the consecutive ranks that share a host (default: 1)",
    )
    parser.add_argument(
        "--warm-up",
        type=whole_number(1),
        metavar="N",
        help="netsum's untimed calls at full size (default: two short ones)",
    )
    parser.add_argument(
        "--runs", type=whole_number(1), default=9, metavar="N", help="timed runs (default: 9)"
    )
    add_json(parser)
    add_fabric_options(parser)


def _check_work(plan: Plan, world_sizes: Sequence[int]) -> None:
    for size, (name, calls), workers in product(plan.sizes, plan.collectives, world_sizes):
        if name in TORCH_COLLECTIVES and plan.apis != ["torch"]:
            raise UsageError(f"{name} needs --api torch")
        unit = ELEMENT_BYTES * (workers if name in SHARDED else 1)
        if size % unit:
            raise UsageError(f"{name} cannot divide {format_size(size)} among {workers} workers")
        if size < unit * calls:
            raise UsageError(f"{format_size(size)} is too small for {calls} calls of {name}")


def _check_quarter(plan: Plan) -> None:
    """Any other call would be timed at single precision under quarter's name."""
    if "quarter" not in plan.precisions:
        return
    if "torch" in plan.apis:
        raise UsageError(
            "quarter precision needs --api join: torch.distributed's calls take no feedback"
        )
    for name, _ in plan.collectives:
        if name not in ("all_reduce", "reduce_scatter"):
            raise UsageError(f"quarter precision is for all_reduce and reduce_scatter, not {name}")


def _check_path(args: argparse.Namespace, options: FabricOptions) -> None:
    if args.switch and not args.link:
        raise UsageError("--switch needs --link, as in: --link 200mbit")
    if args.path == "shared":
        if flags := options.flags_given() + ["--link"] * bool(args.link):
            raise UsageError(f"{', '.join(flags)} cannot apply: --path shared has no switch")
    elif args.torchrun and args.switch != "hosts":
        raise UsageError("--torchrun needs --path shared or --switch hosts")
    elif args.startup and not args.torchrun:
        raise UsageError("--startup needs --path shared, or --switch hosts with --torchrun")
    elif "deepspeed" in (args.against or ()):
        raise UsageError("--against deepspeed needs --path shared")


def _check_hosts(args: argparse.Namespace, options: FabricOptions, plan: Plan) -> None:
    pool = ["--spares"] * bool(args.spares) + ["--slow-spare"] * bool(args.slow_spare)
    if args.switch != "hosts":
        if flags := pool + ["--ranks-per-host"] * bool(args.ranks_per_host):
            raise UsageError(f"{flags[0]} needs --switch hosts")
    elif args.torchrun:
        if flags := pool + options.flags_given():
            raise UsageError(f"{', '.join(flags)} cannot apply: under --torchrun nothing is set up")
        if plan.apis != ["torch"]:
            raise UsageError("--torchrun on several hosts needs --api torch")
    elif "torch" in plan.apis and (args.slow_spare or len(set(args.spares or ())) > 1):
        raise UsageError("several pools cannot take turns under --api torch")


def _on_hosts(
    args: argparse.Namespace, options: FabricOptions, plan: Plan, world_sizes: Sequence[int]
) -> list[Row]:
    from netsum_cli.bench.hosts import Layout, on_hosts  # --help must not wait for the testbed.

    each, spares = args.ranks_per_host or 1, list(dict.fromkeys(args.spares or [0]))
    if uneven := [size for size in world_sizes if size % each]:
        raise UsageError(f"{uneven[0]} workers do not fill hosts of {each} ranks")
    layout = Layout(each, spares, args.slow_spare, lone_switch=args.switch == "host")
    return on_hosts(plan, world_sizes, options, layout, args.startup)


def _check_memory(plan: Plan, world_size: int, pools: int) -> None:
    size, workloads = max(plan.sizes), len(plan.zeros) * len(plan.collectives)
    lossy = plan.precisions.count("quarter") * len(plan.engines) * pools
    copies = COPIES + FEEDBACK_COPIES * lossy
    needed = size * world_size * (copies * workloads + COPIES_TO_BUILD)
    present = memory_bytes()
    if needed > present:
        raise UsageError(
            f"{world_size} workers with {format_size(size)} each need about {needed / 1e9:,.0f} GB "
            f"of memory, and this machine has {present / 1e9:,.0f} GB"
        )


def missing_for(peer: str) -> str | None:
    """Why the peer cannot run here."""
    if peer in ("gloo", "deepspeed") and importlib.util.find_spec("torch") is None:
        return f"--against {peer} needs PyTorch, which is not installed: pip install torch"
    if peer == "deepspeed" and importlib.util.find_spec("deepspeed") is None:
        return "--against deepspeed needs DeepSpeed, which is not installed: pip install deepspeed"
    if peer == "mpi" and importlib.util.find_spec("mpi4py") is None:
        return "--against mpi needs mpi4py, which is not installed: pip install mpi4py"
    if peer == "mpi" and shutil.which("mpirun") is None:
        return "--against mpi needs Open MPI, and mpirun is not on PATH: apt install openmpi-bin"
    return None


def execute(args: argparse.Namespace) -> int:
    options = FabricOptions.from_args(args)
    _check_path(args, options)
    peers = list(dict.fromkeys(args.against or []))
    if missing := next(filter(None, map(missing_for, peers)), None):
        raise UsageError(missing)
    own_pool = args.torchrun and args.switch == "hosts"
    apis = list(dict.fromkeys(args.api or ["torch" if own_pool else "join"]))
    given = {"--api torch": "torch" in apis, "--torchrun": args.torchrun, "--startup": args.startup}
    if any(given.values()) and importlib.util.find_spec("torch") is None:
        flag = next(filter(given.get, given))
        raise UsageError(f"{flag} needs PyTorch, which is not installed: pip install torch")
    engines = list(dict.fromkeys(args.engine or [_default("NETSUM_ENGINE", "an engine", ENGINES)]))
    default_size = parse_size(SCAPY_SIZE if "scapy" in engines else DEFAULT_SIZE)
    precisions = args.precision or [_default("NETSUM_PRECISION", "a precision", PRECISIONS)]
    plan = Plan(
        sizes=list(dict.fromkeys(args.size or [default_size])),
        engines=engines,
        precisions=list(dict.fromkeys(precisions)),
        zeros=list(dict.fromkeys(args.zeros or [0.0])),
        against=peers,
        runs=args.runs,
        link=args.link,
        collectives=list(dict.fromkeys(args.collective or [("all_reduce", 1)])),
        apis=apis,
        shared_memory=args.path == "shared",
        torchrun=args.torchrun,
        warm_up=args.warm_up or 0,
    )
    world_sizes = list(dict.fromkeys(args.workers or [4]))
    _check_work(plan, world_sizes)
    _check_quarter(plan)
    _check_hosts(args, options, plan)
    _check_memory(
        plan, max(world_sizes), len(set(args.spares or [0])) * (1 + bool(args.slow_spare))
    )
    if "deepspeed" in peers:
        from netsum_cli.bench import deepspeed  # It loads NumPy, which --help must not wait for.

        plan = replace(plan, deepspeed=deepspeed.extension(max(world_sizes)))
    if plan.shared_memory:
        rows = in_shared_memory(plan, world_sizes)
        rows += startup(plan, world_sizes) if args.startup else []
    elif args.switch in ("hosts", "host"):
        rows = _on_hosts(args, options, plan, world_sizes)
    elif args.link:
        rows = on_links(plan, world_sizes, options, args.switch or "embedded")
    else:
        if peers and (options.loss or options.duplicate or options.reorder or options.corrupt):
            say("warning: without --link, the faults apply to netsum and not to its peers")
        rows = on_loopback(plan, world_sizes, options)
    print(json.dumps([asdict(row) for row in rows], indent=2) if args.json else rows_table(rows))
    return 0
