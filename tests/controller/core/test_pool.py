"""Lent switches: whom they serve, and that they are arbitrated and counted like the home switch."""

from collections import Counter

import pytest
from controller.core.lending import HOME, Lender, PoolRig, groups_on, host_of, tables, taken
from controller.core.rig import WIRING, Rig, pipeline

from netsum_controller import RefusedError
from netsum_controller.pool import roster
from netsum_controller.pool.links import Answer, Offer
from netsum_p4runtime import p4runtime
from netsum_protocol import wire
from netsum_protocol.v1 import controller_pb2 as pb


@pytest.fixture
def rig():
    return PoolRig(first_seq=0)


class Mute:
    def send(self, order):
        pass

    def close(self, reason):
        pass


def test_a_group_starts_on_its_hosts_switches_and_the_spares_and_each_sums(rig):
    own = [rig.lend(f"w{rank}", host_of(rank), f"t{rank}") for rank in range(4)]
    spare = rig.lend("spare")
    ranks = rig.start("a", 4, tickets="t")
    hosts = [HOME, spare.offer.host, *(lender.offer.host for lender in own)]
    pools = [rank.membership.pool for rank in ranks]
    assert {switch.host for switch in pools[0].switches} == set(hosts)
    agreed = {(p.version, p.stripe, *((s.id, s.share) for s in p.switches)) for p in pools}
    assert len(agreed) == 1
    # Two spares beside four workers take 2k(n - 1) / (n^2 + kn - 2k) of the bytes.
    assert rig.shares(ranks[0])[HOME] == pytest.approx(0.6 / 2, abs=0.001)
    for n, host in enumerate(hosts):
        assert rig.summed_at(host, ranks, range(3 * n, 3 * n + 3)) == 3
    assert rig.job("a").switch_chunks == 18
    states = {state.name: state for state in rig.status().switches}
    assert (states["w1"].role, states["w1"].job, states["w1"].host) == ("worker", "a", host_of(1))
    assert (states["spare"].role, states["spare"].groups) == ("spare", 1)
    assert sum(state.share for state in states.values()) == pytest.approx(1)
    assert {part.name for part in rig.core.job_detail("a", rig.now).switches} == set(states)


def test_with_nothing_lent_the_pool_is_the_home_switch():
    rig = Rig()
    for rank in rig.start("a"):
        (home,) = rank.membership.pool.switches
        assert (home.host, home.udp_port) == (rank.request.path.host, rank.request.path.udp_port)
        assert home.id and home.share and not rank.membership.key
    assert not rig.core.get_path().wants_switches
    assert PoolRig().core.get_path().wants_switches


def test_a_hosts_switch_serves_no_other_job_or_launch(rig):
    lender = rig.lend("w0", host_of(0), "t0")
    before = rig.start("a", launch="1", rendezvous="x")
    mine = rig.start("b", tickets="t")
    thief = rig.start("c", tickets="t")
    rig.tick()
    assert rig.hosts(before[0]) == rig.hosts(thief[0]) == {HOME}
    assert groups_on(lender) == {mine[0].membership.group}


def test_a_hosts_switch_serves_only_the_groups_with_a_rank_there(rig):
    lenders = [rig.lend(f"w{rank}", host_of(rank), f"t{rank}") for rank in range(3)]
    world, pair = rig.start("a", 3, tickets="t"), rig.start("a", 2, group="pair")
    assert rig.hosts(pair[0]) == {HOME, host_of(0), host_of(1)}
    assert groups_on(lenders[2]) == {world[0].membership.group}


@pytest.mark.parametrize("ticket", ["", "t1"])
def test_a_running_group_hears_of_a_new_switch_only_once_that_holds_its_entries(rig, ticket):
    ranks = rig.start("a", tickets="t")
    holder = rig.core.holder()
    holder.update(pb.KeepRequest(renewals=[{"lease": ranks[0].lease}]), rig.now)
    first = holder.changed_limits()[ranks[0].lease].pool
    lender, resizes = rig.lend("late", host_of(1), ticket), rig.core.resizes
    lender.stalled = True
    rig.tick()
    assert not holder.resized
    lender.stalled = False
    rig.deliver()
    assert holder.resized and rig.core.resizes > resizes
    second = holder.changed_limits()[ranks[0].lease].pool
    assert second.version != first.version and second.switches[0].id == first.switches[0].id
    assert [rig.hosts(rank) for rank in ranks] == 2 * [{HOME, host_of(1)}]
    assert rig.summed_at(host_of(1), ranks, [0]) == 1


