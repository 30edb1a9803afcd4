"""A workload with many calls in flight, which each rank posts and waits for at its own moments."""

from contextlib import suppress
from random import Random

import numpy as np
from support.simulated.collectives import Collectives
from support.simulated.network import US

from netsum.errors import MismatchError
from netsum.native import lib

KINDS = (
    *("sum", "sum", "integers", "max", "broadcast", "gather", "scatter", "reduce", "list"),
    *("barrier", "again", "again", "mismatch", "odd list"),
)
"""again sums the previous call's output, so it must wait for that."""


def awkward_floats(random, ranks, size, huge=-1e30):
    """They need refinement: some sums cancel, and some are lost beside a huge neighbour."""
    rows = random.normal(size=(ranks, size)).astype(np.float32)
    rows[:, 5::97] *= 1e-5
    rows[:, 9::389] = 0
    rows[0, 300::5003], rows[-1, 600::7001] = huge, np.inf
    rows[:, 1024:1280] = 0
    return rows


class Pipelined:
    """A random series of calls. The seed alone decides their results, whatever the timing."""

    def __init__(
        self,
        seed,
        ranks,
        words,
        chunks,
        skew=50 * US,
        *,
        serial=False,
        count=24,
        large=0,
        **options,
    ):
        """large is the size of every fourth call. options are CallQueue's."""
        random = np.random.default_rng(seed)
        self.kinds = [KINDS[i] for i in random.permutation(max(count, len(KINDS))) % len(KINDS)]
        sizes = random.choice([1, 8, 60, 200, max(200, 4 * chunks)], len(self.kinds))
        sizes[::4] = large or sizes[::4]
        # Half precision keeps nothing beside a huge neighbour.
        huge, self._error = (1, 0.01) if options.get("precision") == "half" else (-1e30, 1e-4)
        self._inputs = [awkward_floats(random, ranks, n + -n % ranks, huge) for n in sizes]
        self._seed, self._skew, self._serial, self._options = seed, skew, serial, options
        self.counts = [len(self.kinds)] * ranks
        """How many of the calls each rank makes."""
        self.calls = [[] for _ in range(ranks)]
        self.outputs = [[] for _ in range(ranks)]

    def __call__(self, rank):
        group, me = Collectives(rank, **self._options), rank.rank
        random = Random(f"{self._seed} {me} {self._skew}")
        calls, outputs = self.calls[me], self.outputs[me]
        for kind, rows in zip(self.kinds[: self.counts[me]], self._inputs, strict=False):
            if random.random() < 0.3:
                yield random.randrange(4 * self._skew + 1)
            fenced = not self._serial and random.random() < 0.1
            if fenced:
                lib.ns_queue_fence(group.queue.c)
            call, output = _start(group, kind, rows[me].copy(), rank, outputs)
            calls.append(call)
            outputs.append(output)
            if fenced:
                yield from _wait(calls[:-1])
                yield self._skew
                assert not call.state or rank.health.state, "order: a call passed a fence"
                lib.ns_queue_release(group.queue.c)
            if self._serial or random.random() < 0.1:
                yield from _wait(calls)
            ended = [bool(call.state) for call in calls]
            assert ended == sorted(ended, reverse=True), "order: a call ended before an earlier one"
        yield from _wait(calls)
        return tuple(call.state for call in calls)

    def check(self, states):
        refused = [kind in ("mismatch", "odd list") for kind in self.kinds]
        assert [state == lib.NS_MISMATCHED for state in states] == refused, "wrong call refused"
        for me, outputs in enumerate(self.outputs):
            for kind, output, expected in zip(self.kinds, outputs, self._expected(me), strict=True):
                finite = np.isfinite(expected)
                close = np.allclose(output[finite], expected[finite], rtol=1e-4, atol=self._error)
                assert close and (output[~finite] == expected[~finite]).all(), f"wrong sum: {kind}"

    def _expected(self, me):
        ranks, rows_of = len(self.outputs), []
        for kind, rows in zip(self.kinds, self._inputs, strict=True):
            total = rows.sum(0, dtype=np.float64)
            if kind == "again" and rows_of:
                rows_of[-1][:] = rows_of[-1].mean(0)
                rows_of.append(rows_of[-1])
                continue
            results = {
                "integers": _integers(rows).sum(0),
                "max": rows.max(0),
                "broadcast": rows[-1],
                "gather": rows.reshape(-1),
                "scatter": total.reshape(ranks, -1),
                "reduce": [total, *rows[1:]],
                "barrier": rows,
                "mismatch": rows,
                "odd list": rows,
            }
            result = np.array(results.get(kind, total), np.float64)
            rows_of.append(np.broadcast_to(result, (ranks, result.shape[-1])).copy())
        return [rows[me] for rows in rows_of]


def _integers(floats):
    return (floats.clip(-9, 9) * 1e9).astype(np.int64) << 20


def _start(group, kind, tensor, rank, earlier):
    """Posts the call, and returns it with the array that will hold this rank's result."""
    last = rank.rank == rank.ranks - 1
    match kind:
        case "again":
            tensor = earlier[-1] if earlier else tensor
            return group.start("all_reduce", tensor, "avg" if earlier else "sum"), tensor
        case "integers":
            tensor = _integers(tensor)
            return group.start("all_reduce", tensor), tensor
        case "broadcast":
            return group.start("broadcast", tensor, rank.ranks - 1), tensor
        case "gather":
            out = np.empty((rank.ranks, tensor.size), tensor.dtype)
            return group.start("all_gather", tensor, list(out)), out.reshape(-1)
        case "scatter":
            out = np.split(tensor, rank.ranks)[rank.rank]
            return group.start("reduce_scatter", tensor, out), out
        case "list" | "odd list":
            cut = min(3, tensor.size - 1) + (kind == "odd list" and last)
            return group.start("all_reduce_list", np.split(tensor, [cut])), tensor
        case "reduce":
            return group.start("reduce", tensor), tensor
        case "barrier":
            return group.start("barrier"), tensor
        case "mismatch":
            return group.start("all_reduce", tensor[:1] if last else tensor), tensor
    return group.start("all_reduce", tensor, kind), tensor


def _wait(calls):
    for call in calls:
        with suppress(MismatchError):
            yield from call.wait()
