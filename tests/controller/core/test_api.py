"""netsum.v1.Controller and its Python client."""

from math import inf, nan

import grpc
import pytest
from controller.core.test_admission import resized
from grpc import StatusCode as Code
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from support.live import TIMEOUT, Live, assert_summed
from support.waiting import until

from netsum.control.client import Client, Share
from netsum.errors import ControllerError
from netsum_protocol.v1 import controller_pb2 as pb


@pytest.fixture(scope="module")
def running(shared):
    return shared.start("running", launch="one")


@pytest.fixture
def refused(shared, running):
    """Makes a call that must fail, and checks that it changed nothing."""

    def picture():
        status = shared.api.GetStatus(pb.GetStatusRequest())
        for job in status.jobs:
            job.seconds = 0
        return status, shared.client.get_policy(), shared.entries()

    def call(method, request, code, cause):
        before = picture()
        with pytest.raises(grpc.RpcError) as caught:
            method(request)
        assert caught.value.code() == code
        assert cause in caught.value.details()
        assert picture() == before

    return call


def test_reflection_and_health(shared):
    database = ProtoReflectionDescriptorDatabase(shared.channel)
    assert {"netsum.v1.Controller", "grpc.health.v1.Health"} <= set(database.get_services())
    (service,) = database.FindFileContainingSymbol("netsum.v1.Controller").service
    assert {"Join", "GetStatus", "SetPolicy"} <= {method.name for method in service.method}
    for name in ("", "netsum.v1.Controller"):
        request = health_pb2.HealthCheckRequest(service=name)
        reply = health_pb2_grpc.HealthStub(shared.channel).Check(request)
        assert reply.status == reply.SERVING


@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        ({"job": ""}, Code.INVALID_ARGUMENT, "needs a name"),
        ({"job": "two\nlines"}, Code.INVALID_ARGUMENT, "printable"),
        ({"group": "g" * 201}, Code.INVALID_ARGUMENT, "at most 200"),
        ({"world_size": 0}, Code.INVALID_ARGUMENT, "1 to 1024 ranks"),
        ({"world_size": 1025}, Code.INVALID_ARGUMENT, "1 to 1024 ranks"),
        ({"rank": 2}, Code.INVALID_ARGUMENT, "out of range"),
        ({"host": "localhost"}, Code.INVALID_ARGUMENT, "IPv4 address"),
        ({"host": "0.0.0.0"}, Code.INVALID_ARGUMENT, "one host"),
        ({"udp_port": 65536}, Code.INVALID_ARGUMENT, "1 to 65535"),
        ({"path": {}}, Code.INVALID_ARGUMENT, "no UDP port 0"),
        ({"path": {"words": 360}}, Code.INVALID_ARGUMENT, "32 words a packet, not 360"),
        ({"hints": {"remaining_time": nan}}, Code.INVALID_ARGUMENT, "remaining_time"),
        ({"wait_seconds": -1}, Code.INVALID_ARGUMENT, "cannot wait"),
        ({"job": "running", "launch": "two"}, Code.ALREADY_EXISTS, "another launch"),
        ({"job": "running", "launch": "one"}, Code.ALREADY_EXISTS, "already taken"),
        (
            {"job": "naïve 训练", "world_size": 4, "rank": 1, "wait_seconds": 0.01},
            Code.DEADLINE_EXCEEDED,
            "ranks 0, 2, 3 of job 'naïve 训练' did not join",
        ),
    ],
)
def test_a_bad_join(shared, refused, fields, code, cause):
    refused(shared.api.Join, shared.rank(**{"job": "new", **fields}).request, code, cause)


@pytest.mark.parametrize(
    ("name", "parameters", "cause"),
    [
        ("", {}, "choose from fair, fcfs, preempt, static"),
        ("policy.py:Mine", {}, "no policy is named"),
        ("static", {"size": "4"}, "it has slots_per_job"),
        ("static", {"slots_per_job": "-1"}, "slots_per_job=-1"),
        ("preempt", {"layer_cap": "many"}, "layer_cap=many"),
        ("preempt", {"min_service": "inf"}, "min_service=inf"),
    ],
)
def test_a_bad_policy(shared, refused, name, parameters, cause):
    request = pb.SetPolicyRequest(name=name, parameters=parameters)
    refused(shared.api.SetPolicy, request, Code.INVALID_ARGUMENT, cause)


