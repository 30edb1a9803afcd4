"""Groups of over 32 ranks, on planes of lent switches: real engines and the compiled P4."""

from collections import Counter
from copy import deepcopy

import numpy as np
import pytest
from support.simulated.direct_link import DirectLink
from support.simulated.network import MS, SECOND, Faults
from support.simulated.planes import HOME, Lan, spare, worker
from support.simulated.switch import shipped_build

from netsum.codec.runs import raw_run
from netsum_controller import Core
from netsum_controller.errors import InvalidError, SwitchError
from netsum_protocol.v1 import controller_pb2 as pb

WORDS = 32


def lan(workers=(), spares=0, **options):
    net = Lan(shipped_build(WORDS), ring=64, **options)
    for host in map(worker, workers):
        net.lend(host, ticket=host)
    for host in map(spare, range(spares)):
        net.lend(host)
    return net


def planes(net, waiters):
    """Each plane's leaves, by rack, as the ranks are now told of them."""
    pools = [net.core.limits_of_lease(waiter.membership.lease).pool for waiter in waiters]
    rows = zip(*(pool.switches for pool in pools), strict=True)
    return {tuple(dict.fromkeys(switch.host for switch in row)) for row in rows}


def summing(chunks, rounds=1, pause=0):
    def program(rank):
        totals = []
        for turn in range(rounds):
            words = np.arange(chunks * WORDS, dtype=np.int32) * (rank.rank + turn)
            rank.submit(run := raw_run(words, words, words.nbytes))
            yield run
            totals.append(words)
            yield pause
        return totals

    return program


def assert_sums(net, ranks):
    assert net.finish(ranks)
    for rank in ranks:
        for turn, total in enumerate(rank.result):
            factor = sum(range(turn, turn + len(ranks)))
            assert np.array_equal(total, np.arange(len(total)) * factor)


def test_each_racks_hosts_are_its_leaves_and_spares_make_planes_of_their_own():
    net = lan(range(33), spares=3)
    _, waiters = net.gather(33)
    assert list(waiters[0].membership.racks) == [0] * 17 + [1] * 16
    own = {(worker(n), worker(17 + n)) for n in range(16)}
    assert planes(net, waiters) == own | {(spare(0), spare(1)), (worker(16), spare(2))}


def test_hosts_of_one_rack_serve_another_that_lent_nothing():
    net = lan(range(5))
    _, waiters = net.gather(40)
    assert planes(net, waiters) == {(worker(0), worker(1)), (worker(2), worker(3))}


def test_every_link_carries_a_rings_bytes():
    net = lan(range(64))
    ranks = net.launch(64, summing(0))
    (striping,) = net.core._pool.stripings.values()
    loads = Counter()
    for place in striping.places:
        for host, load in place.candidate.loads([worker(n) for n in range(64)]).items():
            loads[host] += load / len(striping.places)
    assert len(ranks[0].switches) == 32 and set(loads.values()) == {2 * 63 / 64}


def test_the_switches_finish_every_chunk_and_are_left_empty():
    net = lan(range(4), spares=2)
    ranks = net.launch(34, summing(200))
    assert_sums(net, ranks)
    assert all(switch.chunks for switch in ranks[0].switches.values())
    net.core.read_counters(net.clock.seconds, lambda: None)
    (job,) = net.core.status(net.clock.seconds).jobs
    assert (job.switch_chunks, job.reducer_chunks) == (200, 0)
    assert not any(s.taken_slots() for lender in net.lenders.values() for s in lender.switches)


def test_spares_serve_a_wide_job_and_a_small_one_with_few_slots_and_bad_links():
    faults = Faults(loss=0.01, duplication=0.02, reordering=0.05, corruption=0.002)
    net = lan(spares=6, faults=faults, slots=8)
    wide, small = net.launch(65, summing(60)), net.launch(3, summing(300), job="small")
    assert_sums(net, wide)
    assert_sums(net, small)


