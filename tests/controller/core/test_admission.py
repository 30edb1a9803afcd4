"""Who may join, and what a refusal leaves behind: nothing."""

import pytest
from controller.core.rig import HOST, Rig, pipeline

from netsum_controller import InvalidError, Pipeline, Port, Wiring
from netsum_controller.errors import ConflictError, FullError
from netsum_p4runtime import p4info
from netsum_protocol import bindings, wire
from netsum_protocol.v1 import controller_pb2 as pb


def resized(**sizes):
    """The build's P4Info, with smaller tables or counters."""
    info = p4info.P4Info.FromString(pipeline().info.SerializeToString())
    for item in (*info.tables, *info.counters, *info.registers):
        item.size = sizes.get(item.preamble.alias, item.size)
    return Pipeline(info)


@pytest.mark.parametrize("world_size", [1, 2, 32])
def test_a_group_is_programmed_when_its_last_rank_joins(world_size):
    rig = Rig()
    ranks = rig.start("a", world_size)
    assert len({rank.lease for rank in ranks}) == world_size
    assert rig.summed(ranks, range(4)) == 4
    job = rig.job("a")
    assert (job.world_size, job.switch_chunks, job.reducer_chunks) == (world_size, 4, 0)
    rig.leave(ranks)
    assert rig.entries() == {}
    assert rig.send(ranks[0], 9) == []
    assert rig.taken() == set()


def test_nothing_is_written_for_a_group_that_is_not_whole():
    rig = Rig()
    waiter = rig.join("a", 0, 3)
    rig.join("a", 2, 3)
    assert (waiter.membership, waiter.pending.missing) == (None, [1])
    assert (rig.entries(), list(rig.status().jobs)) == ({}, [])


def test_two_launches_of_one_name_never_merge():
    rig = Rig()
    first = rig.join("a", 0, launch="one")
    with pytest.raises(ConflictError, match="another launch"):
        rig.join("a", 1, launch="two")
    assert first.membership is None
    rig.join("a", 1, launch="one")
    assert first.membership
    with pytest.raises(ConflictError, match="another launch"):
        rig.join("a", 0, launch="two", group="other")
    rig.tick(rig.core.lease_seconds)
    second = rig.start("a", launch="two")
    assert second[0].membership.group != first.membership.group
    assert [job.launch for job in rig.status().recent] == ["one"]


def test_a_rank_that_gave_up_frees_its_place_and_the_name():
    rig = Rig()
    rig.core.cancel(rig.join("a", launch="one"), rig.now)
    assert rig.summed(rig.start("a", 3, launch="two"), [0]) == 1


def test_a_launch_that_returns_keeps_its_counts_and_another_starts_from_zero():
    rig = Rig()
    for launch, expected in [("one", 3), ("one", 6), ("two", 3)]:
        ranks = rig.start("a", launch=launch)
        rig.summed(ranks, range(3))
        assert rig.job("a").switch_chunks == expected
        rig.leave(ranks)


def test_groups_of_one_job_count_together():
    rig = Rig()
    world, pair = rig.start("a", 4), rig.start("a", 2, group="pair")
    assert rig.summed(world, range(2)) + rig.summed(pair, range(3)) == 5
    rig.leave(pair)
    job = rig.job("a")
    assert (job.groups, job.world_size, job.switch_chunks) == (1, 4, 5)


def test_the_window_is_the_least_that_any_rank_or_port_allows():
    rig = Rig()
    first = rig.join("a", 0, max_window=500)
    rig.join("a", 1, max_window=20)
    assert first.membership.window == 20
    assert rig.start("b", max_window=500)[0].membership.window == 128


def test_table_sizes_come_from_the_p4info():
    rig = Rig(build=resized(members=5))
    first = rig.start("a", 4)
    entries = rig.entries()
    with pytest.raises(FullError, match="can take 1 more"):
        rig.join("b")
    assert rig.entries() == entries
    rig.leave(first)
    assert rig.summed(rig.start("b", 5), [0]) == 1


def test_an_id_that_comes_round_shuts_out_its_old_group():
    rig = Rig(build=resized(evictions=2, events=32))
    old = rig.start("old", udp_port=9, world_size=1)
    rig.summed(old, range(5))
    with pytest.raises(FullError, match="groups are in use"):
        rig.join("new")
    rig.leave(old)
    new = rig.start("new", udp_port=9, world_size=1, path=old[0].request.path)
    assert new[0].membership.group == old[0].membership.group
    assert rig.send(old[0], 7) == []
    assert rig.summed(new, [7]) == rig.job("new").switch_chunks == 1


def test_rings_shrink_as_tracker_pages_run_out_and_the_last_job_uses_its_reducers():
    rig = Rig(build=resized(tracker_seq=8 * 32))
    jobs = [rig.start(f"job{n}") for n in range(9)]
    assert [ranks[0].membership.ring for ranks in jobs[:3]] == [64, 64, 32]
    assert [rig.summed(ranks, [n]) for n, ranks in enumerate(jobs)] == [1] * 6 + [0] * 3


def test_hosts_on_cables_get_ordinary_forwarding_and_join_by_address():
    ports = [Port(number=n, ip=f"10.0.0.{n}", mac=f"02:00:00:00:00:0{n}") for n in (1, 2, 3)]
    rig = Rig(Wiring(host="10.0.0.254", window=64, ports=ports))
    to_second, to_all = (bytes.fromhex(mac) + bytes(54) for mac in ("020000000002", "ff" * 6))
    assert rig.link.device.process(1, to_second) == [(2, to_second)]
    assert sorted(rig.link.device.process(1, to_all)) == [(2, to_all), (3, to_all)]
    assert rig.join("a", 0, 1, host="10.0.0.3").member.port == 3
    with pytest.raises(InvalidError, match="no port of the switch leads to"):
        rig.join("b", host=HOST)