def test_a_stalled_switch_holds_up_one_join_for_a_moment_and_no_later_one(rig):
    good, stalled = rig.lend("good"), rig.lend("stalled")
    stalled.stalled = True
    _, waiters = rig.gather("a")
    rig.tick(0.25)
    assert not waiters[0].membership and rig.core.idle_until(rig.now) == rig.now
    rig.tick(0.25)
    assert {s.host for s in waiters[0].membership.pool.switches} == {HOME, good.offer.host}
    rig.tick(0.25)
    assert len(rig.start("b")[0].membership.pool.switches) == 2


@pytest.mark.parametrize("fields", [{"servers": 1}, {"behind_nat": True}, {"world_size": 1}])
def test_some_groups_stay_on_the_home_switch(rig, fields):
    lender = rig.lend("spare")
    assert rig.hosts(rig.start("a", **fields)[0]) == {HOME}
    assert not groups_on(lender)


def test_a_switch_that_the_ranks_cannot_use_is_left_out(rig):
    rig.lend("on loopback", "127.0.0.1")
    rig.lend("small", udp_ports=(9000, 9001))
    assert rig.hosts(rig.start("a", 3)[0]) == {HOME}


def test_a_policy_gives_every_switch_the_same_pages_and_preempts_on_each():
    rig = PoolRig(first_seq=0, slots=32)
    spare = rig.lend("spare")
    patient, urgent = rig.start("patient"), rig.start("urgent")
    for job, priority in (("patient", "10"), ("urgent", "200")):
        rig.core.update_job(job, {"priority": priority}, rig.now)
    rig.deliver()
    assert tables(spare, "pages") == {k: v for k, v in rig.entries().items() if k.table == "pages"}
    rig.via = spare.offer.host
    for seq in range(128):
        rig.send(patient[0], seq)
    before = rig.job("patient").preempted
    out = [header for seq in range(128) for _, header, _ in rig.send(urgent[0], seq)]
    evicted = sum(header.group == patient[0].membership.group for header in out)
    assert rig.job("patient").preempted - before == evicted == 32
    assert rig.status().slots.in_use == taken(spare) > 0


def test_a_job_that_ends_is_counted_and_swept_on_its_lent_switches(rig):
    spare = rig.lend("spare")
    stays, ranks = rig.start("stays"), rig.start("a")
    assert rig.summed_at(spare.offer.host, ranks, [0, 1]) == 2
    rig.send(ranks[0], 2)
    assert taken(spare) == 1
    rig.leave(ranks)
    assert (taken(spare), groups_on(spare)) == (0, {stays[0].membership.group})
    assert rig.status().recent[-1].switch_chunks == 2


def test_heartbeats_through_a_lent_switch_keep_the_leases_of_a_group_that_is_cut_off(rig):
    spare = rig.lend("spare")
    ranks = rig.start("a")
    granted = ranks[0].membership
    beat = wire.Header(
        kind=wire.Kind.HEARTBEAT, group=granted.group, epoch=granted.epoch, target=wire.TARGET_ALL
    )
    for _ in range(30):
        rig.deliver_to(spare.offer.host, ranks[0], beat.pack())
        rig.tick(0.5)
    assert rig.status().jobs
    for _ in range(14):
        rig.tick(0.5)
    assert not rig.status().jobs


def test_a_busy_groups_counts_reach_its_job_with_no_status_and_few_orders(rig):
    spare = rig.lend("spare")
    ranks, orders = rig.start("a"), spare.handle.orders
    rig.summed_at(spare.offer.host, ranks, [0])
    rig.run(10, ranks)
    assert rig.core.state.jobs["a"].usage.switch_chunks == 1
    assert spare.handle.orders - orders == 5


def test_a_reader_hears_when_every_switch_has_given_its_counts_or_is_lost(rig):
    _, stalled = rig.lend("good"), rig.lend("stalled")
    rig.start("a")
    stalled.stalled, done = True, []
    rig.core.read_counters(rig.now, lambda: done.append(True))
    rig.deliver()
    assert not done
    rig.lose(stalled)
    assert done == [True]


