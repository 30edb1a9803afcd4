"""A served controller over two leaves and two spines, whose trunks are socket pairs."""

import socket
import threading
import time
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import dataclass

import pytest
from controller.core.racks import leaf_spine
from controller.core.rig import BUILD, HOST
from support.live import TIMEOUT
from support.waiting import until

import netsum
from netsum_cli.commands import status
from netsum_controller import Controller, Fabric, SwitchConfig
from netsum_controller.server.connections import SILENCE_SECONDS
from netsum_pipelines import P4INFO, PROGRAM
from netsum_protocol.channel import connect
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2_grpc import ControllerStub
from netsum_softswitch import SoftSwitch
from netsum_softswitch.native import runtime
from netsum_softswitch.server.service import Service

TOPOLOGY = leaf_spine(hosts=1)
NAMES = [switch.name for switch in TOPOLOGY.switches]


@dataclass
class Cables:
    ends: dict

    @property
    def numbers(self):
        return self.ends.keys()

    def open(self, number):
        return self.ends[number].dup()

    def wrap(self, number, opened):
        return runtime().ss_frame_port_new(opened.fileno(), number)


class Served(ExitStack):
    def __enter__(self):
        self.ends = {name: {} for name in NAMES}
        for link in TOPOLOGY.links:
            pair = map(self.enter_context, socket.socketpair(type=socket.SOCK_SEQPACKET))
            self.ends[link.leaf][link.leaf_port], self.ends[link.spine][link.spine_port] = pair
        self.running = {name: self.enter_context(ExitStack()) for name in NAMES}
        self.addresses = dict.fromkeys(NAMES, f"{HOST}:0")
        files = {"program": BUILD / PROGRAM, "p4info": BUILD / P4INFO}
        switches = [
            SwitchConfig(**dict(wiring), **files, address=self.start(wiring.name), device_id=number)
            for number, wiring in enumerate(TOPOLOGY.switches)
        ]
        controller = self.enter_context(Controller(Fabric(switches=switches), lease_seconds=600))
        self.address = controller.address
        self.client = self.enter_context(netsum.Client(self.address, timeout=TIMEOUT))
        self.api = ControllerStub(self.enter_context(connect(self.address)))
        return self

    def start(self, name):
        switch = SoftSwitch(
            Cables(self.ends[name]), self.addresses[name], device_id=NAMES.index(name)
        )
        self.addresses[name] = self.running[name].enter_context(switch).address
        return switch.address

    def join(self, job):
        port = 9000 + ord(job)  # No job may have another's address.
        requests = [
            pb.JoinRequest(job=job, rank=rank, world_size=2, host=leaf.ports[0].ip, udp_port=port)
            for rank, leaf in enumerate(TOPOLOGY.leaves)
        ]
        return [call.result() for call in list(map(self.api.Join.future, requests))]

    def lanes(self):
        return [switch.lanes for switch in self.client.status().switches[2:]]


@pytest.fixture
def served():
    with Served() as fabric:
        assert fabric.join("a")[0].racks == [0, 1]
        until(lambda: fabric.lanes() == [32, 32])
        yield fabric


def test_probes_find_a_cut_trunk_and_the_status_shows_it(served, capsys):
    served.ends["s0"][0].shutdown(socket.SHUT_RD)
    until(lambda: served.lanes() == [0, 64])
    flags = Namespace(controller=served.address, json=False, most_switches=None)
    assert status.execute(flags) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "l0 leaf up 0 - 1 of 2 up, down to s0" in lines
    assert "s1 spine up 0 64 2 of 2 up" in lines


def test_a_spine_stops_and_comes_back_empty(served):
    served.running["s1"].close()
    until(lambda: served.lanes() == [64, 0])
    served.start("s1")
    until(lambda: served.lanes() == [32, 32] and not served.client.status().warnings)


def test_a_frozen_spine_is_given_up_on(monkeypatch):
    thawed, spine = threading.Event(), set()
    thawed.set()

    def freezing(method):
        def answer(self, request, context):
            if getattr(request, "device_id", None) == NAMES.index("s0"):
                spine.add(self)
            if self in spine:
                thawed.wait()
            return method(self, request, context)

        return answer

    for name in ("Read", "Write", "Capabilities", "GetForwardingPipelineConfig"):
        monkeypatch.setattr(Service, name, freezing(getattr(Service, name)))
    with Served() as served:
        served.callback(thawed.set)
        served.join("a")
        thawed.clear()
        until(lambda: served.lanes() == [0, 64])
        assert "silent" in served.client.status().warnings[0]
        served.join("b")
        thawed.set()
        until(lambda: served.lanes() == [64, 64])


def test_no_switch_is_given_up_on_while_all_are_slow(monkeypatch):
    thawed = threading.Event()
    thawed.set()

    def freezing(method):
        return lambda *arguments: thawed.wait() and method(*arguments)

    for name in ("Read", "Capabilities"):
        monkeypatch.setattr(Service, name, freezing(getattr(Service, name)))
    with Served() as served:
        served.callback(thawed.set)
        served.join("a")
        thawed.clear()
        status = served.api.GetStatus.future(pb.GetStatusRequest())
        time.sleep(2 * SILENCE_SECONDS)
        thawed.set()
        assert [switch.up for switch in status.result().switches] == [True] * 4
