"""One core over leaves and spines: sums, Ethernet, failures and restarts."""

from copy import deepcopy

import pytest
from controller.core.racks import Racks, leaf_spine
from controller.core.rig import WIRING, build_without, pipeline

from netsum_controller import Core, InvalidError, SwitchError, Topology, policies
from netsum_controller.server.web.metrics import Metrics
from netsum_protocol import wire
from netsum_protocol.v1 import controller_pb2 as pb


@pytest.mark.parametrize("bridged", [(), ("hosts", "trunks")])
def test_each_uplink_carries_one_share_of_one_tensor(bridged):
    rig = Racks(leaf_spine(2, 3, 2, bridged))
    rig.probe(0.2)
    ranks = rig.start("a", 5, on=[2, 0, 3, 5, 1])
    assert ranks[0].membership.racks == [0, 1, 0, 2, 1]
    assert rig.finished(ranks, range(64)) == 64
    assert [rig.carried[f"l{n}", spine] for n in range(3) for spine in ("s0", "s1")] == [32] * 6
    assert (rig.job("a").switch_chunks, rig.status().slots.in_use) == (64, 0)
    rig.assert_ethernet_works()


def test_a_group_in_one_rack_is_a_star():
    rig = Racks()
    ranks = rig.start("a", on=[2, 3])
    assert (rig.finished(ranks, range(8)), ranks[0].membership.racks) == (8, [])
    assert (rig.carried.total(), rig.job("a").switch_chunks) == (0, 8)


def test_without_spraying_a_group_keeps_to_one_spine():
    rig = Racks(leaf_spine(spraying=False))
    assert rig.finished(rig.start("a", 4), range(8)) == 8
    assert sorted(rig.lanes().values()) == [0, 64]


def test_a_group_may_pass_32_ranks_but_a_rack_may_not():
    rig = Racks(leaf_spine(1, 2, 33))
    assert rig.finished(rig.start("a", 64, on=range(1, 65)), range(2)) == 2
    with pytest.raises(InvalidError, match="33 ranks on l0"):
        rig.start("b", 34)
    with pytest.raises(InvalidError, match="1 to 64 ranks"):
        rig.join("c", 0, 65)
    for waiter in [rig.join("d", rank, 1, on=[0, 40], servers=1) for rank in range(2)]:
        assert "servers, so it must keep to one rack" in str(waiter.error)


@pytest.mark.parametrize(("on", "level"), [([0, 1, 2, 3], "l0"), ([0, 2], "s")])
def test_an_urgent_job_preempts_at_either_level(on, level):
    rig = Racks(leaf_spine(spines=1), slots=1)
    slow = rig.start("slow", len(on), on=on, hints=pb.Hints(remaining_time=1000))
    urgent = rig.start("urgent", len(on), on=on, hints=pb.Hints(remaining_time=1))
    rig.send(slow[0], 5)
    assert [s.name[: len(level)] for s in rig.status().switches if s.slots_in_use] == [level]
    evicted = [header for _, header, _ in rig.send(urgent[0], 6)]
    assert [(h.group, h.flags) for h in evicted] == [(slow[0].membership.group, wire.Flag.EVICTED)]
    assert rig.job("slow").preempted == 1


def test_a_cut_trunk_loses_its_lanes_within_two_seconds_and_gets_them_back():
    rig = Racks(leaf_spine(3, 3, 1))
    crossing, apart = rig.start("crossing", on=[0, 1]), rig.start("apart", on=[1, 2])
    before = rig.lanes()
    assert sorted(before.values()) == [42, 43, 43]
    rig.probe(1)
    rig.cut.add(("l0", "s0"))
    assert rig.finished(crossing, range(64)) == 43
    rig.probe(0.8)
    assert rig.lanes() == before
    rig.probe(0.6)
    rig.carried.clear()
    assert rig.finished(crossing, range(64, 128)) == rig.finished(apart, range(64)) == 64
    assert [rig.carried["l0", spine] for spine in before] == [0, 32, 32]
    assert rig.carried["l2", "s0"] == 21
    status = rig.status()
    assert [(t.leaf, t.spine) for t in status.trunks if not t.up] == [("l0", "s0")]
    (trunks,) = (m.samples for m in Metrics(status).collect() if m.name == "netsum_trunk_up")
    assert [each.labels for each in trunks if not each.value] == [{"leaf": "l0", "spine": "s0"}]
    assert status.warnings == ["the trunk between l0 and s0 is down"]
    rig.assert_ethernet_works()
    rig.cut.clear()
    rig.probe(1)
    assert (rig.lanes(), rig.status().warnings) == (before, [])
    rig.assert_ethernet_works()


@pytest.mark.parametrize("slow", ["l0", "s0"])
def test_a_switch_that_is_behind_is_not_taken_for_a_failed_trunk(slow):
    rig = Racks()
    rig.start("a", 4)
    rig.probe(0.4)
    rig.links[slow].stalled = waiting = []
    rig.probe(8)
    rig.links[slow].stalled = None
    for frame in waiting:
        rig.links[slow].packet_out(frame)
    rig.probe(1)
    assert not [event.text for event in rig.core.state.events if event.subject == "switch"]


def test_a_spine_that_answers_but_passes_no_frame_loses_its_lanes_in_the_end():
    rig = Racks()
    rig.start("a", 4)
    rig.links["s0"].stalled = []
    rig.probe(11)
    assert rig.lanes() == {"s0": 0, "s1": 64}


