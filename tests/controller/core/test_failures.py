"""Why a job died, how long that is remembered, and how many slots are in use meanwhile."""

from itertools import count, islice, permutations

import pytest
from controller.core.lending import HOME, PoolRig, taken
from controller.core.rig import Rig

from netsum_controller.errors import NotFoundError
from netsum_controller.jobs.recent import RECENT_JOBS
from netsum_controller.storage.store import Store
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2 import Failure

RAISED = Failure(cause=Failure.RAISED, rank=2, detail="ValueError: no data")
LOST = Failure(cause=Failure.PEER_LOST, rank=0, blamed=2, detail="rank 2 stopped answering")
LATE = Failure(cause=Failure.DEADLINE, rank=0, blamed=2, detail="the call timed out")
SECOND_HAND = Failure(cause=Failure.PEER_LOST, rank=1, blamed=0, detail="rank 0 left")
ON_GLOO = Failure(cause=Failure.PEER_LOST, rank=1, detail="RuntimeError: Connection closed")
KILLED = Failure(cause=Failure.EXITED, rank=2, detail="was killed by signal 9")
STOPPED = Failure(cause=Failure.EXITED, rank=1, detail="exited with status 143")


@pytest.fixture(scope="module")
def rig():
    return Rig(slots=32)


def ended(rig, name):
    return rig.core.job_detail(name, rig.now).job


@pytest.mark.parametrize(
    ("reports", "text"),
    [
        ([RAISED, LOST, ON_GLOO], "rank 2: ValueError: no data"),
        ([LOST, ON_GLOO], "rank 2 stopped answering"),
        ([LOST, SECOND_HAND], "rank 2 stopped answering"),
        ([LOST, STOPPED], "rank 2 stopped answering"),
        ([KILLED, LOST, ON_GLOO], "rank 2 was killed by signal 9"),
        ([LATE, ON_GLOO], "rank 2 came too late for rank 0: the call timed out"),
    ],
)
def test_the_root_cause_wins_in_any_order(rig, reports, text):
    for order in permutations(reports):
        ranks = rig.start("a", 3)
        for report in order:
            rig.leave([ranks[report.rank]], failure=report)
        rig.tick(5)  # The leases of the others run out.
        job = ended(rig, "a")
        assert (job.failure, job.verdict.text, job.groups) == (text, text, 0)
        assert (job.verdict.cause, job.verdict.rank, job.verdict.host) == ("failed", 2, "127.0.0.1")


def test_of_ranks_that_are_all_killed_the_first_to_go_is_named(rig):
    ranks, holders = rig.start("a", 3), [rig.core.holder() for _ in range(3)]
    for rank, holder in zip(ranks, holders, strict=True):
        holder.update(pb.KeepRequest(renewals=[{"lease": rank.lease}]), rig.now)
    for rank in (1, 0, 2):
        holders[rank].release()
    rig.tick(5)
    assert ended(rig, "a").failure == "rank 1: its lease ran out"


def test_a_late_report_fails_its_own_run_and_no_other(rig):
    first = rig.start("again")
    rig.leave(first)
    second = rig.start("again")
    request = pb.FailRequest(job="again", job_number=first[0].membership.job_number, failure=RAISED)
    with pytest.raises(NotFoundError):
        rig.core.fail(request, rig.now, team="red")
    with pytest.raises(NotFoundError):
        rig.core.fail(pb.FailRequest(job="again", failure=RAISED), rig.now)
    rig.core.fail(request, rig.now)
    rig.leave(second)
    assert [job.failure for job in rig.status().recent[-2:]] == ["rank 2: ValueError: no data", ""]


def test_a_late_report_is_stored_though_its_name_runs_again(tmp_path):
    with Store(tmp_path) as store:
        rig = Rig(slots=32, on_change=store.save)
        rig.leave(first := rig.start("a"))
        rig.start("a")
        number = first[0].membership.job_number
        rig.core.fail(pb.FailRequest(job="a", job_number=number, failure=RAISED), rig.now)
    with Store(tmp_path) as store:
        assert [job.failure for job in store.state.recent] == ["rank 2: ValueError: no data"]


def test_a_launch_that_is_restarted_runs_afresh_and_its_failure_is_kept(rig):
    rig.leave(rig.start("elastic", 3, launch="one"), failure=RAISED)
    ranks = rig.start("elastic", 3, launch="one")
    assert not rig.job("elastic").failure
    assert rig.status().recent[-1].failure == "rank 2: ValueError: no data"
    rig.leave(ranks)


def churn(rig, names, team="", failure=None):
    for name in names:
        rig.leave(rig.start(name, 1, team=team), failure=failure)


def test_later_jobs_push_out_neither_a_failure_nor_another_teams_jobs():
    rig = Rig(slots=32)
    churn(rig, ["blue's"], "blue")
    churn(rig, ["crashed", "mended"], "red", RAISED)
    churn(rig, ["mended", *(f"sweep {n}" for n in range(RECENT_JOBS))], "red")
    names = [job.name for job in rig.status().recent]
    assert (len(names), names[:2]) == (RECENT_JOBS, ["blue's", "crashed"])
    assert "mended" not in names, "its old failure would pass for its last run"
    churn(rig, (f"broken {n}" for n in range(RECENT_JOBS)), "red", RAISED)
    churn(rig, ["fine", "fine too"], "red")
    names = [job.name for job in rig.status().recent]
    assert {"blue's", "fine", "fine too", f"broken {RECENT_JOBS - 1}"} <= set(names)


@pytest.mark.parametrize("lent", [False, True], ids=["home", "lent"])
def test_slots_that_are_taken_and_freed_while_a_switch_is_read_are_not_in_use(lent, monkeypatch):
    rig, seqs = PoolRig(slots=32), count()
    spare = rig.lend("spare")
    ranks = rig.start("a")
    link, rig.via = (spare.switch, spare.offer.host) if lent else (rig.link, HOME)
    for seq in range(100, 103):
        rig.send(ranks[0], seq)

    def under_load(entities, read=link.read):
        rig.summed(ranks, list(islice(seqs, 12)))
        return read(entities)

    monkeypatch.setattr(link, "read", under_load)
    assert rig.status().slots.in_use == (taken(spare) if lent else len(rig.taken())) == 3
