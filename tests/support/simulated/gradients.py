"""A workload with a loss bound, whose results say which ranks are in them."""

import numpy as np
from support.simulated.collectives import Collectives
from support.simulated.network import US

from netsum.native import lib


class Gradients:
    """Sums in turn. A rank gives its bit times a pattern, so a sum names who is in it."""

    def __init__(
        self, seed, ranks, words, chunks, skew=50 * US, *, bound=0.1, tensors=2,
        dtype=np.float64, precision="single",
    ):  # fmt: skip
        random = np.random.default_rng(seed)
        self._ranks, self._bound = ranks, bound
        self._dtype, self._precision = dtype, precision
        room = words - (ranks + 31) // 32
        wide = dtype == np.float64 or precision == "high"
        self._step = room // 2 if wide else 2 * room if precision == "half" else room
        elements = max(80, chunks // tensors * self._step)
        assert elements <= lib.NS_FIRST_BLOCKS * lib.NS_BLOCK, "a new segment begins a new chunk"
        self.pattern = 1.0 + np.arange(elements) // lib.NS_BLOCK % 2
        """Blocks differ, so a misplaced chunk shows."""
        self._pauses = random.integers(skew + 1, size=(ranks, tensors)).tolist()
        self.times = np.zeros((ranks, tensors))
        """From the call to its end, on each rank."""
        self.counted = np.zeros((ranks, ranks), int)
        """What each rank says that each has left out."""

    def __call__(self, rank):
        group = Collectives(rank, loss_bound=self._bound, precision=self._precision)
        sums = []
        for index, pause in enumerate(self._pauses[rank.rank]):
            yield pause
            sums.append((self.pattern * 2.0**rank.rank).astype(self._dtype))
            began = rank.now
            yield from group.all_reduce(sums[-1])
            self.times[rank.rank, index] = rank.now - began
        self.counted[rank.rank] = list(rank.counters.left_out[0 : self._ranks])
        return b"".join(each.tobytes() for each in sums)

    def ratios(self, result):
        """By tensor and element."""
        return np.frombuffer(result, self._dtype).reshape(-1, self.pattern.size) / self.pattern

    def arrivals(self, result):
        """By rank, tensor and chunk: whether the contribution is in the result."""
        bitmaps = np.rint(self.ratios(result)[:, :: self._step]).astype(np.int64)
        return bitmaps >> np.arange(self._ranks)[:, None, None] & 1

    def check(self, result):
        ratios, arrived = self.ratios(result), self.arrivals(result)
        named = np.tensordot(2.0 ** np.arange(self._ranks), arrived, 1)
        error = np.abs(ratios - named.repeat(self._step, axis=1)[:, : ratios.shape[1]]).max()
        assert error <= (0.03 if self._precision == "half" else 0), "wrong sum: not of whole ranks"
        missing = 1 - arrived
        assert (missing.mean(axis=(0, 2)) <= self._bound).all(), "bound: too much is left out"
        assert (missing.mean(axis=2) <= 0.5).all(), "bound: a rank is not heard"
        assert arrived.any(axis=0).all(), "bound: a chunk is empty"
        assert (self.counted == missing.sum(axis=(1, 2))).all(), "count: a rank misreports"
