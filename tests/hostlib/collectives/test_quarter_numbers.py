"""What docs/numbers.md says of quarter precision, on the codec alone, which allows many steps."""

import numpy as np
import pytest
from support.simulated.quarter import block_norms

from benchmarks import quarter_error
from benchmarks.quarter_error import error, quarter_sum
from netsum.native import ffi
from netsum.native.build import library
from netsum_cc import Library

FLOAT32 = np.finfo(np.float32)


def normal(ranks, size=2048, seed=0):
    return np.random.default_rng(seed).standard_normal((ranks, size), np.float32)


def awkward(ranks, seed=0):
    """A block each: normal, heavy tails, one rank that dwarfs the rest, constant, and one value."""
    rows = normal(ranks, 5 * 256, seed).reshape(ranks, 5, 256)
    rows[:, 1] **= 5
    rows[0, 2] *= 1000
    rows[:, 3], rows[:, 4, 1:] = 1, 0
    return rows.reshape(ranks, -1)


@pytest.mark.parametrize(
    ("ranks", "alone", "with_feedback"),
    [
        (2, 0.018, 0.015),
        (8, 0.074, 0.063),
        (32, 0.39, 0.235),
        (43, 0.0016, 0.0016),
        (1024, 0.044, 0.035),
    ],
)
def test_the_error_by_the_number_of_ranks(ranks, alone, with_feedback):
    steps = [normal(ranks, seed=step) for step in range(3)]
    assert [error(steps, False), error(steps, True)] == pytest.approx(
        [alone, with_feedback], rel=0.1
    )


@pytest.mark.parametrize("ranks", [3, 16, 43])
def test_without_feedback_the_mean_of_many_sums_is_the_true_sum(ranks):
    rows, steps = awkward(ranks), 500
    found = np.array([quarter_sum(rows, seed) for seed in range(steps)]) - rows.sum(0, np.float64)
    deviations = found.mean(0) / found.std(0) * steps**0.5
    assert np.abs(deviations).max() < 4.5 and deviations.std() < 1.1
    # Clipping would shrink the sum, by too little to show in any one element.
    along = (found * rows.sum(0)).reshape(steps, 5, 256).sum(2)
    assert (np.abs(along.mean(0)) < 4 * along.std(0) / steps**0.5).all()


@pytest.mark.parametrize(("ranks", "steps"), [(2, 2000), (8, 2000), (42, 1000), (1024, 20)])
def test_feedback_stays_small_and_is_all_that_the_sum_over_steps_lacks(ranks, steps):
    rows = awkward(ranks)
    feedback, arrived = np.zeros_like(rows), np.zeros(rows.shape[1])
    largest = np.max([block_norms(row) for row in rows], axis=0)[::256]
    for seed in range(steps):
        arrived += quarter_sum(rows, seed, feedback)
        assert (np.linalg.norm(feedback.reshape(ranks, 5, 256), axis=2) < 0.6 * largest).all()
    lacking = steps * rows.sum(0, np.float64) - arrived
    assert (block_norms(lacking - feedback.sum(0))[::256] < 1e-6 * ranks * steps * largest).all()


def test_noise_on_zeros_cancels_and_a_block_that_falls_silent_is_zero_again():
    rows = normal(8, 512)
    rows[:, 200:] = 0
    feedback = np.zeros_like(rows)
    results = np.array([quarter_sum(rows * (step < 100), step, feedback) for step in range(160)])
    assert results[0, 200:256].any() and not results[:, 256:].any()
    assert np.abs(results[:, 200:].sum(0)).max() < 1e-4
    assert not results[108:].any() and not feedback.any()


def test_with_feedback_adam_does_not_wander_where_the_gradient_is_zero():
    def distance(feedback):
        mean = square = weights = 0
        for step in range(1, 401):
            rows = normal(8, 256, step)
            rows[:, 200:] = 0
            noise = quarter_sum(rows, step, feedback)[200:]
            mean, square = 0.9 * mean + 0.1 * noise, 0.999 * square + 0.001 * noise**2
            weights -= mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
        return weights.std()

    assert distance(np.zeros((8, 256), np.float32)) < 4 < 15 < distance(None)


def test_ranks_with_nothing_to_send_add_no_error_and_owe_nothing():
    rows = normal(32)
    rows[1:] = 0
    feedback = np.zeros_like(rows)
    for seed in range(5):
        quarter_sum(rows, seed, feedback)
    assert not feedback[1:].any() and np.linalg.norm(feedback) < 0.25 * np.linalg.norm(rows)


def test_an_input_that_cancels_its_feedback_uses_it_up():
    rows = normal(2)
    feedback = -rows
    assert not quarter_sum(rows, 0, feedback).any() and not feedback.any()


@pytest.mark.parametrize("exponent", [-140, -126, -110, -41, 39, 110, 123])
def test_the_error_is_the_same_share_at_any_magnitude(exponent):
    rows = np.ldexp(normal(4), exponent)
    feedback, true = np.zeros_like(rows), rows.sum(0, np.float64)
    lacking = true - quarter_sum(rows, 0, feedback)
    assert 0.025 < np.linalg.norm(lacking) / np.linalg.norm(true) < 0.035
    assert np.linalg.norm(lacking - feedback.sum(0, np.float64)) < 0.05 * np.linalg.norm(lacking)


@pytest.mark.parametrize("ranks", [2, 42])
def test_the_largest_floats_leave_finite_feedback_and_make_no_nan(ranks):
    rows = np.sign(normal(ranks)) * FLOAT32.max
    feedback = rows.copy()
    for seed in range(3):
        assert not np.isnan(quarter_sum(rows, seed, feedback)).any()
        assert np.isfinite(feedback).all()


def test_float16_overflows_only_in_its_result():
    rows = np.full((4, 256), 40_000, np.float16)
    assert (quarter_sum(rows, 0) == np.inf).all()
    assert quarter_sum(rows, 0, divisor=4) == pytest.approx(rows[0], rel=0.05)


def test_a_processor_with_other_vectors_gets_the_same_bytes(tmp_path, monkeypatch):
    def outcomes():
        for rows in (awkward(7), awkward(50), np.ldexp(awkward(2), -135)):
            feedback = rows / 9
            yield quarter_sum(rows, 1, feedback).tobytes(), feedback.tobytes()

    shipped, whole = list(outcomes()), library()
    wanted = (".h", "codec/quarter.c", "codec/floats.c")
    sources = {name: text for name, text in whole.sources.items() if name.endswith(wanted)}
    plain = Library("plain", sources, (*whole.flags, "-O0", "-Dtarget_clones(...)=unused"))
    monkeypatch.setattr(quarter_error, "lib", ffi.dlopen(str(plain.build(tmp_path))))
    assert list(outcomes()) == shipped
