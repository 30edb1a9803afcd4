"""A small sum of floats takes a short cut once it is repeated, and must behave as the first did."""

import os
import signal
import threading

import numpy as np
import pytest
from support.ranks import ThreadedJob

import netsum


def ones():
    return np.ones(4, np.float32)


@pytest.fixture
def pair(controller):
    with ThreadedJob(controller, 2) as job:
        job(lambda group: group.all_reduce(ones()))
        yield job


@pytest.mark.parametrize("op", ["sum", "avg"])
@pytest.mark.parametrize(
    ("dtype", "size"), [("f2", 128), ("f4", 1), ("f4", 64), ("f8", 32), ("c8", 32), (">f4", 3)]
)
def test_every_repeat_gives_the_sum_in_rank_order(four, dtype, size, op):
    wide = np.result_type(dtype, np.float64)
    for seed in range(3):
        real, imaginary = np.random.default_rng(seed).normal(size=(2, 4, size))
        rows = (real + 1j * imaginary if wide.kind == "c" else real).astype(dtype)
        expected = (sum(rows.astype(wide)) / (4 if op == "avg" else 1)).astype(dtype)
        four(lambda group, rows=rows: group.all_reduce(rows[group.rank], op))
        assert rows.tobytes() == expected.tobytes() * 4


def test_a_repeat_minds_the_layout_of_its_tensor(pair):
    rows = np.arange(16, dtype=np.float32).reshape(2, 8)
    pair(lambda group: group.all_reduce(rows[0, ::2] if group.rank == 0 else rows[1, :4]))
    assert rows.tolist() == [[8, 1, 11, 3, 14, 5, 17, 7], [8, 11, 14, 17, 12, 13, 14, 15]]
    with pytest.raises(ValueError, match="read-only"):
        pair.groups[0].all_reduce(np.frombuffer(bytes(16), np.float32))


def test_a_repeat_finds_a_mismatch_and_changes_nothing(pair):
    tensor = ones()
    for error in pair.errors(lambda g: g.barrier() if g.rank else g.all_reduce(tensor)):
        assert isinstance(error, netsum.MismatchError)
        assert "4 elements of float32" in str(error)
    assert np.all(tensor == 1)
    assert np.all(np.array(pair(lambda group: group.all_reduce(ones()))) == 2)


def test_a_repeat_comes_after_the_calls_in_the_background(pair):
    def work(group):
        tensor = ones()
        for _ in range(5):
            group.broadcast(np.zeros(1000), async_op=True)
        return group.all_reduce(tensor)

    assert np.all(np.array(pair(work)) == 2)


def test_a_repeat_counts_its_time(pair):
    before = pair.groups[0].stats()
    pair(lambda group: group.all_reduce(ones()))
    after = pair.groups[0].stats()
    assert after.seconds > before.seconds
    assert after.chunks == 2 * before.chunks


def test_a_repeat_waits_for_a_late_rank_and_shuts_out_signal_handlers(pair):
    def handler(*_):
        with pytest.raises(netsum.Error, match="signal handler"):
            first.all_reduce(ones())
        second.all_reduce(10 * ones(), async_op=True)

    first, second = pair.groups
    before = signal.signal(signal.SIGUSR1, handler)
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGUSR1]).start()
    try:
        assert np.all(first.all_reduce(ones()) == 11)
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_a_repeat_ends_by_its_deadline(controller):
    with ThreadedJob(controller, 2, timeout=1) as job:
        job(lambda group: group.all_reduce(ones()))
        for _ in range(2):
            with pytest.raises(netsum.DeadlineError, match="waiting for rank 1"):
                job.groups[0].all_reduce(ones())


def test_a_repeat_is_refused_once_the_group_is_closed(pair):
    pair.groups[1].close()
    with pytest.raises(netsum.Error, match="closed"):
        pair.groups[1].all_reduce(ones())
    with pytest.raises(netsum.PeerLostError, match="rank 1 left"):
        pair.groups[0].all_reduce(ones())
