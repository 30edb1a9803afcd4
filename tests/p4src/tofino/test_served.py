"""A served controller, and a server with the habits of open-p4studio's."""

import json
from contextlib import ExitStack, closing

import pytest
from controller.server.forwarding import forwarding
from google.protobuf import text_format
from p4src.tofino.server import Server
from support.waiting import until

from netsum_cli.fabric import fabric_file
from netsum_controller import Controller, InvalidError, Pipeline, SwitchError
from netsum_controller.switches import election
from netsum_controller.switches.p4client import P4RuntimeSwitch
from netsum_controller.switches.pipeline import MULTICAST, action, key
from netsum_p4runtime import p4info
from netsum_pipelines import P4INFO, device_config, shipped
from netsum_pipelines.compile import CompileError
from netsum_pipelines.tofino import CHIPS, DEVICE_CONFIG
from netsum_protocol import wire
from netsum_protocol.channel import connect
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2_grpc import ControllerStub

HOST = "127.0.0.254"
BINARY, CONTEXT = bytes(range(256)) * (5 << 12), b'{"tables": []}'
"""Like a real program, they pass the 4 MB that gRPC takes by default."""
TOFINO_1, TOFINO_2 = (chip.folder / P4INFO for chip in CHIPS)


def cables(*numbers):
    return [
        {"number": number, "ip": f"127.0.0.{n}", "mac": f"02:00:00:00:00:{n:02x}"}
        for n, number in enumerate(numbers, 1)
    ]


def fabric_of(folder, *switches):
    """Through a fabric file, whose program is DEVICE_CONFIG in that folder."""
    usual = {"program": DEVICE_CONFIG, "p4info": TOFINO_1, "host": HOST, "window": 64}
    described = {"switches": [usual | each for each in switches]}
    (folder / "fabric.yaml").write_text(json.dumps(described, default=str))
    return fabric_file.read(folder / "fabric.yaml")


def join(api, ports):
    path = api.GetPath(pb.GetPathRequest())
    job = {"job": "a", "world_size": len(ports), "udp_port": 5000, "path": path, "wait_seconds": 60}
    requests = [pb.JoinRequest(rank=n, host=port["ip"], **job) for n, port in enumerate(ports)]
    return [call.result() for call in list(map(api.Join.future, requests))]


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def server(stack, tmp_path):
    (tmp_path / DEVICE_CONFIG).write_bytes(device_config.pack(BINARY, CONTEXT))
    return stack.enter_context(Server())


@pytest.fixture
def client(stack, server, tmp_path):
    def client(address=server.address, silence=None):
        (config,) = fabric_of(tmp_path, {"address": address, "ports": cables(0)}).switches
        switch = P4RuntimeSwitch(config, Pipeline.load(config.p4info), silence)
        return stack.enter_context(closing(switch))

    return client


def of_table(server, *tables):
    return {name: does for name, does in server.referee.held().items() if name.table in tables}


@pytest.mark.parametrize(
    ("build", "cpu_port", "first", "loop"),
    [
        (TOFINO_1, 64, 0, None),
        (TOFINO_1, 192, 132, None),
        (TOFINO_1, 320, 132, 196),
        (TOFINO_2, 0, 8, None),
        (TOFINO_2, 0, 264, 262),
    ],
    ids=lambda value: value.parent.name if hasattr(value, "parent") else None,
)
def test_a_controller_loads_a_tofino_once_and_admits_a_job(
    server, tmp_path, build, cpu_port, first, loop
):
    ports = cables(first, first + 8, first + 8)
    switch = {"address": server.address, "p4info": build, "cpu_port": cpu_port, "ports": ports}
    fabric = fabric_of(tmp_path, switch | {"queue": 20000})
    with Controller(fabric) as controller, connect(controller.address) as channel:
        group = join(api := ControllerStub(channel), ports)[0].group
        assert not api.GetStatus(pb.GetStatusRequest()).warnings

    ways_in = {key("cpu_ports", port=cpu_port): action("from_controller")}
    if loop:
        ways_in[key("cpu_ports", port=loop)] = action("from_controller")
        ways_in[key("detours", port=cpu_port, kind=wire.Kind.SWEEP)] = action("to_pipe", port=loop)
    assert of_table(server, "cpu_ports", "detours") == ways_in
    # Egress finds a result's rank in the low byte of the replication id, which is never zero.
    replicas = server.referee.held()[key(MULTICAST, id=group)].params
    assert replicas == ((first, 256), (first + 8, 257), (first + 8, 258))

    with Controller(fabric):
        assert len(of_table(server, "members")) == 3
    assert server.loaded == [(BINARY, CONTEXT)]