@pytest.mark.parametrize("noticed", [True, False])
def test_a_plane_that_loses_a_switch_costs_a_short_pause(noticed):
    net = lan(spares=5)
    ranks = net.launch(33, summing(40, rounds=3, pause=150 * MS))
    net.clock.after(MS // 10, net.kill, spare(0), noticed)
    assert_sums(net, ranks)
    assert net.clock.now < (1 if noticed else 3) * SECOND
    assert len(ranks[0].switches) == 2
    assert not any(rank.counters.corrupt for rank in ranks)


@pytest.mark.parametrize("source", [spare(0), worker(20)], ids=["a trunk", "one rank's path"])
def test_every_rack_leaves_a_plane_that_is_cut_in_one_place(source):
    net = lan(spares=4)
    ranks = net.launch(33, summing(40))
    net.sever(source, spare(1))
    assert_sums(net, ranks)
    assert SECOND < net.clock.now < 3 * SECOND


def test_the_rest_of_a_broken_plane_makes_another():
    net = lan(spares=5)
    _, waiters = net.gather(33)
    net.kill(spare(0))
    assert planes(net, waiters) == {(spare(2), spare(3))}
    net.clock.run(200 * MS)
    assert planes(net, waiters) == {(spare(2), spare(3)), (spare(1), spare(4))}


def test_a_join_waits_for_lenders_that_are_on_their_way():
    net = lan(spares=1)
    _, waiters = net.gather(33)
    net.clock.run(SECOND)
    assert not (waiters[0].membership or waiters[0].error)
    net.lend(spare(1))
    net.clock.run(200 * MS)
    assert planes(net, waiters) == {(spare(0), spare(1))}


@pytest.mark.parametrize(
    ("spares", "fields", "why"),
    [
        (1, {"ticket": ""}, "needs 2 lent switches, and has 1"),
        (2, {"behind_nat": True}, "behind NAT"),
    ],
)
def test_a_group_that_gets_no_plane_is_told_why(spares, fields, why):
    net = lan(spares=spares)
    _, waiters = net.gather(33, **fields)
    net.clock.run(6 * SECOND)
    assert all(isinstance(w.error, SwitchError) and why in str(w.error) for w in waiters)
    assert not net.core.state.jobs


def test_a_group_waits_for_its_hosts_slow_lenders_and_the_latest_make_planes_too():
    net = lan()
    _, waiters = net.gather(34)
    net.clock.run(12 * SECOND)
    assert not (waiters[0].membership or waiters[0].error)
    for first in range(3):
        for host in (worker(first), worker(17 + first)):
            net.lend(host, ticket=host)
        net.clock.run(200 * MS if first else 4 * SECOND)
    own = {(worker(n), worker(17 + n)) for n in range(3)}
    assert planes(net, waiters) == own
    net.kill(worker(1))
    net.clock.run(SECOND)
    net.lend(worker(1), ticket=worker(1))
    net.clock.run(200 * MS)
    assert planes(net, waiters) == own


def test_a_group_whose_lenders_have_all_come_and_are_too_few_is_refused():
    net = lan()
    net.lend(worker(0), ticket="one")
    _, waiters = net.gather(33, ticket="one")
    net.clock.run(6 * SECOND)
    assert "needs 2 lent switches, and has 1" in str(waiters[0].error)


def test_a_new_controller_leaves_running_planes_alone_while_lenders_come_back():
    net = lan((0, 1, 2, 17, 18, 19))
    _, waiters = net.gather(34)
    before, pipeline = planes(net, waiters), shipped_build(WORDS).pipeline
    switches = [switch for lender in net.lenders.values() for switch in lender.switches]

    def tables():
        """A new controller takes the pages away, until it has seated the group."""
        found = (map(pipeline.decode, switch.read(pipeline.wildcards())) for switch in switches)
        return [{key: call for key, call in each if key.table != "pages"} for each in found]

    held = tables()
    net.core = Core(pipeline, HOME, net.home, state=deepcopy(net.core.state), lease_seconds=60)
    net.core.extend_leases(60)
    for lender in net.random.sample(list(net.lenders.values()), len(net.lenders)):
        for switch, handle in zip(lender.switches, lender.handles, strict=True):
            net.core.add_switch(handle.offer, DirectLink(switch), 0)
        net.core.tick(0)
    assert tables() == held
    net.core.tick(11)
    assert tables() == held and planes(net, waiters) == before


def test_ranks_that_share_hosts_meet_there_first_and_the_others_do_not():
    net = lan(spares=2)

    def join(job, size, hosts):
        requests = [
            pb.JoinRequest(
                job=job,
                rank=rank,
                world_size=size,
                host=worker(rank % hosts),
                udp_port=1000 + rank,
                path={"udp_port": 7001},
                place={"host": str(rank % hosts), "hierarchy": "auto"},
            )
            for rank in range(size)
        ]
        *_, last = (net.core.join(request, 0) for request in requests)
        return last.membership

    assert not join("shared", 40, hosts=39).lease
    assert join("alone", 40, hosts=40).lease
    with pytest.raises(InvalidError, match="a group has 1 to 1024 ranks"):
        join("huge", 1025, hosts=128)
