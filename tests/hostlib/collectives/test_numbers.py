"""The table in docs/numbers.md, row by row."""

from fractions import Fraction

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo
from support.ranks import ThreadedJob

FLOATS = [np.float16, bfloat16, np.float32, np.float64]
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
SMALL, LONG = 5, 40_001


def reduced(job, tensors, op="sum"):
    """The result, once it is seen to be the same bytes on every rank."""
    results = job(lambda group: group.all_reduce(tensors[group.rank].copy(), op))
    assert len({result.tobytes() for result in results}) == 1
    return results[0]


def floats(ranks, length, dtype, spread=3):
    rng = np.random.default_rng(length)
    scales = np.repeat(10.0 ** rng.uniform(-spread, spread, length // 256 + 1), 256)[:length]
    return (rng.standard_normal((ranks, length)) * scales).astype(dtype)


def block_largest(tensors):
    largest = np.abs(tensors.astype(np.float64)).max(axis=0)
    return np.repeat(np.maximum.reduceat(largest, range(0, len(largest), 256)), 256)[: len(largest)]


def assert_within(result, tensors, bits, divisor=1):
    true = tensors.astype(np.longdouble).sum(axis=0) / divisor
    info = finfo(result.dtype)
    bound = len(tensors) ** 2 * 2.0**-bits * block_largest(tensors) / divisor
    rounding = (np.abs(true) + bound) * float(info.eps) / 2 + float(info.smallest_subnormal) / 2
    assert np.all(np.abs(result.astype(np.longdouble) - true) <= bound + rounding)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", ["sum", "avg"])
def test_floats_are_within_the_bound(four, dtype, op):
    tensors = floats(4, LONG, dtype)
    bits = 54 if dtype == np.float64 else 30
    assert_within(reduced(four, tensors, op), tensors, bits, 4 if op == "avg" else 1)


@pytest.mark.parametrize("ranks", [2, 3, 7, 32])
def test_the_largest_and_smallest_floats_neither_overflow_nor_vanish(controller, ranks):
    with ThreadedJob(controller, ranks) as job:
        for dtype in FLOATS:
            info = finfo(dtype)
            edges = np.array([info.max, -info.max, info.smallest_subnormal], dtype)
            tensors = np.tile(np.repeat(edges, 256), (ranks, 1))
            assert reduced(job, tensors, "avg").tobytes() == tensors[0].tobytes()


def test_several_segments(four):
    tensors = floats(4, 2_300_007, np.float32)
    assert_within(reduced(four, tensors), tensors, 30)


def test_high_precision_keeps_small_values_beside_large_ones(controller):
    tensors = floats(3, LONG, np.float32, spread=0)
    tensors[:, ::256] = 1e7
    with ThreadedJob(controller, 3, precision="high") as job:
        assert_within(reduced(job, tensors), tensors, 54)


@pytest.mark.parametrize("ranks", [2, 5, 32])
def test_half_precision_is_bounded_and_half_the_bytes(controller, ranks):
    with ThreadedJob(controller, ranks, precision="half") as job:
        for dtype in FLOATS[:3]:
            tensors = floats(ranks, LONG, dtype, spread=2)
            assert_within(reduced(job, tensors), tensors, 13)
        stats = job.groups[0].stats()
        assert stats.chunks < 0.6 * 3 * LONG / 360  # one word an element would be 1.0


def test_half_precision_is_unbiased_and_repeatable(controller):
    tensors = np.full((2, 256 * 400), 1e-5, np.float32)
    tensors[:, ::256] = 1
    runs = []
    for _ in range(2):
        with ThreadedJob(controller, 2, precision="half") as job:
            runs.append([reduced(job, tensors), reduced(job, tensors)])
    assert np.array_equal(runs[0], runs[1])
    assert not np.array_equal(*runs[0])
    assert runs[0][0].reshape(-1, 256)[:, 1:].mean() == pytest.approx(2e-5, rel=0.03)


def test_a_small_average_does_not_overflow(four):
    assert np.all(reduced(four, np.full((4, 3), 1.5e308), "avg") == 1.5e308)


def test_a_thread_that_flushes_tiny_floats_gets_the_same_bytes(controller):
    torch = pytest.importorskip("torch")
    tensors = np.full((2, 1000), 1e-40, np.float32)

    def work(group):
        tensor = tensors[group.rank].copy()
        torch.set_flush_denormal(group.rank == 1)
        return group.all_reduce(tensor).tobytes()

    with ThreadedJob(controller, 2) as job:
        assert set(job(work)) == {tensors.sum(axis=0).tobytes()}


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_small_tensor_has_no_block_scale(four, dtype):
    tensors = np.array([[3e4 / (r + 2), 1e-4 * r, -r] for r in range(4)]).astype(dtype)
    true = [float(sum(map(Fraction, column.astype(float)))) for column in tensors.T]
    assert reduced(four, tensors).tobytes() == np.array(true).astype(dtype).tobytes()


@pytest.mark.parametrize("length", [SMALL, LONG])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_are_exact_and_wrap(four, dtype, length):
    info = np.iinfo(dtype)
    tensors = np.random.default_rng(1).integers(info.min, info.max, (4, length), dtype, True)
    assert np.array_equal(reduced(four, tensors), tensors.sum(axis=0, dtype=dtype))
    assert np.array_equal(reduced(four, tensors, "max"), tensors.max(axis=0))
    assert np.array_equal(reduced(four, tensors, "min"), tensors.min(axis=0))


@pytest.mark.parametrize("length", [SMALL, LONG])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_the_average_of_integers_is_truncated_toward_zero(four, dtype, length):
    info, room = np.iinfo(dtype), 4 if np.dtype(dtype).itemsize == 8 else 1
    least, most = info.min // room, info.max // room
    tensors = np.random.default_rng(3).integers(least, most, (4, length), dtype, True)
    totals = tensors.astype(object).sum(axis=0)
    expected = [total // 4 if total >= 0 else -(-total // 4) for total in totals]
    assert reduced(four, tensors, "avg").tolist() == expected


@pytest.mark.parametrize(("largest", "words"), [(2**29 - 1, 1), (2**29, 2), (2**58, 3)])
def test_integers_take_only_the_words_that_their_size_needs(four, largest, words):
    tensors = np.tile([largest, ~largest], (4, 18_000))
    before = four.groups[0].stats()
    assert np.array_equal(reduced(four, tensors), 4 * tensors[0])
    after = four.groups[0].stats()
    assert (after.chunks - before.chunks, after.corrupt) == (1 + 100 * words, 0)


def test_int64_near_two_to_the_forty(four):
    tensors = 2**40 + np.arange(4 * LONG).reshape(4, LONG)
    assert np.array_equal(reduced(four, tensors), tensors.sum(axis=0))


@pytest.mark.parametrize("length", [SMALL, LONG])
def test_bools(four, length):
    tensors = np.random.default_rng(2).random((4, length)) < 0.4
    assert reduced(four, tensors).tobytes() == tensors.any(axis=0).tobytes()
    assert reduced(four, tensors, "max").tobytes() == tensors.any(axis=0).tobytes()
    assert reduced(four, tensors, "min").tobytes() == tensors.all(axis=0).tobytes()


@pytest.mark.parametrize("length", [SMALL, LONG])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", ["max", "min"])
def test_max_and_min_of_floats_are_exact(four, op, dtype, length):
    tensors = floats(4, length, dtype)
    tensors[1, :3] = [np.nan, np.inf, -np.inf]
    expected = getattr(tensors.astype(float), op)(axis=0)
    assert np.array_equal(reduced(four, tensors, op).astype(float), expected, equal_nan=True)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("length", "at"), [(5, 0), (LONG, 254), (LONG, LONG - 5)])
def test_inf_and_nan_stay_in_their_elements(controller, dtype, length, at):
    tensors = np.ones((2, length), dtype)
    tensors[:, at : at + 5] = [[1, np.inf, np.inf, np.nan, 2], [1, 1, -np.inf, 1, 3]]
    expected = np.full(length, 2.0)
    expected[at : at + 5] = [2, np.inf, np.nan, np.nan, 5]
    with ThreadedJob(controller, 2) as job:
        assert np.array_equal(reduced(job, tensors).astype(float), expected, equal_nan=True)
        assert np.array_equal(reduced(job, -tensors).astype(float), -expected, equal_nan=True)
        assert np.all(reduced(job, np.ones((2, length), dtype)) == 2)


@pytest.mark.parametrize("length", [SMALL, LONG])
def test_avg_divides_before_the_final_rounding(four, length):
    tensors = np.full((4, length), 30000, np.float16)
    assert np.all(reduced(four, tensors, "avg") == 30000)
    assert np.all(reduced(four, tensors, "sum") == np.inf)


@pytest.mark.parametrize("length", [SMALL, LONG])
def test_complex(four, length):
    real = np.arange(4.0 * length).reshape(4, length)
    tensors = (real - 2j * real[:, ::-1]).astype(np.complex64)
    assert np.array_equal(reduced(four, tensors), tensors.sum(axis=0))


def test_blocks_that_are_zero_everywhere_are_not_sent(four):
    tensors = np.zeros((4, 1_000_003), np.float32)
    tensors[1] = -0.0
    tensors[:, 70_000:70_010] = tensors[2, -1] = 1.5
    before = four.groups[0].stats().bytes_sent
    assert np.array_equal(reduced(four, tensors), tensors.sum(axis=0))
    assert four.groups[0].stats().bytes_sent - before < tensors[0].nbytes / 50


def test_a_hosts_partial_sums_travel_in_one_word_and_keep_the_bounds(four):
    tensors = floats(8, LONG, np.float32, spread=30).astype(np.float64).reshape(4, 2, -1).sum(1)
    tensors[:, :256] = np.finfo(np.float32).max * np.array([[2.0], [3], [-1], [4]])

    def work(group):
        call = group._check.all_reduce(tensors[group.rank].copy())
        call.narrow, before = True, group.stats().bytes_sent
        group._backend.call(call)
        return call.outputs[0], group.stats().bytes_sent - before

    for result, sent in four(work):
        assert_within(result, tensors, 30)
        assert np.all(np.abs(result - tensors.sum(0)) <= 2.0**-16 * np.abs(tensors).sum(0))
        assert sent < 6 * LONG
