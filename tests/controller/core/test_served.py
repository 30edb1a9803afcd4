"""The served controller and its switch: leases in real time, P4Runtime, and restarts."""

import socket
import threading

import grpc
import pytest
from controller.core.rig import HOST, pipeline
from grpc_health.v1 import health_pb2, health_pb2_grpc
from support.live import assert_summed
from support.waiting import until

from netsum_controller import Controller, InvalidError, SwitchError
from netsum_controller.switches.p4client import P4RuntimeSwitch
from netsum_controller.switches.pipeline import key
from netsum_os.addresses import split_address
from netsum_p4runtime import p4runtime
from netsum_protocol.v1 import controller_pb2 as pb


def serving(live):
    request = health_pb2.HealthCheckRequest(service="netsum.v1.Controller")
    reply = health_pb2_grpc.HealthStub(live.channel).Check(request)
    return reply.status == reply.SERVING


def take_over(live, **changes):
    """A P4Runtime client in the controller's place."""
    (config,) = live.fabric(**changes).switches
    switch = P4RuntimeSwitch(config, pipeline())
    live.callback(switch.close)

    def connected():
        try:
            switch.connect()
        except SwitchError as error:
            assert "another controller" in str(error)
        return switch.connected

    until(connected)
    return switch


def test_a_job_that_stops_renewing_is_swept_and_one_that_renews_goes_on(launch):
    live = launch(lease_seconds=2)
    dead, alive = live.start("dead"), live.start("alive")

    def in_use():
        for rank in alive:
            live.api.Renew(pb.RenewRequest(lease=rank.membership.lease))
        return live.client.status().slots.in_use

    for seq in range(20):
        dead[0].send(seq)
    until(lambda: in_use() == 20)
    until(lambda: in_use() == 0)
    status = live.client.status()
    assert [job.name for job in status.jobs] == ["alive"]
    assert status.recent[0].failure == "rank 0: its lease ran out"
    assert_summed(alive, 1)


def test_a_restarted_switch_gets_its_program_and_entries_back(launch):
    live = launch()
    live.start("a")
    entries, address = live.entries(), live.switch.address
    live.stop_switch()
    until(lambda: not serving(live))
    assert address in live.client.status().warnings[0]
    refusal = live.api.Join.future(live.rank("b", 0, 1).request)
    assert refusal.code() == grpc.StatusCode.FAILED_PRECONDITION
    live.start_switch(address)
    until(lambda: serving(live) and not live.client.status().warnings)
    assert live.entries() == entries
    assert [job.name for job in live.client.status().jobs] == ["a"]


def test_a_silent_switch_holds_up_no_lease(launch):
    live = launch()
    ranks = live.start("a")
    live.stop_switch()
    with socket.create_server(split_address(live.switch.address)) as silent:
        silent.settimeout(20)
        with silent.accept()[0]:
            for _ in range(200):
                live.api.Renew(pb.RenewRequest(lease=ranks[0].membership.lease), timeout=5)
            assert not serving(live)
            live.controller.close()


def test_jobs_outlive_the_controller_and_only_another_program_is_loaded(launch, tmp_path):
    live = launch()
    ranks = live.start("a")
    live.controller.close()
    assert_summed(ranks, 1)
    take_over(live).close()
    assert_summed(ranks, 2)
    other = tmp_path / "other.json"
    other.write_bytes(live.fabric().switches[0].program.read_bytes() + b"\n")
    take_over(live, program=other)
    assert live.entries() == {}


def test_a_refused_write_names_its_update(launch):
    live = launch()
    live.controller.close()
    absent = pipeline().update(p4runtime.Update.DELETE, key("addresses", group=1, rank=0), None)
    with pytest.raises(SwitchError, match=r"1 of 1 updates failed.*NOT_FOUND.*DELETE"):
        take_over(live).write([absent])


def test_a_controller_that_cannot_start_says_why_and_disturbs_nothing(launch, tmp_path):
    live = launch()
    ranks = live.start("a")
    for changes, options, error, cause in [
        ({}, {}, SwitchError, "another controller is its primary"),
        ({}, {"listen": live.controller.address}, InvalidError, "in use"),
        ({}, {"listen": "0.0.0.0:0"}, InvalidError, "not a loopback address"),
        ({}, {"listen": HOST}, InvalidError, "HOST:PORT"),
        ({"program": tmp_path / "absent.json"}, {}, InvalidError, "absent.json"),
    ]:
        with pytest.raises(error, match=cause):
            Controller(live.fabric(**changes), **options)
    assert_summed(ranks, 1)
    assert serving(live)


def test_a_switch_that_is_not_running_is_named(launch):
    live = launch()
    live.stop_switch()
    with pytest.raises(SwitchError, match=f"{live.switch.address}: it is not running"):
        Controller(live.fabric())


def test_a_call_that_never_returns_ends_with_the_connection(launch):
    live = launch()
    live.controller.close()
    switch = take_over(live)
    released = threading.Event()
    live.callback(released.set)

    def stuck(*_, **__):
        live.stop_switch()
        released.wait()
        return []

    switch._service.Read = stuck
    with pytest.raises(SwitchError, match="cannot control the switch"):
        switch.read(pipeline().wildcards())
