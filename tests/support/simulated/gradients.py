"""A workload with a loss bound, whose results say which ranks are in them."""

import numpy as np
from support.simulated.network import US
from support.simulated.workloads import random_words

from netsum.codec.runs import raw_run


class Gradients:
    """Tensors in turn, each opened by a small complete run, as a collective is.

    A chunk's first word is its rank's bit, so the sum names the ranks that it must be the sum of.
    """

    def __init__(
        self, seed, ranks, words, chunks, skew=50 * US, *, bound=0.1, tensors=2, eager=True
    ):
        random = np.random.default_rng(seed)
        shape = (ranks, tensors, max(1, chunks // tensors), words)
        self._inputs = random_words(random, shape)
        self._inputs[..., 0] = (1 << np.arange(ranks))[:, None, None]
        self._pauses = random.integers(skew + 1, size=(ranks, tensors)).tolist()
        self._bound, self._eager = bound, eager
        self.times = np.zeros((ranks, tensors))
        """From the call to its end, on each rank."""
        self.left_out = np.zeros((ranks, tensors), int)
        """By each rank's own count."""

    def __call__(self, rank):
        data = self._inputs[rank.rank].copy()
        for index, tensor in enumerate(data):
            yield self._pauses[rank.rank][index]
            began = rank.now
            opening, run = raw_run(None, None, 4), raw_run(tensor, tensor, tensor.nbytes)
            opening.c.eager = run.c.eager = self._eager
            run.c.loss_bound = self._bound
            for step in (opening, run):
                rank.submit(step)
                yield step
            self.times[rank.rank, index] = rank.now - began
            self.left_out[rank.rank, index] = run.c.left_out
        return data.tobytes()

    def arrivals(self, result):
        """By rank, tensor and chunk: whether the contribution is in the result."""
        bitmaps = np.frombuffer(result, np.uint32).reshape(self._inputs.shape[1:])[..., 0]
        return bitmaps >> np.arange(len(self._inputs), dtype=np.uint32)[:, None, None] & 1

    def check(self, result):
        arrived = self.arrivals(result)
        expected = (self._inputs * arrived[..., None]).sum(0, dtype=np.uint32)
        assert expected.tobytes() == result, "wrong sum: not that of the ranks it names"
        missing = (arrived == 0).sum(axis=(0, 2))
        assert (missing <= self._bound * arrived[:, 0].size).all(), "bound: too much is left out"
        assert (self.left_out == missing).all(), "count: a run misreports what was left out"