def test_a_group_has_at_most_64_switches_and_its_hosts_own_come_first(rig):
    ports = tuple(range(2000, 2032))
    for n in range(2048):
        offer = Offer(f"s{n}", f"10.1.{n // 64}.{n % 64 + 1}", ports, 64)
        rig.core.add_switch(offer, Mute(), rig.now)
    own = rig.lend("own", host_of(0), "t0", udp_ports=ports)
    rig.gather("large", 32, tickets="t")
    rig.gather("small", 2)
    rig.deliver()
    assert groups_on(own) == {1}
    seats = Counter(tuple(switch.seats) for switch in rig.core._pool.roster)
    assert seats == {(1,): 63, (2,): 16, (): 1970}


def test_the_log_says_that_a_spares_buffers_are_small(rig):
    rig.lend("small", window=20)
    assert "buffer 20 chunks, and the fabric's 128" in rig.core.state.events[-1].text


def test_an_operator_sees_one_switch_for_a_lender_whose_spine_is_unused(rig):
    lenders = rig.lend("node", "10.0.2.1", spine=True), rig.lend("node", "10.0.2.1")
    assert [state.name for state in rig.status().switches] == ["switch", "node"]
    for lender in lenders:
        rig.lose(lender)
    assert [event.text.split()[1] for event in rig.core.state.events] == ["node", "node"]


def test_jobs_leave_room_for_spares(rig, monkeypatch):
    monkeypatch.setattr(roster, "MAX_LENT", roster.KEPT_FOR_SPARES + 1)
    rig.lend("first", ticket="t0")
    with pytest.raises(RefusedError, match="jobs have lent 1 already"):
        rig.lend("second", ticket="t1")
    assert rig.lend("spare").closed is None


def test_the_log_has_the_loss_of_a_hosts_switch_only_while_its_rank_is_there(rig):
    lenders = [rig.lend(f"w{rank}", host_of(rank), f"t{rank}") for rank in range(2)]
    rig.leave(rig.start("a", tickets="t")[:1])
    for lender in lenders:
        rig.lose(lender)
    (entry,) = (event for event in rig.core.state.events if event.subject == "switch")
    assert (entry.job, entry.failure) == ("a", True) and "w1 at 10.0.0.2 is lost" in entry.text


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"name": "a\nb"}, "printable"),
        ({"host": "0.0.0.0"}, "one host"),
        ({"udp_ports": ()}, "different UDP ports"),
        ({"udp_ports": (1, 70000)}, "1 to 65535"),
        ({"udp_ports": (1, 2), "host": "10.0.2.1", "ticket": "x"}, "another switch"),
        ({}, "no room for another switch"),
    ],
)
def test_a_bad_offer_is_refused(rig, monkeypatch, changes, cause):
    monkeypatch.setattr(roster, "MAX_LENT", 1)
    rig.lend("first", udp_ports=(1, 2))
    lender = Lender("second", "10.0.2.2")
    offer = Offer(**{**vars(lender.offer), **changes})
    with pytest.raises(RefusedError, match=cause):
        rig.core.add_switch(offer, lender, rig.now)


def test_switches_that_ask_for_one_name_are_told_apart(rig):
    for _ in range(2):
        rig.lend(WIRING.name)
    assert [state.name for state in rig.status().switches] == ["switch", "switch~2", "switch~3"]


def test_a_switch_whose_answer_makes_no_sense_is_dropped(rig):
    spare = rig.lend("spare")
    ranks = rig.start("a")
    rig.core.read_counters(rig.now, lambda: None)
    spare.orders.clear()
    rig.core.switch_answered(spare.handle, Answer(), rig.now)
    assert "makes no sense" in spare.closed and rig.hosts(ranks[0]) == {HOME}


@pytest.mark.parametrize("kind", ["tables", "actions"])
def test_a_switch_that_reports_impossible_tables_is_dropped(rig, kind):
    lender, info = Lender("odd", "10.0.2.1"), pipeline().info
    lender.dial(rig.core, rig.now)
    lender.orders.clear()
    call = {"action": {"action_id": info.actions[0].preamble.id}}
    entities = [
        p4runtime.Entity(table_entry={"table_id": item.preamble.id, "action": call, "match": match})
        for item in getattr(info, kind)
        for match in ([{"field_id": 1, "exact": {}}], [{"field_id": 1, "range": {"high": b"1"}}])
    ]
    rig.core.switch_answered(lender.handle, Answer(entities), rig.now)
    assert "makes no sense" in lender.closed
    assert rig.hosts(rig.start("a")[0]) == {HOME}
