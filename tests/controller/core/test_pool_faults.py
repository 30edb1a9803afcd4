"""Lent switches that leave, die, fall silent and return, and controllers that restart over them."""

from copy import deepcopy
from random import Random

import pytest
from controller.core.lending import HOME, PoolRig, groups_on, host_of, tables
from controller.core.rig import WIRING, pipeline

from netsum_controller import Core, Store
from netsum_protocol.v1 import controller_pb2 as pb

SPARE = "10.0.2.1"


@pytest.fixture
def rig():
    return PoolRig(first_seq=0)


def log_of(rig):
    return [event.text for event in rig.core.state.events if event.subject == "switch"]


def report_silent(rig, rank, *hosts):
    switches = [{"id": s.id, "silent": s.host in hosts} for s in rank.membership.pool.switches]
    rig.renew(rank, report=pb.Report(switches=switches))


def restart(rig, state=None):
    wiring = WIRING.model_copy(update={"host": HOME})
    rig.core, rig.lenders = Core(pipeline(), wiring, rig.link, seed=2, state=state), []
    rig.core.resync(now=rig.now)


def test_a_switch_that_leaves_loses_its_share_then_its_place_and_then_its_entries(rig):
    spare = rig.lend("spare")
    ranks = rig.start("a", 4)
    rig.core.withdraw_switch(spare.handle, rig.now)
    assert rig.shares(ranks[0]) == {HOME: 1, SPARE: 0}
    assert rig.hosts(rig.start("later")[0]) == {HOME}
    rig.tick(0.5)
    assert rig.hosts(ranks[0]) == {HOME} and groups_on(spare) and spare.closed is None
    rig.tick(0.5)
    assert not groups_on(spare) and spare.closed == ""
    assert [state.name for state in rig.status().switches] == ["switch"]


def test_a_lost_switch_is_unlisted_at_once_and_returns_under_another_id(rig):
    spare = rig.lend("spare")
    ranks, ended = rig.start("a"), rig.start("ended")
    ids = {switch.id for switch in ranks[0].membership.pool.switches}
    rig.lose(spare)
    assert rig.hosts(ranks[0]) == {HOME}
    rig.leave(ended)
    rig.redial(spare)
    rig.run(1, ranks)
    assert len(ids | {switch.id for switch in rig.pool(ranks[0]).switches}) == 3
    rig.pool(ranks[1])
    assert rig.summed_at(SPARE, ranks, [0]) == 1
    joined = "spare spare at 10.0.2.1 joined the pool"
    assert log_of(rig) == [joined, "spare spare at 10.0.2.1 is lost: its connection ended", joined]
    rig.run(60, ranks)
    assert groups_on(spare) == {ranks[0].membership.group}


@pytest.mark.parametrize("fault", ["stalls", "refuses"])
def test_a_switch_that_fails_an_order_is_out_until_it_works(rig, fault):
    spare = rig.lend("spare")
    ranks = rig.start("a")
    spare.stalled, spare.switch.up = fault == "stalls", fault != "refuses"
    rig.run(8, ranks)
    assert rig.hosts(ranks[0]) == {HOME} and not rig.status().switches[1].up
    spare.stalled, spare.switch.up = False, True
    rig.run(6, ranks)
    assert [rig.hosts(rank) for rank in ranks] == 2 * [{HOME, SPARE}]
    assert rig.summed_at(SPARE, ranks, [0]) == 1 and log_of(rig)[-1].endswith("is back")


@pytest.mark.parametrize("host", [SPARE, HOME])
def test_a_silent_switch_is_out_of_that_group_for_longer_each_time(rig, host):
    rig.lend("spare")
    ranks, others = rig.start("a", 4), rig.start("b", 4)
    for seconds in (5, 10, 20):
        report_silent(rig, ranks[1], host)
        rig.run(seconds - 0.5, ranks + others)
        assert host not in rig.hosts(ranks[1]) and host in rig.hosts(others[1])
        assert sum(part.silent for part in rig.core.job_detail("a", rig.now).switches) == 1
        rig.run(0.5, ranks + others)
        assert rig.shares(ranks[1])[host] == 0
    rig.run(3, ranks)
    assert rig.shares(ranks[1])[host] > 0


@pytest.mark.parametrize("host", [SPARE, HOME])
def test_what_ranks_left_in_a_silent_switch_is_swept(rig, host):
    rig.lend("spare")
    ranks, rig.via = rig.start("a"), host
    rig.send(ranks[0], 0)
    assert rig.status().slots.in_use == 1
    report_silent(rig, ranks[0], host)
    rig.tick()
    assert rig.status().slots.in_use == 0


def test_a_rank_that_hears_no_switch_puts_none_out(rig):
    rig.lend("spare")
    ranks = rig.start("a")
    report_silent(rig, ranks[0], HOME, SPARE)
    assert rig.hosts(ranks[0]) == {HOME, SPARE}


