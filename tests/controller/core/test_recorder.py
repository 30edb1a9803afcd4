"""What the core stores and logs, and what it remembers of a job."""

import pytest
from controller.core.rig import WIRING, Rig, pipeline
from pydantic import TypeAdapter

from netsum_controller import Core, policies
from netsum_controller.recorder import MAX_EVENTS
from netsum_controller.state import State
from netsum_protocol.v1 import controller_pb2 as pb

JSON = TypeAdapter(State)


def test_a_change_is_stored_before_anyone_hears_of_it_and_a_renewal_is_not():
    order = []
    rig = Rig(on_change=lambda _, changes: order.extend(changes.jobs or {"a line of the log"}))
    other = rig.start("other")
    order.clear()
    rig.core.join(rig.request("a", 0, 1), 0, lambda: order.append("joined"))
    rig.renew(other[0], report=pb.Report(retransmits=1))
    rig.tick()
    rig.core.evict_job("a", 0, dry_run=True)
    assert order == ["a", "a line of the log", "joined"]
    order.clear()
    rig.core.evict_job("other", 0)
    assert order == ["other", "a line of the log"]


def test_jobs_go_on_while_storing_fails_and_nothing_is_skipped():
    stored, full = set(), []

    def store(_, changes):
        if full:
            raise OSError("no space left")
        stored.update(changes.jobs)

    rig = Rig(on_change=store)
    running, ending = rig.start("running"), rig.start("a")
    stored.clear()
    full.append(True)
    rig.leave(ending)
    assert rig.summed(running, [0]) == 1
    assert list(rig.status().warnings) == ["cannot store the state: no space left"]
    full.clear()
    rig.tick()
    assert (stored, list(rig.status().warnings)) == ({"a"}, [])


@pytest.mark.parametrize("slots", [128, 32])
def test_a_core_goes_on_from_a_stored_state_even_with_fewer_slots(slots):
    rig = Rig(slots=128)
    a, b = rig.start("a"), rig.start("b")
    rig.core.set_policy(policies.create("fair", {"borrow": False}), 0)
    rig.core.update_job("a", {"weight": "3"}, 0)
    rig.link.updates.clear()
    state = JSON.validate_json(JSON.dump_json(rig.core.state))
    rig.core = Core(pipeline(), WIRING, rig.link, slots=slots, state=state)
    rig.core.resync()
    rig.tick()
    assert bool(rig.link.updates) == (slots == 32)
    assert rig.core.policy == policies.Fair(borrow=False)
    assert [job.slots for job in rig.status().jobs] == [slots * 3 // 4, slots // 4]
    assert rig.summed(a, range(8)) == rig.summed(b, range(8)) == 8
    assert rig.core.job_of_lease(b[0].lease) == ("b", None)


def test_the_log_tells_each_change_and_trouble_once_and_is_bounded():
    rig = Rig()
    rig.start("a")
    rig.core.update_job("a", {"weight": "2", "priority": "default"}, 0)
    rig.core.evict_job("a", 0)
    rig.core.evict_job("a", 0)
    rig.link.up = False
    rig.tick(), rig.tick()
    rig.link.up = True
    rig.tick(), rig.tick(5)
    assert [(e.job, e.text, e.failure) for e in rig.core.update(1, 5).events] == [
        ("a", "set priority=default weight=2.0", False),
        ("a", "evicted from the switch", False),
        ("", "the link is down", True),
        ("", "the switch is back", False),
        ("a", "rank 0: its lease ran out", True),
        ("a", "rank 1: its lease ran out", True),
        ("a", "ended", False),
    ]
    for _ in range(MAX_EVENTS):
        rig.core.log(5, "controller", "more")
    events = rig.core.update(0, 5).events
    assert (len(events), events[-1].number) == (MAX_EVENTS, MAX_EVENTS + 8)


@pytest.mark.parametrize(
    "noise",
    [
        lambda n: {"subject": "job", "job": "noisy"},
        lambda n: {"subject": "job", "job": f"noisy {n}", "team": "red"},
        lambda n: {"subject": "access", "actor": f"stranger {n}"},
        lambda n: {"subject": "switch"},
    ],
    ids=["one job", "a team's many jobs", "refusals", "a switch"],
)
def test_a_flood_leaves_the_rest_of_the_log(noise):
    rig = Rig()
    rig.core.update_team("red", {"weight": "2"}, 0, actor="alice")
    rig.leave(rig.start("quiet", team="blue"))
    before = list(rig.core.state.events)
    assert [(e.team, e.actor) for e in before] == [("red", "alice"), ("blue", ""), ("blue", "")]
    for n in range(MAX_EVENTS + 100):
        rig.core.log(0, text="noise", **noise(n))
    assert rig.core.state.events[:3] == before and len(rig.core.state.events) == MAX_EVENTS


def test_a_finished_job_is_explained():
    rig = Rig()
    rival, ranks = rig.start("rival"), rig.start("a", 3)
    winner = rival[0].membership.group
    rig.renew(ranks[0], report=pb.Report(waited_for={1: 1, 2: 1}, evicted_by={winner: 2}))
    rig.leave(rival)
    for rank, retransmits in zip(ranks, (0, 7, 1), strict=True):
        waits = {1: 1, 2: 9, 77: 1}
        report = pb.Report(retransmits=retransmits, waited_for=waits, evicted_by={winner: 5})
        rig.leave([rank], report=report)
    detail = rig.core.job_detail("a", 0)
    assert not detail.running
    assert detail.preempted_by == {"rival": 15}
    assert [(r.retransmits, r.waited_for_seconds) for r in detail.ranks] == [(0, 0), (7, 1), (1, 9)]
    assert [event.text for event in detail.events] == ["started with 3 ranks", "finished"]