def test_lanes_keep_to_a_spine_that_may_work_when_none_is_known_to():
    rig = Racks()
    ranks = rig.start("a", 4)
    rig.links["s0"].up = False
    rig.tick()
    rig.cut.add(("l0", "s1"))
    rig.probe(2)
    assert (rig.lanes(), rig.finished(ranks, range(8))) == ({"s0": 64, "s1": 0}, 8)
    rig.links["s0"].up = True
    rig.tick()
    rig.cut.add(("l1", "s0"))
    rig.probe(2)
    assert rig.lanes() == {"s0": 64, "s1": 0}


def test_lanes_wait_for_a_leaf_that_cannot_follow():
    rig = Racks()
    ranks = rig.start("a", 4)
    rig.links["l0"].up = rig.links["s0"].up = False
    rig.tick()
    assert rig.finished(ranks, range(8)) == 8
    rig.links["l0"].up = True
    rig.tick()
    assert (rig.lanes(), rig.finished(ranks, range(8, 16))) == ({"s0": 0, "s1": 64}, 8)


def test_ethernet_finds_a_way_where_no_spine_reaches_every_leaf():
    rig = Racks(leaf_spine(2, 3, 1))
    rig.cut |= {("l0", "s0"), ("l2", "s1")}
    rig.probe(2)
    rig.assert_ethernet_works()
    waiters = [rig.join("a", rank, on=[0, 2]) for rank in range(2)]
    assert "no spine has working trunks" in rig.status().waiting[0].reason
    rig.tick(5)
    assert isinstance(waiters[0].error, SwitchError)


def test_a_spine_restarts_empty():
    rig = Racks()
    ranks = rig.start("a", 4)
    rig.finished(ranks, range(4))
    rig.tick()
    rig.links["s0"].restart()
    rig.links["s0"].up = False
    rig.tick()
    assert (rig.lanes(), rig.finished(ranks, range(4, 8))) == ({"s0": 0, "s1": 64}, 4)
    assert [s.problem for s in rig.status().switches if not s.up] == ["s0: the link is down"]
    rig.assert_ethernet_works()
    late = rig.start("late", 4)
    rig.links["s0"].up = True
    rig.core.resync("s0")
    assert (rig.lanes(), rig.status().warnings) == ({"s0": 64, "s1": 64}, [])
    assert rig.finished(ranks, range(8, 12)) == rig.finished(late, range(4)) == 4


def test_a_leaf_that_is_out_of_reach_holds_up_only_joins_of_its_own():
    rig = Racks(leaf_spine(2, 3, 1))
    running = rig.start("running", 3)
    rig.links["l0"].up = False
    rig.tick()
    rig.probe(2)
    assert rig.finished(running, range(4)) == 4
    rig.core.set_policy(policies.create("static"), rig.now)
    assert rig.finished(rig.start("others", on=[1, 2]), range(4)) == 4
    waiters = [rig.join("waits", rank) for rank in range(2)]
    assert not (waiters[0].membership or waiters[0].error)
    rig.links["l0"].up = True
    rig.tick(1)
    assert waiters[0].membership


def test_a_dead_jobs_slots_are_swept_at_both_levels():
    rig = Racks(lease_seconds=5)
    dead = rig.start("dead", 4)
    rig.tick(3)
    rig.start("alive", 4)
    for seq in range(6):
        for rank in dead[:3]:
            rig.send(rank, seq)
    assert [s.slots_in_use for s in rig.status().switches] == [0, 6, 3, 3]
    rig.tick(3)
    assert [s.slots_in_use for s in rig.status().switches] == [0, 0, 0, 0]


def test_a_new_controller_with_the_stored_state_writes_nothing():
    rig = Racks()
    ranks = rig.start("a", 4)
    rig.finished(ranks, range(4))
    state = deepcopy(rig.core.state)
    for link in rig.links.values():
        link.updates.clear()
    rig.boot(state=state)
    assert [link.updates for link in rig.links.values()] == [[]] * 4
    assert (rig.finished(ranks, range(4, 8)), rig.job("a").switch_chunks) == (4, 8)
    with pytest.raises(InvalidError, match="'a' runs on l0, which this fabric lacks"):
        Core(pipeline(), WIRING, rig.links["l0"], state=state)


def test_a_build_with_no_lanes_serves_only_a_star():
    topology = leaf_spine()
    with pytest.raises(InvalidError, match="no `lanes` table"):
        Core(build_without("lanes"), topology, {s.name: None for s in topology.switches})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"name": "l1"}, "2 switches have the name l1"),
        ({"host": "10.9.9.9"}, "the same host"),
        ({"trunks": []}, "no trunk leads to l0"),
        ({"trunks": [{"port": 9, "to": "s7", "to_port": 0}]}, "'s7': no such switch"),
        ({"trunks": [{"port": 9, "to": "l1", "to_port": 9}]}, "not l0 and l1"),
        ({"trunks": [{"port": 1, "to": "s0", "to_port": 0}]}, "a host and a trunk"),
        ({"trunks": [{"port": n, "to": "s0", "to_port": n} for n in (8, 9)]}, "have 2 trunks"),
        ({"ports": [{"number": 1, "udp_port": 5}]}, "needs cables"),
    ],
)
def test_a_bad_topology_is_refused(changes, cause):
    first, *others = leaf_spine().model_dump()["switches"]
    with pytest.raises(ValueError, match=cause):
        Topology(switches=[first | changes, *others])
