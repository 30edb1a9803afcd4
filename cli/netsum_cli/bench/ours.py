"""netsum as a backend, through netsum.join() and through torch.distributed."""

import contextlib
import itertools
import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import netsum
from netsum_cli.bench.backend import Backend, Call, Piece, blocking_if_one
from netsum_cli.bench.plan import Plan, Pool

DEADLINE_SECONDS = 600.0
"""Long enough for the Scapy engine to finish a few megabytes."""

_Opened = tuple[Callable[[str, Piece], Callable[..., Any]], Callable[[], netsum.Stats]]
"""What makes a call of a piece, and what gives the group's statistics."""


def _joined(stack: contextlib.ExitStack, name: str) -> _Opened:
    group = stack.enter_context(netsum.join(job=name, timeout=DEADLINE_SECONDS))

    def bind(collective: str, piece: Piece) -> Callable[..., Any]:
        given, out, *feedback = piece
        options: dict[str, Any] = {"feedback": feedback[0]} if feedback else {}
        match collective:
            case "max":
                return partial(group.all_reduce, given, "max")
            case "reduce_scatter":
                return partial(group.reduce_scatter, given, "sum", out, **options)
            case "all_gather":
                return partial(group.all_gather, given, out)
            case "reduce":
                return partial(group.reduce, given, root=0)
        return partial(getattr(group, collective), given, **options)

    return bind, group.stats


def init_torch(plan: Plan, backend: str) -> None:
    """Makes the default group. A file keeps the rendezvous off a testbed's links."""
    import torch.distributed as dist

    dist.init_process_group(
        backend,
        init_method="env://" if plan.torchrun else f"file://{plan.folder}/store",
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
        timeout=timedelta(seconds=DEADLINE_SECONDS),
    )


def _through_torch(stack: contextlib.ExitStack, plan: Plan) -> _Opened:
    import torch
    import torch.distributed as dist

    import netsum.torch

    group: Any
    if dist.is_initialized():
        group = dist.new_group(timeout=timedelta(seconds=DEADLINE_SECONDS))
    else:
        init_torch(plan, "netsum")
        stack.callback(dist.destroy_process_group)
        group = dist.group.WORLD
    # PyTorch 2.13 renames these, and warns at each call of the older names.
    scatter = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)
    gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)

    def at_root(whole: torch.Tensor) -> list[torch.Tensor] | None:
        return None if group.rank() else list(whole.chunk(group.size()))

    def bind(collective: str, piece: Piece) -> Callable[..., Any]:
        given, out = map(torch.from_numpy, piece)
        match collective:
            case "max":
                return partial(dist.all_reduce, given, dist.ReduceOp.MAX, group)
            case "reduce_scatter":
                return partial(scatter, out, given, group=group)
            case "all_gather":
                return partial(gather, out, given, group)
            case "broadcast":
                return partial(dist.broadcast, given, 0, group)
            case "reduce":
                return partial(dist.reduce, given, 0, group=group)
            case "gather":
                return partial(dist.gather, given, at_root(out), 0, group)
            case "scatter":
                return partial(dist.scatter, out, at_root(given), 0, group)
            case "all_to_all":
                return partial(dist.all_to_all_single, out, given, group=group)
        return partial(dist.all_reduce, given, group=group)

    return bind, partial(netsum.torch.stats, group)


def _backend(api: str, engine: str, precision: str, pool: Pool, opened: _Opened) -> Backend:
    bind, stats = opened

    def prepare(collective: str, pieces: Sequence[Piece]) -> Call:
        return blocking_if_one([bind(collective, piece) for piece in pieces])

    def counts() -> dict[str, float]:
        now = stats()
        same = {name: getattr(now, name) for name in ("chunks", "reducer_chunks", "retransmits")}
        if api == "torch":
            same["gloo_calls"] = sum(vars(now)["gloo_calls"].values())
        return {"sent": now.bytes_sent, "received": now.bytes_received, **same}

    setting = f"engine={engine}" if api == "join" else f"engine={engine} api={api}"
    setting = f"{setting} {pool}".strip()
    return Backend(
        "netsum", setting, prepare, precision, api, lambda: stats().path, counts, pool=pool
    )


def _choose(variable: str, value: str, default: str) -> None:
    """A default leaves the variable unset, as a user does."""
    os.environ[variable] = value
    if value == default:
        del os.environ[variable]


def netsum_backends(plan: Plan, stack: contextlib.ExitStack) -> list[Backend]:
    """One for each pool, API, engine and precision. Variables choose, since both APIs read them."""
    _choose("NETSUM_HIERARCHY", "auto" if plan.shared_memory or plan.namespaces else "off", "auto")
    job = os.environ.get("NETSUM_JOB") or os.path.basename(plan.folder)
    backends = []
    choices = plan.pools, plan.apis, plan.engines, plan.precisions
    for pool, api, engine, precision in itertools.product(*choices):
        if pool.controller:
            os.environ["NETSUM_CONTROLLER"] = pool.controller
        _choose("NETSUM_ENGINE", engine, "native")
        _choose("NETSUM_PRECISION", precision, "single")
        name = f"{job}-{engine}-{precision}"
        opened = _joined(stack, name) if api == "join" else _through_torch(stack, plan)
        backends.append(_backend(api, engine, precision, pool, opened))
    return backends
