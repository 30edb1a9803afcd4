"""Baseline policies, dedicated reducers and queue rules, as the switch gets them."""

import pytest
from controller.core.rig import WIRING, Rig, build_without, total_of

from netsum_controller import InvalidError, Topology, policies
from netsum_protocol import wire


def table(rig, name):
    return {
        key.match: dict(call.params) for key, call in rig.entries(()).items() if key.table == name
    }


def test_atp_sends_a_full_sum_to_its_reducer_until_the_policy_changes():
    rig = Rig(policy=policies.create("fcfs", {"atp": True, "reminder": 0.25}))
    ranks = rig.start("a")
    assert ranks[0].membership.reminder_seconds == 0.25
    ((_, header, words),) = rig.send(ranks[0], 1) + rig.send(ranks[1], 1)
    assert (header.kind, header.bitmap, words) == (wire.Kind.PARTIAL, 3, total_of(2, 1))
    assert len(rig.taken()) == 1
    rig.core.set_policy(policies.create("fcfs"), rig.now)
    rig.tick()
    assert (rig.renew(ranks[0]).reminder_seconds, rig.taken()) == (0, set())
    assert (rig.summed(ranks, [2]), table(rig, "baselines")) == (1, {})


@pytest.mark.parametrize(("contest", "preempted"), [("priority", 0), ("always", 1)])
def test_the_contest_decides_between_equals(contest, preempted):
    rig = Rig(policy=policies.create("preempt", {"tracker": False, "contest": contest}), slots=1)
    first, second = rig.start("first"), rig.start("second")
    rig.send(first[0], 1)
    rig.send(second[0], 2)
    assert rig.job("first").preempted == preempted


def test_a_build_with_no_baselines_refuses_them_and_runs_the_rest():
    build = build_without("baselines", "lanes", "parents", "trunks", "queues", "shedding")
    atp = policies.create("fcfs", {"atp": True})
    with pytest.raises(InvalidError, match="no `baselines` table"):
        Rig(build=build, policy=atp)
    rig = Rig(build=build)
    with pytest.raises(InvalidError, match="no `baselines` table"):
        rig.core.set_policy(atp, rig.now)
    assert rig.summed(rig.start("a"), range(4)) == 4


def test_a_server_is_waited_for_and_has_a_route_but_no_part_in_the_sum():
    rig = Rig()
    first = rig.join("a", 0, 2, servers=1)
    with pytest.raises(InvalidError, match="0 servers, but rank 0 gave 1"):
        rig.join("a", 1, 2)
    rig.join("a", 1, 2, servers=1)
    assert rig.status().waiting[0].reason == "waiting for rank 2"
    rig.join("a", 2, 2, servers=1)
    assert (first.membership.servers, rig.job("a").world_size) == (1, 2)
    admitted = sorted(
        (entry["rank_bit"], entry["full"]) for entry in table(rig, "members").values()
    )
    assert (admitted, len(table(rig, "addresses"))) == ([(0, 3), (1, 3), (2, 3)], 3)
    with pytest.raises(InvalidError, match="at most 32 of both"):
        rig.join("b", 0, 32, servers=1)


def test_front_layers_get_higher_queues_and_control_packets_are_shed_last():
    switches = [WIRING.model_copy(update={"queue": 64})]
    rig = Rig(Topology(switches=switches))
    queues = {match[0][1]: entry["priority"] for match, entry in table(rig, "queues").items()}
    assert [queues.get(term, 0) for term in (0, 4, 8, 40, wire.HEARTBEAT_LAYER)] == [0, 1, 2, 6, 7]
    shed = {wire.TrafficClass(kind[1]).name: depth[1] for kind, depth in table(rig, "shedding")}
    assert shed == {"RELIABLE": 60, "ORDINARY": 60}
    rig.link.updates.clear()
    rig.core.resync()
    assert rig.link.updates == []
    plain = Rig(Topology(switches=switches, layer_queues=False, selective_dropping=False))
    assert plain.entries(()) == {}
