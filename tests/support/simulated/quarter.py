"""A workload of sums at quarter precision, which share one feedback array."""

from random import Random

import numpy as np
from support.simulated.collectives import Collectives
from support.simulated.network import US


def gradients(random, *shape):
    """Heavy tails, blocks of very different sizes, and a third of the blocks zero on every rank."""
    *outer, size = shape
    scales = 10.0 ** random.uniform(-4, 2, size // 256 + 1) * (np.arange(size // 256 + 1) % 3 != 1)
    return (random.standard_t(3, (*outer, size)) * scales.repeat(256)[:size]).astype(np.float32)


def block_norms(values):
    """For each element, the norm of its block."""
    squares = np.add.reduceat(np.square(values, dtype=np.float64), range(0, len(values), 256))
    return np.sqrt(squares).repeat(256)[: len(values)]


class Quarter:
    """Two all-reduces and a reduce-scatter, all posted at once unless serial is set."""

    def __init__(self, seed, ranks, words, chunks, skew=50 * US, *, serial=False, **options):
        """options are CallQueue's."""
        size = max(4 * words * chunks, 4100) // ranks * ranks + ranks
        self._inputs = gradients(np.random.default_rng(seed), ranks, 3, size)
        self._skew, self._serial, self._options = skew, serial, options
        self.feedback = np.zeros((ranks, size), np.float32)
        self.parts = np.empty((ranks, size // ranks), np.float32)

    def __call__(self, rank):
        group, me = Collectives(rank, **self._options), rank.rank
        random, tensors = Random(me), self._inputs[me].copy()
        calls = [("all_reduce", tensors[0]), ("reduce_scatter", tensors[1], self.parts[me])]
        for call in (*calls, ("all_reduce", tensors[2])):
            yield random.randrange(self._skew + 1)
            pending = group.start(*call, precision="quarter", feedback=self.feedback[me])
            if self._serial:
                yield from pending.wait()
        yield from pending.wait()
        assert tensors[1].tobytes() == self._inputs[me, 1].tobytes(), "a scatter changed its input"
        return tensors[::2].tobytes()

    def check(self, result):
        """What arrived and what is still owed add up to what was given, and little is owed."""
        arrived = np.frombuffer(result, np.float32).reshape(2, -1).sum(0) + self.parts.reshape(-1)
        owed, size = self.feedback.sum(0), block_norms(np.abs(self._inputs).sum((0, 1)))
        missing = self._inputs.sum((0, 1), dtype=np.float64) - arrived - owed
        assert (np.abs(missing) <= 1e-6 * size).all(), "wrong sum: something was lost or doubled"
        assert owed.any() and (block_norms(owed) <= 0.1 * size).all(), "wrong sum: too much is owed"
