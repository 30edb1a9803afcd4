"""Faults that last: a slot with a stuck bit is gone round, and a broken link stops the job."""

from dataclasses import replace

import pytest
from support.simulated.network import SECOND, Faults
from support.simulated.scenario import Scenario, Trial

from netsum.native import lib
from netsum_protocol import wire
from netsum_protocol.wire import State

STAR = Scenario(chunks=200, slots=32, ring=32, first_seq=0)
RACKS = replace(STAR, leaves=(0, 1), spines=1)


@pytest.mark.parametrize(
    ("scenario", "switch"), [(STAR, "leaf0"), (RACKS, "leaf1"), (RACKS, "spine0")]
)
def test_a_stuck_slot_is_gone_round_and_its_seqs_are_reported(scenario, switch):
    trial = Trial(scenario)
    trial.cluster.switches[switch].device.stick("slot_check", 5, 0x5A5A5A5A)
    assert trial.cluster.finish(trial.ranks)
    assert len({rank.result for rank in trial.ranks}) == 1
    trial.workloads[0].check(trial.ranks[0].result)
    for counters in (rank.counters for rank in trial.ranks):
        assert 4 <= counters.bad_sums <= lib.NS_BAD_SEQS
        assert {seq % 32 for seq in counters.bad_seq[0 : counters.bad_sums]} == {5}


@pytest.mark.parametrize("scenario", [STAR, RACKS], ids=["star", "racks"])
@pytest.mark.parametrize("direction", ["uplink", "downlink"])
def test_a_link_that_damages_every_payload_stops_every_rank_as_corrupt(scenario, direction):
    trial = Trial(scenario)
    link = getattr(trial.cluster.hosts[3], direction)
    deliver = link.deliver
    link.deliver = lambda d: deliver(d[:-1] + bytes([d[-1] ^ (len(d) > wire.HEADER_BYTES)]))
    assert trial.cluster.finish(trial.ranks, limit=10 * SECOND)
    assert {(rank.result, rank.health.state) for rank in trial.ranks} == {(None, State.CORRUPT)}
    # Rank 3 is the second of the second rack.
    culprit = (1, 0b10) if scenario.spines else (0, 0b1000)
    assert {(rank.health.blame_rack, rank.health.blame) for rank in trial.ranks} == {culprit}


def test_passing_faults_never_add_up_to_a_stop():
    trial = Trial(replace(STAR, skew=4 * SECOND, faults=Faults(corruption=0.3))).verify()
    assert trial.total("corrupt") > 100
