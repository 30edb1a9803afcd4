"""Every collective, dtype and reduction, on netsum and on Gloo with the same inputs."""

import itertools

import torch
import torch.distributed as dist

import netsum.torch
from netsum.torch import versions

DTYPES = [
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64, torch.bool),
    *(torch.complex64, torch.complex128, torch.float8_e4m3fn),
]
SWITCH_OPS = ["SUM", "AVG", "MAX", "MIN"]
OPS = [*SWITCH_OPS, "PRODUCT", "BAND", "BOR", "BXOR"]
LENGTH = 1500
"""More than a packet of any dtype."""
REFUSALS = (RuntimeError, TypeError, ValueError)
GLOOS = {}
"""Gloo's result in each case, for the second path to be held to."""


def data(dtype, shape, salt=0):
    seed = torch.Generator().manual_seed(100 * salt + dist.get_rank())
    if dtype == torch.bool:
        return torch.rand(shape, generator=seed) < 0.4
    if dtype.is_complex:
        return torch.randn(shape, generator=seed, dtype=dtype)
    if dtype.is_floating_point:
        return torch.randn(shape, generator=seed, dtype=torch.float64).to(dtype)
    limits = torch.iinfo(dtype)
    return torch.randint(limits.min, limits.max, shape, generator=seed, dtype=dtype)


def ramp(rank, *shape):
    """Sums of these are exact."""
    return (torch.arange(torch.Size(shape).numel()) % 61 + rank).float().reshape(shape)


def ramp_sum(*shape, ranks=range(3)):
    return sum(ramp(rank, *shape) for rank in ranks)


def parts(make):
    return [make(salt=1 + rank) for rank in range(dist.get_world_size())]


def all_reduce(make, **how):
    dist.all_reduce(tensor := make(), **how)
    return [tensor]


def all_reduce_coalesced(make, **how):
    dist.all_reduce_coalesced(tensors := parts(make), **how)
    return tensors


def reduce(make, **how):
    dist.reduce(tensor := make(), 1, **how)
    return [tensor] if dist.get_rank() == 1 else []


def reduce_scatter(make, **how):
    dist.reduce_scatter(out := make(), parts(make), **how)
    return [out]


def reduce_scatter_tensor(make, **how):
    dist.reduce_scatter_tensor(out := make(), torch.cat(parts(make)), **how)
    return [out]


def reduce_then_scatter(make, **how):
    """Gloo's reduce_scatter_tensor sums, whatever the op, in PyTorch 2.5."""
    dist.all_reduce(whole := torch.cat(parts(make)), **how)
    return [whole.chunk(dist.get_world_size())[dist.get_rank()]]


def broadcast(make, **how):
    dist.broadcast(tensor := make(), 1, **how)
    return [tensor]


def all_gather(make, **how):
    dist.all_gather(out := parts(make), make(), **how)
    return out


def all_gather_into_tensor(make, **how):
    dist.all_gather_into_tensor(out := torch.cat(parts(make)), make(), **how)
    return [out]


def all_gather_coalesced(make, **how):
    out = [[make(), make()] for _ in range(dist.get_world_size())]
    dist.all_gather_coalesced(out, [make(salt=1), make(salt=2)], **how)
    return [tensor for pair in out for tensor in pair]


def gather(make, **how):
    dist.gather(make(), out := parts(make) if dist.get_rank() == 1 else None, 1, **how)
    return out or []


def scatter(make, **how):
    dist.scatter(out := make(), parts(make) if dist.get_rank() == 1 else None, 1, **how)
    return [out]


def all_to_all_single(make, **how):
    dist.all_to_all_single(out := torch.cat(parts(make)), torch.cat(parts(make)), **how)
    return [out]


def all_to_all(make, **how):
    dist.all_to_all(out := parts(make), parts(make), **how)
    return out


def send_and_recv(make, **how):
    rank, size, sent = dist.get_rank(), dist.get_world_size(), make()
    sending = dist.isend(sent, (rank + 1) % size, **how)
    source = dist.recv(out := make(), **how)
    assert source == (rank - 1) % size
    sending.wait()
    return [out]


REDUCTIONS = [all_reduce, all_reduce_coalesced, reduce, reduce_scatter, reduce_scatter_tensor]
SWITCH_MOVES = [broadcast, all_gather, all_gather_into_tensor, all_gather_coalesced]
GLOO_MOVES = [gather, scatter, all_to_all_single, all_to_all, send_and_recv]


def attempt(collective, make, **how):
    try:
        return collective(make, **how)
    except REFUSALS as error:
        return error


def agree(ours, theirs, op):
    if ours.is_complex():
        ours, theirs = torch.view_as_real(ours), torch.view_as_real(theirs)
    if ours.dtype == torch.bool:
        return torch.equal(ours.view(torch.uint8) != 0, theirs.view(torch.uint8) != 0)
    if op == "PRODUCT" and ours.is_floating_point():
        # The order in which Gloo multiplies the ranks depends on an element's position.
        limits = torch.finfo(ours.dtype)
        return torch.allclose(ours, theirs, rtol=2 * limits.eps, atol=6 * limits.eps * limits.tiny)
    if op not in ("SUM", "AVG") or not ours.is_floating_point():
        return torch.equal(ours.view(torch.uint8), theirs.view(torch.uint8))
    # Our bound, and a rounding for each of Gloo's additions. No input reaches 6.
    n, step = dist.get_world_size(), 2.0 ** (-54 if ours.dtype == torch.float64 else -30)
    bound = 6 * n * n * (step + torch.finfo(ours.dtype).eps / 2)
    return bool(((ours.double() - theirs.double()).abs() <= bound).all())


def compare(collective, dtype, op, gloo):
    def make(salt=0):
        return data(dtype, (LENGTH,), salt)

    how = {"op": getattr(dist.ReduceOp, op)} if op else {}
    before = netsum.torch.stats(dist.group.WORLD)
    ours = attempt(collective, make, **how)
    after = netsum.torch.stats(dist.group.WORLD)
    if (case := (collective, dtype, op)) not in GLOOS:
        faulty = collective is reduce_scatter_tensor and versions.is_before("2.6")
        GLOOS[case] = attempt(
            reduce_then_scatter if faulty else collective, make, group=gloo, **how
        )
    theirs = GLOOS[case]
    refused = [str(each) if isinstance(each, Exception) else None for each in (ours, theirs)]
    return {
        "case": [collective.__name__, str(dtype).removeprefix("torch."), op],
        "for_switch": op in SWITCH_OPS or collective in SWITCH_MOVES,
        "refusal": refused[0],
        "gloo_refusal": refused[1],
        "agrees": refused == [None, None]
        and all(agree(a, b, op) for a, b in zip(ours, theirs, strict=True)),
        "chunks": after.chunks - before.chunks,
        "switch_chunks": after.switch_chunks - before.switch_chunks,
        "shared_bytes": after.hierarchy_bytes - before.hierarchy_bytes,
        "gloo_calls": sum(after.gloo_calls.values()) - sum(before.gloo_calls.values()),
    }


def run(gloo):
    cases = [
        *itertools.product(REDUCTIONS, DTYPES, OPS),
        *itertools.product(SWITCH_MOVES + GLOO_MOVES, DTYPES, [None]),
    ]
    return [compare(*case, gloo) for case in cases]
