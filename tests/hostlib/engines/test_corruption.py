"""Faults that last: a slot with a stuck bit is gone round, and a broken link stops the job."""

from dataclasses import replace

import pytest
from support.simulated import scapy_lib
from support.simulated.network import SECOND, Faults
from support.simulated.scenario import Scenario, Trial

from netsum.native import lib
from netsum_protocol import wire
from netsum_protocol.wire import State

ENGINES = pytest.mark.parametrize("engine", [lib, scapy_lib], ids=["native", "scapy"])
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


def damage(link, heartbeats, words):
    """Flips a bit of the check in each heartbeat, or in each other packet, or both."""
    deliver = link.deliver

    def damaged(datagram):
        header = wire.Header.unpack(datagram)
        flip = heartbeats() if header.kind == wire.Kind.HEARTBEAT else words
        deliver(header._replace(check=header.check ^ flip).pack() + datagram[wire.HEADER_BYTES :])

    link.deliver = damaged


@ENGINES
@pytest.mark.parametrize("heartbeats", [False, True], ids=["words", "heartbeats too"])
def test_either_engine_finds_damage_beyond_repair(engine, heartbeats):
    trial = Trial(Scenario(jobs=(2,), chunks=4, skew=0), lib=engine)
    damage(trial.cluster.hosts[1].downlink, lambda: heartbeats, words=True)
    trial.cluster.clock.run(8 * SECOND)
    assert trial.ranks[1].health.state == State.CORRUPT


@ENGINES
def test_a_path_that_lets_only_damaged_heartbeats_through_is_corrupt(engine):
    trial = Trial(Scenario(jobs=(2,), chunks=4, skew=0), lib=engine)
    link = trial.cluster.hosts[1].downlink
    deliver = link.deliver
    link.deliver = lambda d: wire.Header.unpack(d).kind == wire.Kind.HEARTBEAT and deliver(d)
    damage(link, lambda: True, words=False)
    trial.cluster.clock.run(8 * SECOND)
    assert trial.ranks[1].health.state == State.CORRUPT


@ENGINES
def test_damaged_heartbeats_do_not_add_up_while_a_late_rank_is_awaited(engine):
    """Of every three seconds, two have only damaged heartbeats."""
    trial = Trial(Scenario(jobs=(2,), chunks=4, skew=0), lib=engine)
    clock = trial.cluster.clock
    damage(trial.cluster.hosts[0].downlink, lambda: clock.now // SECOND % 3 > 0, words=False)
    trial.ranks[1].pause()
    clock.run(15 * SECOND)
    assert (trial.ranks[0].result, trial.ranks[0].health.state) == (None, State.RUNNING)


def test_failed_checks_explain_a_stall_before_they_are_beyond_repair():
    """A call whose deadline comes first is named by this."""
    trial = Trial(Scenario(jobs=(2,), chunks=40, skew=0))
    damage(trial.cluster.hosts[1].downlink, lambda: False, words=True)
    trial.cluster.clock.run(SECOND)
    assert trial.ranks[1].health.state == State.RUNNING
    assert [bool(rank.health.corrupt) for rank in trial.ranks] == [False, True]


def test_passing_faults_never_add_up_to_a_stop():
    trial = Trial(replace(STAR, skew=4 * SECOND, faults=Faults(corruption=0.3))).verify()
    assert trial.total("corrupt") > 100
