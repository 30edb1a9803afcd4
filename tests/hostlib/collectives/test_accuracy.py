"""Each element's sum is accurate for its own inputs, whatever stands beside it."""

import math

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo
from support.ranks import ThreadedJob
from support.simulated.cluster import Cluster
from support.simulated.collectives import Collectives
from support.simulated.switch import shipped_build

from netsum.codec.dtypes import SHORT_BYTES
from netsum.codec.runs import Run, address
from netsum.native import ffi, lib


def heavy_tailed(random, shape, info):
    return random.standard_cauchy(shape) ** 3 * 1e-3


def masked(random, shape, info):
    return np.where(
        random.random(shape[1]) < 0.3, -float(info.max) / 512, random.normal(size=shape)
    )


def every_exponent(random, shape, info):
    """Each element has a scale of its own, and a third of the inputs are zero."""
    exponents = random.integers(info.minexp - info.nmant, info.maxexp - 12, shape[1])
    return np.ldexp(random.normal(size=shape), exponents) * (random.random(shape) < 0.7)


def cancelling(random, shape, info):
    """The last rank takes away nearly all that the others give."""
    values = random.normal(size=shape) * 10.0 ** random.uniform(-4, 1, shape[1])
    values[-1] = -values[:-1].sum(axis=0) * (1 + 1e-6 * random.normal(size=shape[1]))
    return values


def nearly_a_power_of_two(random, shape, info):
    """These round up to the end of the integers' range. Some ranks' signs differ."""
    signs = np.where(random.random(shape) < np.linspace(0, 1, shape[1]) ** 8, -1, 1)
    return signs * (1 - float(info.epsneg))