def test_probes_come_back_by_each_switchs_own_cpu_port(stack, server, tmp_path):
    spine = stack.enter_context(Server())
    trunks = [{"port": 260, "to": "spine", "to_port": 132}]
    fabric = fabric_of(
        tmp_path,
        {"address": server.address, "cpu_port": 320, "ports": cables(0), "trunks": trunks},
        {"address": spine.address, "cpu_port": 192, "name": "spine"},
    )
    with Controller(fabric):
        until(lambda: server.packets_out and spine.packets_out)
    for sender, receiver, trunk, cpu_port in ((server, spine, 260, 192), (spine, server, 132, 320)):
        probe = key("hosts", mac=int.from_bytes(sender.packets_out[0][:6], "big"))
        assert sender.referee.held()[probe] == action("forward", port=trunk)
        assert receiver.referee.held()[probe] == action("forward", port=cpu_port)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"cpu_port": None}, r"Tofino 1 needs a cpu_port, one of 320 \(PCIe with four pipes\)"),
        ({"cpu_port": 0}, "Tofino 1 needs a cpu_port"),
        ({"p4info": TOFINO_2}, r"Tofino 2 needs a cpu_port, one of 0 \(PCIe\)"),
        ({"p4info": shipped(32) / P4INFO}, "cpu_port is for a Tofino"),
        ({"ports": cables(0, 4, 128)}, "port 0 is in pipe 0 and port 128 in pipe 1"),
        ({"ports": cables(0, 68)}, "port 68 of a Tofino 1 takes no cable"),
        ({"p4info": TOFINO_2, "cpu_port": 0, "ports": cables(1)}, "which is 8 to 71"),
        ({"ports": [{"number": 1, "udp_port": 5000}]}, "no udp_port"),
        ({"trunks": [{"port": 324, "to": "spine", "to_port": 0}]}, "switch: port 324"),
        ({"trunks": [{"port": 4, "to": "spine", "to_port": 64}]}, "spine: port 64"),
    ],
)
def test_what_cannot_work_is_refused_before_the_switch_is_touched(server, tmp_path, changes, words):
    usual = {"address": server.address, "cpu_port": 320}
    spines = [usual | {"name": "spine", "device_id": 1}] if "trunks" in changes else []
    with pytest.raises(InvalidError, match=words):
        Controller(fabric_of(tmp_path, usual | {"ports": cables(0)} | changes, *spines))
    assert not server.loaded


def test_a_spines_trunks_must_share_a_pipe(server, tmp_path):
    usual = {"address": server.address, "cpu_port": 320}
    leaves = [
        usual | {"name": f"leaf{n}", "device_id": n, "ports": [port]}
        for n, port in enumerate(cables(0, 0), 1)
    ]
    trunks = [{"port": 128 * n, "to": f"leaf{n}", "to_port": 4} for n in (1, 2)]
    with pytest.raises(InvalidError, match="spine: port 128 is in pipe 1 and port 256 in pipe 2"):
        Controller(fabric_of(tmp_path, *leaves, usual | {"name": "spine", "trunks": trunks}))


def test_a_live_controller_stays_and_the_next_has_the_switch_at_once(server, client, monkeypatch):
    monkeypatch.setattr(election, "DEFENCE_SECONDS", 3600)
    first = client()
    first.connect()
    with pytest.raises(SwitchError, match="another controller is its primary"):
        client().connect()
    first.write([])
    first.close()
    until(lambda: not server.bids)
    (successor := client()).connect()
    successor.write([])


def test_a_silent_controller_is_replaced(stack, server, client, monkeypatch):
    """That server sends no keepalives, so it believes in a lost host for as long as TCP does."""
    monkeypatch.setattr(election, "DEFENCE_SECONDS", 0.2)
    way = stack.enter_context(forwarding(server.address))
    old, new = client(way.address), client()
    old.connect()
    way.passing.clear()
    new.connect()
    way.passing.set()
    until(lambda: not old.connected)
    new.write([])


def test_a_silent_switch_is_noticed_though_its_peer_refuses_every_ping(stack, server, client):
    way = stack.enter_context(forwarding(stack.enter_context(Server()).address))
    silent = client(way.address, silence=0.1)
    silent.peers = [client()]
    for switch in (silent, *silent.peers):
        switch.connect()
    way.passing.clear()
    with pytest.raises(SwitchError, match=r"silent for 0\.1 s"):
        silent.write([])


def test_a_program_that_the_driver_would_misread_is_not_packed():
    fields = [{"name": "group", "bitwidth": 16}, {"name": "rank", "bitwidth": 8}]
    info = p4info.P4Info(tables=[{"preamble": {"name": "addresses"}, "match_fields": fields}])

    def check(table="addresses", **changes):
        group = {"name": "group", "position": 0, "bit_width_full": 16} | changes
        keys = [{"name": "rank", "position": 1, "bit_width_full": 8}, group]
        context = {"tables": [{"name": table, "match_key_fields": keys}]}
        device_config.check(text_format.MessageToString(info), json.dumps(context).encode())

    check()
    for changes in ({"bit_width_full": 32}, {"position": 2}, {"table": "another"}):
        with pytest.raises(CompileError, match="`addresses`"):
            check(**changes)