def test_the_others_serve_while_the_home_switch_is_down(rig):
    spare = rig.lend("spare")
    ranks = rig.start("a")
    rig.link.up = False
    rig.run(1, ranks)
    assert rig.shares(ranks[0]) == {SPARE: 1}
    assert rig.summed_at(SPARE, ranks, [0]) == 1 == rig.job("a").switch_chunks
    rig.lose(spare)
    assert rig.shares(ranks[0]) == {HOME: 1}


@pytest.mark.parametrize("stored", [True, False])
def test_a_new_controller_leaves_running_jobs_their_switches(tmp_path, stored):
    with Store(tmp_path) as store:
        rig = PoolRig(first_seq=0, keyed=True, state=store.state, on_change=store.save)
        lenders = [rig.lend("spare"), *(rig.lend("w", host_of(r), f"t{r}") for r in range(2))]
        ranks = rig.start("a", tickets="t")
    before, seqs = deepcopy(ranks[1].membership), iter(range(100))
    assert before.key

    def all_sum():
        for lender in lenders:
            rig.lenders, dialled = lenders, rig.lenders
            rig.summed_at(lender.offer.host, ranks, [next(seqs)])
            rig.lenders = dialled

    for lender in lenders:
        lender.switch.updates.clear()
    with Store(tmp_path) as store:
        restart(rig, store.state if stored else None)
    steps = [
        lambda: rig.redial(lenders[2]),
        lambda: rig.regain(ranks[0]),
        lambda: rig.redial(lenders[0]),
        lambda: rig.regain(ranks[1]),
    ]
    for step in steps:
        step()
        rig.tick(0.5)
        all_sum()
    assert rig.pool(ranks[1]) == before.pool
    rig.redial(lenders[1])
    after = rig.pool(ranks[1])
    assert after.version != before.pool.version and ranks[1].membership.key == before.key
    assert {s.id: (s.udp_port, s.share) for s in after.switches} == {
        s.id: (s.udp_port, s.share) for s in before.pool.switches
    }
    assert rig.summed_at(SPARE, ranks, [next(seqs)]) == 1
    assert not stored or not any(lender.switch.updates for lender in lenders)


def test_a_new_controller_gives_up_on_a_lender_that_does_not_return(rig):
    rig.lend("spare")
    ranks = rig.start("a")
    restart(rig, deepcopy(rig.core.state))
    rig.run(9, ranks)
    assert rig.hosts(ranks[0]) == {HOME, SPARE}
    rig.run(1, ranks)
    assert rig.hosts(ranks[0]) == {HOME}


def test_a_rank_cannot_resume_onto_another_jobs_switch(rig):
    theirs = rig.lend("w", host_of(0), "t0")
    owner, ranks = rig.start("owner", tickets="t"), rig.start("a")
    rig.run(6, owner)
    ranks[0].membership.pool.switches.add(id=9, host=host_of(0), udp_port=theirs.offer.udp_ports[0])
    rig.regain(ranks[0])
    rig.run(11, [*owner, ranks[0]])
    assert rig.hosts(ranks[0]) == {HOME} and groups_on(theirs) == {owner[0].membership.group}


@pytest.mark.parametrize("seed", range(2))
def test_whatever_comes_and_goes_a_listed_switch_holds_the_group(rig, seed):
    random, jobs = Random(seed), []
    lenders = [rig.lend("spare"), rig.lend("spare"), rig.lend("w", host_of(0), "t0")]
    for step in range(80):
        lender, move = random.choice(lenders), random.randrange(8)
        if move == 0 and len(jobs) < 3:
            lender.stalled = False
            _, waiters = rig.gather(f"j{step}", tickets="t")
            rig.tick(0.5)
            jobs.append([waiter.membership for waiter in waiters])
        elif move == 1 and jobs:
            for granted in jobs.pop(random.randrange(len(jobs))):
                rig.core.leave(pb.LeaveRequest(lease=granted.lease), rig.now)
        elif move == 2:
            lender.stalled = not lender.stalled
        elif move == 3:
            rig.core.withdraw_switch(lender.handle, rig.now)
        elif move == 4:
            rig.lose(lender)
        elif lender.closed is not None:
            rig.redial(lender)
        rig.tick(0.5)
        held = {each: groups_on(each) for each in lenders if each.closed is None}
        for granted in (each for job in jobs for each in job):
            pool = rig.core.renew(pb.RenewRequest(lease=granted.lease), rig.now).pool
            assert any(switch.share for switch in pool.switches)
            for each in lenders:
                if any(switch.udp_port in each.offer.udp_ports for switch in pool.switches):
                    assert granted.group in held[each]
    for lender in lenders:
        lender.stalled = False
    for _ in range(130):
        rig.tick(0.5)
    assert not any(tables(each, "members", "pages") for each in lenders if each.closed is None)
