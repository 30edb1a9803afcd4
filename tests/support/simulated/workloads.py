"""Programs for ranks, with NumPy's answer to each. Data differs by job, rank and position."""

import numpy as np
from support.simulated.collectives import Collectives
from support.simulated.network import US

from netsum.codec.runs import raw_run
from netsum_protocol.wire import Op


def random_words(random, shape):
    """A row for each rank, as large as they can be with no signed sum that wraps."""
    most = (1 << 31) // shape[0]
    return random.integers(-most, most, shape, np.int32).view(np.uint32)


def summing(chunks):
    """One long run. The program returns whether its sum is right."""

    def program(rank):
        base = np.arange(chunks * rank.words, dtype=np.uint32)
        data = base + np.uint32(rank.rank)
        run = raw_run(data, data, data.nbytes)
        rank.submit(run)
        yield run
        return bool((data == base * rank.ranks + sum(range(rank.ranks))).all())

    return program


class Words:
    """Runs of raw words: sums in place, a gather whose contributions are mostly empty, and a max.

    Two runs are in flight at once, none ends on a chunk's edge, and ranks come at different times.
    """

    def __init__(self, seed, ranks, words, chunks, skew=50 * US, sums_only=False):
        random = np.random.default_rng(seed)
        self._inputs = random_words(random, (ranks, chunks * words))
        self._pauses = random.integers(skew + 1, size=(ranks, 2)).tolist()
        self._cuts = [self._inputs.shape[1] * part // 10 + 1 for part in (4, 8, 9)]
        self._last_op = Op.SUM if sums_only else Op.MAX32

    def __call__(self, rank):
        data = self._inputs[rank.rank].copy()
        first, second, gathered, last = np.split(data, self._cuts)
        start, stop = (len(gathered) * r // rank.ranks for r in (rank.rank, rank.rank + 1))
        mine = gathered[start:stop].copy()
        rounds = [
            [
                raw_run(first, first, first.nbytes),
                raw_run(second, second, second.nbytes, layer=3),
            ],
            [
                raw_run(mine, gathered, gathered.nbytes, start=4 * start),
                raw_run(last, last, last.nbytes, op=self._last_op),
            ],
        ]
        for pause, runs in zip(self._pauses[rank.rank], rounds, strict=True):
            yield pause
            for run in runs:
                rank.submit(run)
            yield from runs
        return data.tobytes()

    def check(self, result):
        first, second, gathered, last = np.split(self._inputs, self._cuts, axis=1)
        ranks, length = gathered.shape
        edges = [length * rank // ranks for rank in range(ranks + 1)]
        expected = np.concatenate(
            [
                first.sum(0, dtype=np.uint32),
                second.sum(0, dtype=np.uint32),
                *(gathered[rank, edges[rank] : edges[rank + 1]] for rank in range(ranks)),
                last.sum(0, dtype=np.uint32) if self._last_op == Op.SUM else last.max(0),
            ]
        )
        wrong = np.flatnonzero(np.frombuffer(result, np.uint32) != expected)
        assert not wrong.size, f"wrong sum: {wrong.size} words, from word {wrong[0]}"


class Training:
    """One of each collective, on integers, and on floats with zeros, an infinity and an outlier."""

    def __init__(self, seed, ranks, words, chunks, skew=50 * US):
        random = np.random.default_rng(seed)
        shape = (ranks, ranks * (max(chunks * words // 3, 800) // ranks + 1))
        self._floats = random.normal(size=shape).astype(np.float32)
        self._floats[:, 256:512] = 0
        self._floats[-1, 600] = np.inf
        self._floats[0, 700] = 1e12
        self._integers = random.integers(-(1 << 62), 1 << 62, size=(ranks, 100))
        self._pauses = random.integers(skew + 1, size=ranks).tolist()

    def __call__(self, rank):
        group = Collectives(rank)
        floats, integers = self._floats[rank.rank], self._integers[rank.rank]
        total, small, copy = floats.copy(), floats[:5].copy(), floats.copy()
        count, largest = integers.copy(), integers.copy()
        part = np.empty(floats.size // rank.ranks, np.float32)
        parts = np.empty((rank.ranks, part.size), np.float32)
        yield self._pauses[rank.rank]
        yield from group.all_reduce(total, "sum", layer=1)
        yield from group.all_reduce(small, "avg")
        yield from group.all_reduce(count, "sum")
        yield from group.all_reduce(largest, "max")
        yield from group.broadcast(copy, root=rank.ranks - 1)
        yield from group.reduce_scatter(floats, part)
        yield from group.all_gather(part, list(parts))
        yield from group.barrier()
        return tuple(array.tobytes() for array in (total, small, count, largest, copy, parts))

    def check(self, result):
        total, small, count, largest, copy, parts = result
        exact = self._floats.sum(0, dtype=np.float64)
        mean = exact[:5] / len(self._floats)
        close = {"rtol": 1e-6, "atol": 1e-5}
        assert np.allclose(np.frombuffer(total, np.float32), exact, **close), "wrong sum: floats"
        assert np.allclose(np.frombuffer(small, np.float32), mean, **close), "wrong sum: average"
        assert count == self._integers.sum(0).tobytes(), "wrong sum: integers"
        assert largest == self._integers.max(0).tobytes(), "wrong sum: max"
        assert copy == self._floats[-1].tobytes(), "wrong sum: broadcast"
        assert parts == total, "wrong sum: reduce_scatter, then all_gather"
