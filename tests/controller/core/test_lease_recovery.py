"""Ranks that are silent, and ranks whose lease has run out or is another controller's."""

import pytest
from controller.core.rig import WIRING, Rig, frame_of, pipeline

from netsum_controller import Core
from netsum_controller.errors import ConflictError, InvalidError, NotFoundError
from netsum_controller.jobs.liveness import HELD_LEASES
from netsum_controller.jobs.revocation import Caller
from netsum_protocol import wire
from netsum_protocol.v1 import controller_pb2 as pb


def hold(rig, rank):
    holder = rig.core.holder()
    holder.update(pb.KeepRequest(renewals=[{"lease": rank.lease}]), rig.now)
    return holder


def regain(rig, rank, edit=lambda request: None):
    request = pb.JoinRequest()
    request.CopyFrom(rank.request)
    request.resume.CopyFrom(rank.membership)
    edit(request)
    return rig.core.regain(request, rig.now)


def replace_controller(rig):
    rig.core = Core(pipeline(), WIRING, rig.link, seed=2)
    rig.core.resync(now=rig.now)


def jobs(rig):
    return [(job.name, job.failure) for job in rig.status().jobs]


def beat(rig, rank):
    """Sends a heartbeat, and returns how many ranks get it."""
    request, granted = rank.request, rank.membership
    name = {"group": granted.group, "epoch": granted.epoch}
    packet = wire.Header(kind=wire.Kind.HEARTBEAT, target=wire.TARGET_ALL, **name).pack()
    frame = frame_of(request.host, request.udp_port, packet)
    return len(rig.link.device.process(request.path.udp_port - 7000, frame))


def run_for(rig, seconds, beating=(), renewing=()):
    for _ in range(int(2 * seconds)):
        for rank in beating:
            beat(rig, rank)
        for rank in renewing:
            rig.renew(rank)
        rig.tick(0.5)


@pytest.mark.parametrize("held", [False, True])
def test_a_job_that_is_cut_off_from_the_controller_keeps_its_slots_while_it_sends(held):
    rig = Rig()
    ranks = rig.start("a")
    for rank in ranks:
        if held:
            hold(rig, rank)
        run_for(rig, 0.5, ranks, [rank])
    run_for(rig, 5 * HELD_LEASES + 5, ranks)
    run_for(rig, 4)
    assert (jobs(rig), rig.summed(ranks, range(4))) == ([("a", "")], 4)
    run_for(rig, 2)
    assert (jobs(rig), rig.entries()) == ([], {})


def test_an_exit_monitors_last_heartbeats_do_not_keep_a_dead_job():
    rig = Rig()
    ranks = rig.start("a")
    run_for(rig, 4, ranks)
    run_for(rig, 1)
    assert jobs(rig) == []


def test_the_heartbeats_of_its_peers_do_not_keep_a_ranks_lease():
    rig = Rig()
    ranks = rig.start("a")
    run_for(rig, 5, ranks[:1], ranks[:1])
    assert jobs(rig) == [("a", "rank 1: its lease ran out")]


def test_a_rank_cannot_take_the_tracker_by_resuming_with_a_long_ring():
    rig = Rig()
    (rank,) = rig.start("a", 1)
    rig.tick(6)
    regain(rig, rank, lambda request: setattr(request.resume, "ring", 2 * rank.membership.ring))
    assert rig.core.state.jobs["a"].groups[rank.membership.group].tracker_pages == []


def test_heartbeats_do_not_keep_a_job_whose_token_is_unknown():
    rig, tokens = Rig(), {"secret"}
    rig.core.set_token_check(tokens.__contains__)
    ranks = rig.start("a")
    for rank in ranks:
        rig.core.renew(pb.RenewRequest(lease=rank.lease), rig.now, Caller("secret"))
    run_for(rig, 8, ranks)
    assert jobs(rig) == [("a", "")]
    tokens.clear()
    run_for(rig, 5, ranks)
    assert (jobs(rig), rig.entries()) == ([], {})


@pytest.mark.parametrize("restarted", [False, True])
def test_a_resumed_job_counts_what_its_ranks_report_once(restarted):
    rig = Rig()
    ranks = rig.start("a")
    rig.renew(ranks[0], report=pb.Report(retransmits=7, busy_seconds=3))
    if restarted:
        replace_controller(rig)
    rig.tick(5)
    regain(rig, ranks[0])
    for more in range(2):
        rig.renew(ranks[0], report=pb.Report(retransmits=7 + more, busy_seconds=3 + more))
    usage = rig.core.state.jobs["a"].usage
    assert (usage.retransmits, usage.busy_seconds) == (8, 4)


def test_a_silent_rank_whose_connection_is_open_keeps_its_place_but_not_for_ever():
    rig = Rig()
    for rank in rig.start("a"):
        hold(rig, rank)
    rig.tick(5 * HELD_LEASES - 1)
    assert (jobs(rig), rig.core.next_expiry) == ([("a", "")], 5 * HELD_LEASES)
    rig.tick(1)
    assert jobs(rig) == []


def test_a_connection_that_closes_is_told_to_the_peers_and_ends_the_lease():
    rig = Rig()
    ranks = rig.start("a")
    holder = hold(rig, ranks[1])
    assert rig.renew(ranks[0]).ended == []
    holder.release()
    assert rig.renew(ranks[0]).ended == [1]
    rig.tick(5)
    assert jobs(rig) == []


