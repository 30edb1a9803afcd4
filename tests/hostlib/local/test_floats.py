"""The floats of docs/numbers.md, in shared memory."""

import ml_dtypes
import numpy as np
import pytest
from support.ranks import ThreadedJob

NARROW = [np.float16, ml_dtypes.bfloat16, np.float32]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(scope="module", params=[2, 3, 4, 9])
def job(request):
    with ThreadedJob("", request.param) as job:
        yield job


def any_bits(ranks, dtype, size=30_000):
    """Inf, NaN, the tiny and the huge. Half of the elements are close to rank 0's, or cancel it."""
    random, width = np.random.default_rng(ranks), np.dtype(dtype).itemsize
    bits = random.integers(0, 256**width, (ranks, size), f"u{width}")
    bits[:, ::2] = bits[0, ::2] ^ (bits[:, ::2] & (256**width // 2 + 1023))
    return bits.view(dtype)


def rounded_once(wide, dtype):
    """ml_dtypes rounds by way of float32, so the last bit there must say whether any were lost."""
    if dtype != ml_dtypes.bfloat16:
        return wide.astype(dtype)
    near = wide.astype(np.float32)
    bits = near.view(np.uint32) - (np.abs(near) > np.abs(wide))
    return (bits | (near != wide)).view(np.float32).astype(dtype)


def combined(job, every, op):
    results = job(lambda group: group.all_reduce(every[group.rank].copy(), op))
    assert len({result.tobytes() for result in results}) == 1
    return results[0]


def same_bytes(found, wanted):
    wanted = np.where(np.isnan(wanted), np.array(np.nan, wanted.dtype), wanted)
    return found.tobytes() == wanted.tobytes()


@pytest.mark.parametrize("op", ["sum", "avg"])
@pytest.mark.parametrize("dtype", NARROW)
def test_a_sum_is_that_of_float64_in_rank_order_rounded_once(job, dtype, op):
    every = any_bits(len(job.groups), dtype)
    total = np.add.accumulate(every.astype(np.float64))[-1]
    wanted = rounded_once(total / len(every) if op == "avg" else total, dtype)
    assert same_bytes(combined(job, every, op), wanted)
    assert same_bytes(combined(job, every[:, :9], op), wanted[:9])


@pytest.mark.parametrize("dtype", [*NARROW, np.float64])
def test_max_and_min_are_exact(job, dtype):
    every = any_bits(len(job.groups), dtype, 3000)
    wide = every.astype(np.float64)
    for op, wanted in (("max", wide.max(0)), ("min", wide.min(0))):
        assert np.array_equal(combined(job, every, op).astype(np.float64), wanted, equal_nan=True)


def test_float64_overflows_only_if_the_result_does(three):
    huge = np.finfo(np.float64).max
    every = np.array([[huge, huge, np.inf, 0.1], [huge, huge, -np.inf, 0.2], [-huge, huge, 0, 0.3]])
    assert same_bytes(
        combined(three, every, "sum"), np.array([huge, np.inf, np.nan, 0.1 + 0.2 + 0.3])
    )
    assert combined(three, every / [1, 2, 1, 1], "avg")[1] == pytest.approx(huge / 2)


@pytest.mark.parametrize("dtype", [*NARROW, np.float64])
def test_nan_wins_and_minus_zero_is_below_zero(three, dtype):
    every = np.array([[1, -0.0, -np.inf], [-np.nan, 0.0, -2], [np.inf, -0.0, -3]]).astype(dtype)
    assert same_bytes(combined(three, every, "max"), np.array([np.nan, 0.0, -2]).astype(dtype))
    wanted = np.array([np.nan, -0.0, -np.inf]).astype(dtype)
    assert same_bytes(combined(three, every, "min"), wanted)
