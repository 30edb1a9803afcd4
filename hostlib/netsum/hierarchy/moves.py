"""broadcast and all_gather over hosts, in pieces. A host sends each of its bytes once."""

from collections.abc import Generator
from functools import partial
from itertools import accumulate

import numpy as np

from netsum.codec.dtypes import Array
from netsum.collectives.calls import Call, Checker
from netsum.hierarchy.concatenation import Concatenation
from netsum.hierarchy.flat import Flat
from netsum.hierarchy.stages import Piece, Stages

_PIECE_BYTES = 1 << 20
_PADDED_BYTES = 16 << 10
"""Up to this size, one gather with gaps for unequal hosts beats a broadcast from each host."""


def _bytes(values: Array) -> Array:
    return values.view(np.uint8)


def broadcast(stages: Stages, call: Call) -> None:
    hosts, tensor = stages.hosts, Flat(call.inputs[0])
    source = hosts.host_of[call.root]

    def piece(start: int, stop: int) -> Piece:
        if hosts.rank == call.root:
            values = tensor.read(start, stop)
        elif hosts.host == source:  # It is too soon to write: the hosts' calls may yet differ.
            values = np.empty(stop - start, tensor.dtype)
        else:
            values = tensor.buffer(start, stop)
        raw = _bytes(values)
        if hosts.host == source and hosts.local[0] != call.root:
            outputs = [] if hosts.rank == call.root else [raw]
            stages.on_host("broadcast", [raw], outputs, root=hosts.local.index(call.root))
        work = stages.across(lambda check: check.broadcast(raw, source))
        yield
        stages.wait(work)
        if hosts.host != source:
            stages.down(raw)
            tensor.commit(start, values)
            return
        if hosts.local[0] == call.root:
            stages.down(raw)
        else:
            stages.confirm()
        if hosts.rank != call.root:
            tensor.write(start, values)

    if tensor.dtype.itemsize:
        size, step = tensor.size, max(1, _PIECE_BYTES // tensor.dtype.itemsize)
        pieces = (piece(at, min(at + step, size)) for at in range(0, size, step))
        stages.pipeline(pieces, size > step)


def all_gather(stages: Stages, call: Call) -> None:
    hosts, tensor, out = stages.hosts, Flat(call.inputs[0]), Concatenation(call.outputs)
    size, itemsize = tensor.size, tensor.dtype.itemsize

    def piece(start: int, stop: int) -> Piece:
        rows = yield from gather(stages, _bytes(tensor.read(start, stop)))
        for rank, row in enumerate(rows):
            out.write(rank * size + start, row.view(tensor.dtype))

    if itemsize:
        step = max(1, _PIECE_BYTES // hosts.world_size // itemsize)
        pieces = (piece(at, min(at + step, size)) for at in range(0, size, step))
        stages.pipeline(pieces, size > step)


def gather(stages: Stages, mine: Array) -> Generator[None, None, list[Array]]:
    """A piece that returns every rank's bytes."""
    hosts = stages.hosts
    places = hosts.count * hosts.fullest
    at_once = places == hosts.world_size or places * mine.size <= _PADDED_BYTES
    heights = [hosts.fullest if at_once else len(ranks) for ranks in hosts.ranks]
    table = (np.empty if sum(heights) == hosts.world_size else np.zeros)(
        (sum(heights), mine.size), np.uint8
    )
    parts = [
        table[end - rows : end] for rows, end in zip(heights, accumulate(heights), strict=True)
    ]
    ours = parts[hosts.host]
    stages.on_host("gather", [mine], [ours[: len(hosts.local)]] if hosts.leads else [])
    if at_once:
        works = [stages.across(lambda check: check.all_gather(ours, parts))]
    else:
        sends = (partial(Checker.broadcast, tensor=p, root=host) for host, p in enumerate(parts))
        works = [stages.across(send) for send in sends]
    yield
    for work in works:
        stages.wait(work)
    stages.down(table)
    rows = [iter(part) for part in parts]
    return [next(rows[host]) for host in hosts.host_of]


def gather_now(stages: Stages, mine: Array) -> Array:
    """Returns a row for each rank's small array."""
    rows: list[Array] = []

    def piece() -> Piece:
        rows.extend((yield from gather(stages, _bytes(mine.reshape(-1)))))

    stages.pipeline([piece()], several=False)
    return np.array(rows).view(mine.dtype).reshape(-1, *mine.shape)
