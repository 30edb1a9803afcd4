"""A served controller loads and programs Intel's model, through the strict server."""

from contextlib import contextmanager

from p4src.dataplane.rig import Peer, Sent, frame
from p4src.tofino import harness
from p4src.tofino.record import compiled
from p4src.tofino.server import Server
from p4src.tofino.test_parity import each_model
from p4src.tofino.test_served import cables, fabric_of, join
from p4src.tofino.test_writes import CPU_PORTS
from support.waiting import until

from netsum_controller import Controller
from netsum_controller.switches.pipeline import key
from netsum_pipelines import P4INFO, device_config
from netsum_pipelines.tofino import DEVICE_CONFIG
from netsum_protocol import wire
from netsum_protocol.channel import connect
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2_grpc import ControllerStub


@each_model
def test_a_job_is_summed_and_what_it_leaves_is_swept(chip, tmp_path):
    output, files = compiled(chip), (f"pipe/{chip.target}.bin", "pipe/context.json")
    packed = device_config.pack(*((output / name).read_bytes() for name in files))
    (tmp_path / DEVICE_CONFIG).write_bytes(packed)

    @contextmanager
    def load(*parts):
        (tmp_path / "pipe").mkdir()
        for name, part in zip(files, parts, strict=True):
            (tmp_path / name).write_bytes(part)
        with harness.model(chip, tmp_path) as model:
            # Every entry is to be the controller's.
            model.set(key("cpu_ports", port=harness.CPU_PORT), None)
            yield model

    ports, cpu_port = cables(8, 16, 16), CPU_PORTS[chip.architecture]
    peers = [Peer(port["number"], port["mac"], port["ip"], 5000) for port in ports]
    switch = {"p4info": output / P4INFO, "cpu_port": cpu_port, "ports": ports}
    with (
        Server(load, cpu_port) as server,
        Controller(
            fabric_of(tmp_path, switch | {"address": server.address}), lease_seconds=600
        ) as controller,
        connect(controller.address) as channel,
    ):
        members = join(api := ControllerStub(channel), ports)

        def contribute(rank, seq):
            name = {"group": members[rank].group, "epoch": members[rank].epoch, "source": rank}
            header = wire.Header(kind=wire.Kind.CONTRIBUTION, seq=seq, **name)
            words = [10**rank * word for word in range(chip.words)]
            peer = peers[rank]
            left = server.process(peer.port, frame(peer.port, header, words, peer=peer))
            return [Sent.parse(*each) for each in left]

        def status():
            return api.GetStatus(pb.GetStatusRequest())

        seq = members[0].first_seq
        assert contribute(0, seq) == contribute(1, seq) == []
        results = sorted(contribute(2, seq), key=lambda sent: sent.to)
        total = [111 * word for word in range(chip.words)]
        assert [(sent.to, sent.header.kind, sent.words) for sent in results] == [
            (peer, wire.Kind.RESULT, total) for peer in peers
        ]

        contribute(0, (seq + 1) % (1 << 32))
        assert status().slots.in_use == 1
        for member in members:
            api.Leave(pb.LeaveRequest(lease=member.lease))
        until(lambda: status().slots.in_use == 0, 120)
        assert server.packets_out and not status().warnings
