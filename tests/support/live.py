"""A served controller on the embedded switch, with ranks that are bare UDP sockets."""

import socket
from contextlib import ExitStack
from dataclasses import dataclass

from controller.core.rig import BUILD, HOST, contribution, parsed, pipeline, total_of

from netsum.control.client import Client
from netsum_controller import Controller, Fabric, Port, SwitchConfig
from netsum_p4runtime import p4runtime, stub
from netsum_pipelines import P4INFO, PROGRAM
from netsum_protocol import wire
from netsum_protocol.channel import connect, connect_to_switch
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2_grpc import ControllerStub
from netsum_softswitch import SoftSwitch, UdpPorts

TIMEOUT = 20


@dataclass
class Rank:
    socket: socket.socket
    request: pb.JoinRequest
    membership: pb.Membership = None

    def send(self, seq):
        packet = contribution(self.membership, self.request.rank, seq)
        self.socket.sendto(packet, (HOST, self.request.path.udp_port))


def assert_summed(ranks, seq):
    for rank in ranks:
        rank.send(seq)
    for rank in ranks:
        header, words = parsed(rank.socket.recv(2048))
        assert (header.kind, header.seq, words) == (
            wire.Kind.RESULT,
            seq,
            total_of(len(ranks), seq),
        )


class Live(ExitStack):
    def __init__(self, **options):
        super().__init__()
        self._options = {"lease_seconds": 600, **options}

    def __enter__(self):
        self._switch = self.enter_context(ExitStack())
        self.start_switch()
        self.controller = self.enter_context(Controller(self.fabric(), **self._options))
        self.channel = self.enter_context(connect(self.controller.address))
        self.api = ControllerStub(self.channel)
        self.client = self.enter_context(Client(self.controller.address))
        return self

    def start_switch(self, listen=f"{HOST}:0"):
        ports = UdpPorts(count=4, host=HOST, mac=wire.SWITCH_MAC, udp_port=wire.UDP_PORT)
        self.switch = self._switch.enter_context(SoftSwitch(ports, listen))

    def stop_switch(self):
        self._switch.close()

    def fabric(self, **changes):
        config = {
            "address": self.switch.address,
            "program": BUILD / PROGRAM,
            "p4info": BUILD / P4INFO,
            "host": HOST,
            "window": 64,
            "ports": [Port(number=n, udp_port=udp) for n, udp in self.switch.udp_ports.items()],
        }
        return Fabric(switches=[SwitchConfig(**{**config, **changes})])

    def rank(self, job, rank=0, world_size=2, **fields):
        opened = self.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        opened.bind((HOST, 0))
        opened.settimeout(TIMEOUT)
        usual = {
            "host": HOST,
            "udp_port": opened.getsockname()[1],
            "path": self.api.GetPath(pb.GetPathRequest()),
            "wait_seconds": TIMEOUT,
        }
        request = pb.JoinRequest(job=job, rank=rank, world_size=world_size, **{**usual, **fields})
        return Rank(opened, request)

    def start(self, job, world_size=2, **fields):
        ranks = [self.rank(job, rank, world_size, **fields) for rank in range(world_size)]
        calls = [self.api.Join.future(rank.request) for rank in ranks]
        for rank, call in zip(ranks, calls, strict=True):
            rank.membership = call.result()
        return ranks

    def leave(self, ranks):
        for rank in ranks:
            self.api.Leave(pb.LeaveRequest(lease=rank.membership.lease))

    def entries(self):
        """The switch's tables, read as a client that is not its primary."""
        with connect_to_switch(self.switch.address) as channel:
            replies = stub(channel).Read(p4runtime.ReadRequest(entities=pipeline().wildcards()))
            return dict(pipeline().decode(e) for reply in replies for e in reply.entities)
