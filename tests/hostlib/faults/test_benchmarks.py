"""The flip campaign at a small size, and that it and the soak can fail."""

import signal
from dataclasses import replace

import pytest
from hostlib.faults import flips
from support.simulated.scenario import Scenario, Trial

from benchmarks.soak import verdicts
from benchmarks.soak.job import Order, Report
from netsum_protocol.wire import HEADER_BYTES, Header, Kind


def test_damage_gives_no_wrong_sum():
    outcome = flips.campaign(9500, chunks=100)
    assert (outcome.wrong, outcome.unfinished) == ([], [])
    assert outcome.jobs > len(flips.SETTINGS) and outcome.caught > 300
    assert all(outcome.flips[place] > 100 for place in flips.PLACES)


def test_without_the_check_they_do(tmp_path):
    assert flips.campaign(500, chunks=100, lib=flips.engine_without_check(tmp_path)).wrong


@pytest.mark.parametrize("bits", [(31, 31), (31, 30), (31, 31, 31, 31)])
def test_flips_of_high_bits_do_not_cancel(bits):
    trial = Trial(Scenario(jobs=(2,), chunks=10, first_seq=0))
    link, untouched = trial.cluster.hosts[0].uplink, [True]
    deliver = link.deliver

    def damage(datagram):
        damaged = bytearray(datagram)
        if Header.unpack(datagram).kind == Kind.CONTRIBUTION and untouched and untouched.pop():
            for word, bit in enumerate(bits):
                damaged[HEADER_BYTES + 4 * word] ^= 1 << bit - 24
        deliver(bytes(damaged))

    link.deliver = damage
    assert trial.cluster.finish(trial.ranks)
    assert trial.total("corrupt") and flips.is_right(trial.workloads[0], trial.ranks)


HEALTHY = Order("j", 0, 2, 1)
DOOMED = replace(HEALTHY, victims=(1,), signal=signal.SIGKILL)


@pytest.mark.parametrize(
    ("order", "first", "verdict"),
    [
        (HEALTHY, Report(0), []),
        (DOOMED, Report(0, error="PeerLostError", blamed=(1,)), []),
        (HEALTHY, Report(0, wrong=1), ["wrong sum"]),
        (HEALTHY, Report(0, error="DeadlineError"), ["hang"]),
        (HEALTHY, Report(0, error="PeerLostError", blamed=(1,)), ["wrong ending"]),
        (DOOMED, Report(0, error="PeerLostError", blamed=(0,)), ["wrong ending"]),
        (DOOMED, Report(0), ["wrong ending"]),
        (HEALTHY, Report(1), ["crash"]),
    ],
)
def test_the_soak_judges_a_job(order, first, verdict):
    lines = verdicts.of_job(order, [first, Report(1)])
    assert [line.partition(":")[0] for line in lines] == verdict


def test_the_soak_tells_a_leak_from_a_cache_that_fills():
    assert not list(verdicts.of_memory("switch", [min(t, 50) * 10**6 for t in range(300)]))
    assert list(verdicts.of_memory("switch", [t * 30_000 for t in range(300)]))


def test_the_soak_sees_a_job_that_never_left(live):
    ranks = live.start("left-behind")
    ranks[0].send(ranks[0].membership.first_seq)
    assert len(list(verdicts.of_idle_fabric(live.client.status()))) == 2
    live.leave(ranks)