def test_a_bad_lease_or_hint(shared, running, refused):
    refused(shared.api.Renew, pb.RenewRequest(lease="guess"), Code.NOT_FOUND, "lease")
    refused(shared.api.Leave, pb.LeaveRequest(), Code.NOT_FOUND, "lease")
    request = pb.RenewRequest(
        lease=running[0].membership.lease, hints={"comm_ratio": inf}, report={"retransmits": 5}
    )
    refused(shared.api.Renew, request, Code.INVALID_ARGUMENT, "comm_ratio")


def test_a_waiting_rank_holds_its_place_until_its_call_is_cancelled(launch):
    live = launch()

    def answer(rank, world_size=3):
        request = live.rank("a", rank, world_size, launch="one", wait_seconds=0.001).request
        return live.api.Join.future(request).details()

    waiting = live.api.Join.future(live.rank("a", 0, 3, launch="one").request)
    until(lambda: "rank 2 of job 'a' did not join" in answer(1))
    assert "already taken" in answer(0)
    assert "world size 2, but rank 0 gave 3" in answer(1, 2)
    waiting.cancel()
    until(lambda: "ranks 0, 2 of job 'a' did not join" in answer(1))
    assert_summed(live.start("a", 2), 1)


def test_an_operator_watches_a_job_and_changes_the_policy(launch):
    live = launch(slots=64)
    client = live.client
    a, b = live.start("a", 32), live.start("b")
    assert_summed(a, 1)
    assert [info.name for info in client.policies()] == ["preempt", "static", "fcfs", "fair"]
    assert client.policies()[1].parameters[0].type == "int"
    preview = client.set_policy("static", {"slots_per_job": 16}, dry_run=True)
    assert preview.shares == [Share("a", 16, 2, 16), Share("b", 16, 2, 16)]
    assert client.get_policy().name == "preempt"
    assert client.set_policy("static", {"slots_per_job": 16}) == preview
    assert client.get_policy().parameters == {"slots_per_job": "16"}
    assert live.api.Renew(pb.RenewRequest(lease=b[0].membership.lease)).window == 16
    assert_summed(a, 2)
    live.leave(a)
    status = client.status()
    assert (status.policy, status.slots.allocated, status.slots.in_use) == ("static", 16, 0)
    assert [(job.name, job.switch_chunks) for job in status.recent + status.jobs] == [
        ("a", 2),
        ("b", 0),
    ]


def test_the_client_says_what_went_wrong(launch, monkeypatch):
    live = launch()
    with pytest.raises(ControllerError, match="no policy is named 'lottery'") as caught:
        live.client.set_policy("lottery")
    assert caught.value.__cause__.code() == Code.INVALID_ARGUMENT
    monkeypatch.setenv("NETSUM_CONTROLLER", live.switch.address)
    with Client() as client, pytest.raises(ControllerError, match="not a netsum controller"):
        client.status()
    live.controller.close()
    with pytest.raises(ControllerError, match="cannot reach the controller"):
        live.client.status()
    with pytest.raises(ControllerError, match="HOST:PORT"):
        Client("127.0.0.1")
    monkeypatch.delenv("NETSUM_CONTROLLER")
    with pytest.raises(ControllerError, match="set NETSUM_CONTROLLER"):
        Client()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "at least one of weight"),
        ({"weight": "2", "colour": "red"}, "no setting 'colour'"),
        ({"priority": "9", "weight": "0"}, "weight is a number from 0.001"),
        ({"weight": "nan"}, "not 'nan'"),
        ({"priority": "256"}, "from 2 to 255"),
        ({"priority": "2.5"}, "whole number"),
        ({"min_slots": "65"}, "from 0 to 64"),
        ({"max_slots": "-1"}, "max_slots is"),
        ({"min_slots": "9", "max_slots": "8"}, "above max_slots"),
    ],
)
def test_bad_settings(shared, refused, settings, cause):
    request = pb.UpdateJobRequest(name="running", settings=settings)
    refused(shared.api.UpdateJob, request, Code.INVALID_ARGUMENT, cause)