def test_a_group_with_no_room_is_queued_with_the_reason_and_starts_when_there_is():
    rig = Rig(build=resized(members=3))
    first = rig.start("a")
    gone, queued = ([rig.join(name, rank, queue=True) for rank in range(2)] for name in "bc")
    assert [waiting.job for waiting in rig.status().waiting] == ["b", "c"]
    assert "queued: no room for the 2 ranks of job 'b'" in rig.status().waiting[0].reason
    with pytest.raises(FullError):
        rig.join("never", 0, 4, queue=True)
    rig.core.cancel(gone[0], rig.now)
    rig.leave(first)
    assert [bool(waiter.membership) for waiter in gone + queued] == [False, False, True, True]
    assert [waiting.reason for waiting in rig.status().waiting] == ["waiting for rank 0"]


def test_a_jobs_optional_groups_take_no_more_than_they_leave_to_other_jobs():
    def fill(job):
        rig.start(job)
        for number in range(99):
            waiters = [
                rig.join(job, r, group=str(number), optional=True, queue=True) for r in (0, 1)
            ]
            if not all(waiter.membership for waiter in waiters):
                assert all("to other jobs" in str(waiter.error) for waiter in waiters)
                return number + 1

    rig = Rig(build=resized(members=32))
    assert [fill(job) for job in "abcd"] == [8, 4, 2, 1]
    assert not rig.status().waiting


def test_optional_groups_leave_another_job_a_whole_ring():
    rig = Rig(ring=1 << 15)
    rings = [rig.join("a", 0, 1, group=str(n), optional=True).membership.ring for n in range(12)]
    assert rings[0] == rig.join("b", 0, 1).membership.ring == 1 << 15 > rings[-1]


def test_a_job_that_has_filled_the_switch_itself_is_refused_at_once():
    rig = Rig(build=resized(members=3))
    first = rig.start("a")
    for waiter in [rig.join("a", rank, group="more", queue=True) for rank in range(2)]:
        assert isinstance(waiter.error, FullError)
        assert "The job's own groups leave none" in str(waiter.error)
    rig.leave(first[:1])
    queued = [rig.join("a", rank, group="more", queue=True) for rank in range(2)]
    rig.leave(first[1:])
    assert all(waiter.membership for waiter in queued)


@pytest.mark.parametrize(
    "launches",
    [
        [{"rendezvous": "29500"}, {"rendezvous": "29501"}],
        [{"launch": "~one"}, {"launch": "~two"}],
        [{"spawner": "here/7"}, {"spawner": "here/8"}],
    ],
)
def test_launches_that_were_given_no_id_each_get_a_job(launches):
    rig = Rig()
    first = [rig.join("a", rank, **launch) for rank, launch in enumerate(launches)]
    assert not any(waiter.membership for waiter in first)
    last = [rig.join("a", 1 - rank, **launch) for rank, launch in enumerate(launches)]
    groups = [[waiter.membership.group for waiter in waiters] for waiters in (first, last)]
    assert groups[0] == groups[1] and len(set(groups[0])) == 2
    for waiter in (first[0], last[0]):
        rig.core.cancel(waiter, rig.now)
    rig.start("a", group="later", **launches[1])
    assert [(job.name, job.groups) for job in rig.status().jobs] == [("a~2", 2)]


def test_a_launch_has_a_spawner_on_each_machine():
    rig = Rig()
    first = rig.join("a", 0, spawner="here/7")
    rig.join("a", 1, spawner="there/8")
    assert first.membership


def test_launches_that_nothing_tells_apart_are_both_refused():
    rig = Rig()
    waiters = [rig.join("a", rank, 3) for rank in (0, 1, 0)]
    assert all("its own NETSUM_LAUNCH" in str(waiter.error) for waiter in waiters)
    assert not rig.join("a", 2, 3).membership


@pytest.mark.parametrize("launch", [{"launch": "given"}, {"rendezvous": "torchrun's"}])
def test_an_elastic_job_grows_and_shrinks_while_its_last_attempt_holds_leases(launch):
    rig = Rig()
    for seq, size in enumerate((2, 3, 1)):
        assert rig.summed(rig.start("a", size, restarts=True, **launch), [seq]) == 1
    assert [job.name for job in rig.status().jobs] == ["a"]


def test_only_a_rank_that_receives_at_another_jobs_address_may_take_it():
    ports = [Port(number=n, ip=f"10.0.0.{n}", mac=f"02:00:00:00:00:0{n}") for n in (1, 2)]
    rig = Rig(Wiring(host="10.0.0.254", window=64, ports=ports))

    def proof(**address):
        assert not rig.core.locate(pb.LocateRequest(**address), "", rig.now).proof
        ((port, frame),) = rig.link.swept.pop()
        assert f"10.0.0.{port}" == address["host"]
        return bindings.offered(frame[wire.FRAMING_BYTES :]).proof

    address = {"host": "10.0.0.1", "udp_port": 5000}
    stale = proof(**address)
    rig.now += 120
    rig.join("first", 0, 1, proof=proof(**address), **address)
    for wrong in (b"", stale, proof(host="10.0.0.2", udp_port=5000)):
        with pytest.raises(ConflictError, match="a rank of another job"):
            rig.join("second", 0, 1, proof=wrong, **address)
    assert rig.join("second", 0, 1, proof=proof(**address), **address).membership