def test_a_tick_reads_the_counters_only_of_a_group_that_reports_work():
    rig = Rig()
    ranks = rig.start("a")
    holder = hold(rig, ranks[0])
    assert rig.summed(ranks, range(4)) == 4
    for busy_seconds, counted in ((0, 0), (1, 4)):
        renewal = {"lease": ranks[0].lease, "report": {"busy_seconds": busy_seconds}}
        holder.update(pb.KeepRequest(renewals=[renewal]), rig.now)
        rig.tick(0.5)
        assert rig.core.state.jobs["a"].usage.switch_chunks == counted


def test_a_failed_job_does_not_wait_for_a_host_that_vanished():
    rig = Rig()
    ranks = rig.start("a", launch="first")
    hold(rig, ranks[1])
    rig.tick(4)
    rig.leave(ranks[:1], failure=pb.Failure(detail="the call timed out"))
    rig.tick(1)
    assert rig.summed(rig.start("a", launch="second"), [0]) == 1


def test_one_rank_restores_a_job_that_was_removed():
    rig = Rig()
    ranks = rig.start("a")
    rig.summed(ranks, range(3))
    rig.tick(5)
    assert rig.entries() == {}
    del ranks[1].membership.places[:]
    regained = regain(rig, ranks[1])
    assert regained.pool.version != ranks[1].membership.pool.version
    regained.pool.version = ranks[1].membership.pool.version
    assert regained.job_number == rig.core.state.jobs["a"].number
    regained.job_number = ranks[1].membership.job_number
    assert regained == ranks[1].membership
    assert rig.summed(ranks, range(3, 5)) == 2
    with pytest.raises(NotFoundError):
        rig.renew(ranks[0])
    regain(rig, ranks[0])
    rig.leave(ranks)
    assert [(job.failure, job.switch_chunks) for job in rig.status().recent] == [("", 5)]
    assert rig.entries() == {}


def test_a_job_whose_name_was_taken_resumes_under_another():
    rig = Rig()
    old = rig.start("a", launch="first")
    rig.tick(5)
    new = rig.start("a", launch="second")
    for rank in old:
        regain(rig, rank)
    assert jobs(rig) == [("a", ""), ("a~2", "")]
    assert rig.summed(old, [0]) == rig.summed(new, [0]) == 1


def test_a_new_controller_keeps_running_groups_and_their_ids():
    rig = Rig()
    old = rig.start("old")
    replace_controller(rig)
    rig.core.state.last_group = 0
    new = rig.start("new")
    assert new[0].membership.group != old[0].membership.group
    assert rig.summed(old, range(4)) == 0  # Its reducers finish them.
    for rank in old:
        regain(rig, rank)
    assert rig.summed(old, range(4, 8)) == rig.summed(new, range(4)) == 4
    rig.leave(old + new)
    assert rig.entries() == {}


def test_a_group_that_never_finds_the_new_controller_stays_while_it_sends_heartbeats():
    rig = Rig()
    ranks = rig.start("old")
    replace_controller(rig)
    for _ in range(3):
        assert beat(rig, ranks[0]) == 2
        rig.tick(5 * HELD_LEASES)
    assert rig.entries()
    rig.tick(5 * HELD_LEASES)
    assert rig.entries() == {}


def test_a_group_cannot_resume_at_the_address_of_another_job():
    rig = Rig()
    old = rig.start("old")
    rig.tick(5)
    port = rig.start("new")[0].request.udp_port
    with pytest.raises(ConflictError, match="another job's rank"):
        regain(rig, old[0], lambda request: setattr(request.resume.endpoints[1], "udp_port", port))


@pytest.mark.parametrize("restarted", [False, True])
def test_an_id_that_went_to_another_job_is_not_taken_back(restarted):
    rig = Rig()
    old = rig.start("old")
    rig.tick(5)
    rig.core.state.last_group = 0
    new = rig.start("new")
    if restarted:
        replace_controller(rig)
    before = rig.entries()
    with pytest.raises(ConflictError, match="gone to another job"):
        regain(rig, old[0])
    with pytest.raises(ConflictError, match="gone to another job"):
        regain(rig, new[0], lambda request: setattr(request.resume.endpoints[0], "udp_port", 9))
    assert rig.entries() == before


@pytest.mark.parametrize(
    "edit",
    [
        lambda request: setattr(request.resume, "group", 0),
        lambda request: setattr(request.resume, "epoch", 256),
        lambda request: setattr(request.resume, "ring", 48),
        lambda request: setattr(request.resume, "lease", ""),
        lambda request: setattr(request.resume.endpoints[1], "port", 99),
        lambda request: setattr(request.resume.endpoints[1], "host", "nowhere"),
        lambda request: setattr(request.path, "udp_port", 9),
        lambda request: setattr(request.path, "words", 64),
        lambda request: setattr(request, "rank", 2),
        lambda request: request.resume.endpoints.pop(),
    ],
)
def test_a_membership_that_does_not_fit_the_fabric_is_refused(edit):
    rig = Rig()
    ranks = rig.start("a")
    rig.tick(5)
    with pytest.raises(InvalidError):
        regain(rig, ranks[0], edit)
    assert (jobs(rig), rig.entries()) == ([], {})