def uneven_ranks(random, shape, info):
    """Each rank fills each block with one value, just under a power of two of its own."""
    blocks = -(-shape[1] // 256)
    exponents = random.integers(0, 1 + np.arange(blocks) ** 2 % 40, (shape[0], blocks))
    return np.ldexp(1 - float(info.epsneg), -exponents).repeat(256, axis=1)[:, : shape[1]]


KINDS = [uneven_ranks, heavy_tailed, masked, every_exponent, cancelling, nearly_a_power_of_two]


def make(kind, ranks, length, dtype):
    info = finfo(dtype)
    values = kind(np.random.default_rng(length), (ranks, length), info)
    return np.clip(values, -float(info.max) / 512, float(info.max) / 512).astype(dtype)


def assert_accurate(result, tensors, divisor=1):
    """The bounds of docs/numbers.md, and then one rounding."""
    info, exact = finfo(result.dtype), tensors.astype(np.float64)
    true = np.array([math.fsum(column) for column in exact.T]) / divisor
    magnitudes = np.abs(exact).sum(axis=0) / divisor
    if result.dtype == np.float64:
        bound = (len(tensors) + 2) * 2.0**-53 * magnitudes
    else:
        bound = 2.0 ** (-32 if result.nbytes <= SHORT_BYTES else -16) * magnitudes
    error = np.abs(result.astype(np.float64) - true)
    least = float(info.smallest_subnormal)
    assert np.all(error <= bound + (np.abs(true) + bound) * float(info.eps) / 2 + least)
    if result.dtype == np.float32:
        assert np.all(error <= 2.0**-16 * magnitudes + least)


def reduced(job, tensors, op="sum"):
    results = job(lambda group: group.all_reduce(tensors[group.rank].copy(), op))
    assert len({result.tobytes() for result in results}) == 1
    return results[0]


def simulated(tensors):
    """Each tensor's sum among more ranks than a test can start, in simulated time."""

    def program(rank):
        group = Collectives(rank)
        mine = [tensor[rank.rank].copy() for tensor in tensors]
        for tensor in mine:
            yield from group.all_reduce(tensor)
        return mine

    size = len(tensors[0])
    racks = {"leaves": range(8), "spines": 1} if size > 32 else {}
    cluster = Cluster(shipped_build(360), size, 0, ring=32, **racks)
    ranks = cluster.launch("job", cluster.hosts, program)
    assert cluster.finish(ranks)
    assert not any(rank.counters.corrupt for rank in ranks), "a word wraps"
    assert len({b"".join(map(bytes, rank.result)) for rank in ranks}) == 1
    return ranks[0].result


@pytest.mark.parametrize("length", [1000, 40_001])
@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("kind", KINDS)
def test_every_element_is_accurate_for_its_own_inputs(four, kind, dtype, length):
    tensors = make(kind, 4, length, dtype)
    assert_accurate(reduced(four, tensors), tensors)
    assert_accurate(reduced(four, tensors, "avg"), tensors, 4)


@pytest.mark.parametrize(
    ("ranks", "kinds"), [(2, KINDS), (9, KINDS), (32, KINDS[:2]), (33, KINDS), (256, KINDS[-1:])]
)
def test_the_bounds_hold_and_no_word_wraps_at_any_world_size(ranks, kinds):
    shapes = [(300, np.float32), (4100, np.float32), (300, np.float64)]
    tensors = [make(kind, ranks, *shape) for kind in kinds for shape in shapes]
    for result, tensor in zip(simulated(tensors), tensors, strict=True):
        assert_accurate(result, tensor)


@pytest.mark.parametrize("ranks", [32, 64, 257, 513, 1024])
@pytest.mark.parametrize("sign", [1, -1])
def test_float64s_that_round_up_to_a_power_of_two_keep_their_bound(ranks, sign):
    """All ranks hold the same, so one rank's words give the sum. No refinement would follow."""
    mine, total = np.full(1, sign * (1 - 2.0**-53)), np.zeros(1)
    codes, words = np.zeros(1, np.uint16), np.zeros(2, np.int32)
    lib.ns_block_codes(lib.NS_FLOAT64, address(mine), 1, ffi.from_buffer("uint16_t[]", codes))
    buffers = {"input": mine, "output": total, "codes": codes, "blocks": np.zeros(1, np.uint32)}
    run = Run(buffers, format=lib.NS_DOUBLE, dtype=lib.NS_FLOAT64, length=1, ranks=ranks, divisor=1)
    lib.ns_encode(run.c, 0, 2, ffi.from_buffer("uint32_t[]", words))
    sums = np.array([ranks * word for word in words.tolist()], np.int32)
    lib.ns_decode(run.c, 0, 2, ffi.from_buffer("uint32_t[]", sums))
    assert_accurate(total, np.tile(mine, (ranks, 1)))


@pytest.mark.parametrize("length", [100, 4096, 100_000])
def test_a_loss_beside_a_count_of_tokens(four, length):
    tensors = np.full((4, length), 0.001, np.float32)
    tensors[:, ::100] = 2e9
    assert reduced(four, tensors).tobytes() == (4 * tensors[0]).tobytes()


def test_a_short_sum_of_two_ranks_is_that_of_float32(controller):
    tensors = make(every_exponent, 2, 4096, np.float32)
    with ThreadedJob(controller, 2) as job:
        assert np.array_equal(reduced(job, tensors), tensors[0] + tensors[1])


def test_every_collective_and_layout_refines_alike(four):
    """Over several segments, in place and not, beside Inf and NaN."""
    tensors = make(heavy_tailed, 4, 2_200_000, np.float32)
    tensors[:, 1_500_000::1000] = -1e30
    expected = reduced(four, tensors)
    assert_accurate(expected[::23], tensors[:, ::23])
    tensors[2, -2:] = expected[-2:] = np.inf, np.nan
    expected[-256:] = reduced(four, tensors)[-256:]
    assert_accurate(expected[-5000:-2], tensors[:, -5000:-2])

    def work(group):
        mine, rank = tensors[group.rank], group.rank
        assert group.reduce_scatter(mine).tobytes() == np.split(expected, 4)[rank].tobytes()
        strided = np.repeat(mine, 2)[::2]
        group.reduce(strided, root=1)
        assert strided.tobytes() == (expected if rank == 1 else mine).tobytes()

    four(work)


def test_exact_zeros_and_ordinary_values_cost_almost_nothing(four):
    """Convolutions and ReLUs leave most of a gradient zero on every rank, in any block."""
    random = np.random.default_rng(0)
    tensors = random.normal(size=(4, 360_000)).astype(np.float32)
    tensors *= random.random(360_000) < 0.3
    before = four.groups[0].stats().chunks
    reduced(four, tensors)
    assert four.groups[0].stats().chunks - before < 1.02 * 1000