def test_a_job_that_is_unknown_finished_or_promised_too_much(shared, refused):
    api, other = shared.api, shared.start("other")
    shared.client.update_job("other", min_slots=60)
    request = pb.UpdateJobRequest(name="running", settings={"min_slots": "5"})
    refused(api.UpdateJob, request, Code.RESOURCE_EXHAUSTED, "promised 60 of the 64")
    shared.leave(other)
    for name, cause in (("other", "has finished"), ("nobody", "no job is named")):
        refused(api.EvictJob, pb.EvictJobRequest(name=name), Code.NOT_FOUND, cause)
    request.name = "other~2"
    refused(api.UpdateJob, request, Code.NOT_FOUND, "no job named 'other~2' is running")
    refused(api.GetJob, pb.GetJobRequest(), Code.NOT_FOUND, "no job is named")


@pytest.mark.parametrize("seconds", [-1, nan, inf])
def test_a_bad_interval(shared, running, refused, seconds):
    request = pb.WatchRequest(interval_seconds=seconds)
    refused(lambda r: next(shared.api.Watch(r)), request, Code.INVALID_ARGUMENT, "interval")
    request = pb.RenewRequest(lease=running[0].membership.lease, wait_seconds=seconds)
    refused(shared.api.Renew, request, Code.INVALID_ARGUMENT, "cannot wait")


def test_a_preview_changes_nothing_and_a_new_window_is_told_at_once(launch):
    live = launch(slots=64, policy="static")
    client, (rank, _) = live.client, live.start("a")
    request = pb.RenewRequest(
        lease=rank.membership.lease, window=64, wait_seconds=300, report={"retransmits": 1}
    )
    held = live.api.Renew.future(request)
    until(lambda: client.job("a").job.retransmits)
    entries, preview = live.entries(), client.update_job("a", max_slots=8, dry_run=True)
    assert client.evict_job("a", dry_run=True).shares == [Share("a", 0, 0, 64)]
    job = client.job("a").job
    assert (live.entries(), job.settings.max_slots, job.evicted) == (entries, None, False)
    assert not held.done()
    assert client.update_job("a", max_slots=8) == preview
    assert held.result(TIMEOUT).window == 8
    assert client.update_job("a", max_slots=None).shares[0].slots == 64


def test_watch_gives_each_event_once_and_ends_with_the_controller(launch):
    live = launch()
    live.start("a")
    updates = live.client.watch(0.05)
    assert [e.text for e in next(updates).events if e.job == "a"] == ["started with 2 ranks"]
    live.client.evict_job("a")
    update = next(update for update in updates if update.events)
    assert [event.text for event in update.events] == ["evicted from the switch"]
    assert update.status.jobs[0].evicted
    assert next(live.client.watch(after_event=update.events[0].number)).events == []
    live.controller.close()
    with pytest.raises(ControllerError, match="controller at"):
        list(updates)


def test_a_queued_join_starts_when_there_is_room_or_is_told_why_not(tmp_path):
    (tmp_path / "small.txtpb").write_text(str(resized(members=2).info))

    class Small(Live):
        def fabric(self):
            return super().fabric(p4info=tmp_path / "small.txtpb")

    with Small() as live:
        first = live.start("first")
        late = live.api.Join.future(live.rank("late", 0, 1, queue=True, wait_seconds=0.01).request)
        assert late.code() == Code.RESOURCE_EXHAUSTED
        assert "queued for 0.01 s, with no room" in late.details()
        queued = live.api.Join.future(live.rank("queued", 0, 1, queue=True).request)
        until(lambda: [waiting.job for waiting in live.client.status().waiting] == ["queued"])
        live.leave(first)
        assert queued.result().lease
