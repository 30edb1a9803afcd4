"""Flipped bits, and slow and dead ranks, between real processes."""

import time

import numpy as np
import pytest
from hostlib.faults.processes import hear, rank_one, tell
from support.live import Live
from support.waiting import until

import netsum

SUMMING = """
    import sys, numpy as np, netsum
    values = np.arange(100_000, dtype=np.int32)
    try:
        with netsum.join() as group:
            total = group.all_reduce(values * (group.rank + 1))
            sys.stdout.write(f"{(total == 3 * values).all()} {group.stats().corrupt}\\n")
    except netsum.CorruptionError as error:
        sys.stdout.write(f"{error}\\n")
        sys.exit(1)
"""


def test_bits_flipped_on_links_are_redone(cli):
    """A fifth of a packet this short is header. Many chunks get two flips, or more."""
    done = cli("run", "-n", 2, "--words", 32, "--corrupt", "10%", "--", cli.script(SUMMING))
    right, caught = zip(*map(str.split, done.stdout.splitlines()), strict=True)
    assert right == ("True", "True") and "0" not in caught


def test_links_that_damage_every_packet_raise_corruption_error(cli):
    flags = ("-n", 2, "--job", "noisy", "--corrupt", "100%")
    lines = sorted(cli("run", *flags, "--", cli.script(SUMMING), status=1).stdout.splitlines())
    assert len(lines) == 2
    for rank, line in enumerate(lines):
        assert line.startswith(f"job 'noisy', rank {rank}: chunks keep failing their check")


@pytest.mark.parametrize("register", ["w32_00000", "slot_check"])
def test_a_bit_flipped_in_a_slot_is_redone(live, job, register):
    late = """
        with join() as group:
            input()
            print(group.all_reduce(20), group.stats().corrupt)
    """
    device, address = live.switch.device, live.controller.address
    with rank_one(job, address, late) as peer, netsum.join(job, 0, 2, address) as group:
        work = group.all_reduce(1, async_op=True)
        until(lambda: any(device.registers("slot_bitmap")))
        device.flip(register, device.registers("slot_bitmap").index(1), 3)
        tell(peer)
        assert (work.wait(), group.stats().corrupt, hear(peer)) == (21, 1, "21 1")


def test_a_slow_rank_is_waited_for_and_named_and_a_dead_one_is_reported_in_five_seconds(job):
    slow = """
        import ctypes
        group = join()
        ctypes.PyDLL(None).sleep(4)  # holds the GIL for longer than a dead rank is given
        group.all_reduce(np.arange(10_000))
        input()
    """
    with (
        Live(lease_seconds=10) as live,
        rank_one(job, live.controller.address, slow) as peer,
        netsum.join(job, 0, 2, live.controller.address) as group,
    ):
        np.testing.assert_array_equal(group.all_reduce(np.arange(10_000)), 2 * np.arange(10_000))
        until(lambda: live.client.job(job).job.straggler == 1)
        peer.kill()
        died = time.monotonic()
        with pytest.raises(netsum.PeerLostError, match="rank 1 stopped answering"):
            group.barrier()
        assert time.monotonic() - died < 5
