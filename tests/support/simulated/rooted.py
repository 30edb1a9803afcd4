"""A program whose chunks have owners and sources, and NumPy's answer to it."""

import numpy as np
from support.simulated.network import US
from support.simulated.workloads import random_words

from netsum.codec.runs import raw_run
from netsum_protocol.wire import Op


class Rooted:
    """Scatters a sum and a 64-bit maximum to their owners, and gathers the two from them.

    No share ends on a chunk's edge. A rank wipes its input as soon as its run is done, as a caller
    may, though an owner may yet need it.
    """

    def __init__(self, seed, ranks, words, chunks, skew=50 * US):
        random = np.random.default_rng(seed)
        self._share = 2 * (chunks * words // (4 * ranks) + 1)
        self._terms = random_words(random, (ranks, ranks * self._share))
        # Few high words, so that the low ones often decide.
        self._keys = random.integers(1 << 32, size=(ranks, self._share // 2), dtype=np.uint64)
        self._keys |= random.choice(np.uint64([0, 1 << 32, 1 << 63]), self._keys.shape)
        self._pauses = random.integers(skew + 1, size=(ranks, 2)).tolist()

    def __call__(self, rank):
        terms, keys = self._terms[rank.rank].copy(), self._keys[rank.rank].copy()
        share, start, last = 4 * self._share, rank.rank * self._share, rank.ranks - 1
        yield self._pauses[rank.rank][0]
        yield from finish(
            rank,
            raw_run(terms, terms, terms.nbytes).to_owner(share=share),
            raw_run(keys, keys, keys.nbytes, op=Op.MAX64, layer=3).to_owner(last),
        )
        mine = terms[start : start + self._share].copy()
        largest = keys.copy() if rank.rank == last else None
        terms[:], keys[:] = 0, 0
        yield self._pauses[rank.rank][1]
        yield from finish(
            rank,
            raw_run(mine, terms, terms.nbytes, start=4 * start).from_source(share=share),
            raw_run(largest, keys, keys.nbytes).from_source(last),
        )
        return terms.tobytes(), keys.tobytes()

    def check(self, result):
        assert result[0] == self._terms.sum(0, dtype=np.uint32).tobytes(), "wrong sum: scattered"
        assert result[1] == self._keys.max(0).tobytes(), "wrong sum: maximum"


def finish(rank, *runs):
    for run in runs:
        rank.submit(run)
    yield from runs
