"""P4Runtime, as a client sees it."""

import os
import struct
import threading
from contextlib import contextmanager, suppress

import grpc
import pytest
from google.protobuf import text_format
from google.rpc import code_pb2, status_pb2
from softswitch.programs import INSERT, Program, assign, entry, exact, multicast, update
from softswitch.running import HOST, MAC, Client, plugged, running
from support.waiting import until

from netsum_p4runtime import p4info, p4runtime
from netsum_pipelines import P4INFO, PROGRAM, SHIPPED_WORDS, shipped
from netsum_protocol import wire
from netsum_softswitch import SoftSwitch, UdpPorts


@contextmanager
def refused(code, words=""):
    with pytest.raises(grpc.RpcError) as refusal:
        yield refusal
    assert refusal.value.code().name == code
    assert words in refusal.value.details()


def counting():
    """Adds one to a packet-out's field, and returns it as a packet-in."""
    program = Program(flag=7, number=9)
    program.ingress(
        assign("h.number", ("+", "h.number", 1)), assign("std.egress_spec", "std.ingress_port")
    )
    fields = [{"id": 1, "name": "flag", "bitwidth": 7}, {"id": 2, "name": "number", "bitwidth": 9}]
    for name in ("packet_out", "packet_in"):
        program.info.controller_packet_metadata.add(preamble={"name": name}, metadata=fields)
    return program


@pytest.mark.parametrize("words", SHIPPED_WORDS)
def test_a_shipped_pipeline_echoes_and_counts(words):
    info = text_format.Parse(
        (shipped(words) / P4INFO).read_text(), p4info.P4Info(), allow_unknown_field=True
    )
    config = {"p4info": info, "p4_device_config": (shipped(words) / PROGRAM).read_bytes()}
    ids = {counter.preamble.alias: counter.preamble.id for counter in info.counters}
    with running(config) as (switch, _, client), plugged(switch, 2) as host:
        echo, payload = wire.Header(kind=wire.Kind.ECHO), struct.pack(f"!{words}I", *range(words))
        for packet in (b"malformed", b"", echo.pack() + payload):
            host.send(packet)
        assert host.recv(1 << 16) == echo._replace(target=wire.TARGET_ALL).pack() + payload
        drops = client.read(counter_entry={"counter_id": ids["drops"]})
        assert [each.data.packet_count for each in drops] == [0, 2, 0, 0, 0, 0, 0, 0]
        events = client.read(counter_entry={"counter_id": ids["events"]})
        assert [each.index.index for each in events] == list(range(1 << 14))


def test_the_pipeline_changes_only_when_a_good_one_is_committed():
    program = counting()
    with running() as (_, _, client):
        assert client.service.Capabilities(p4runtime.CapabilitiesRequest()).p4runtime_api_version
        client.load(program.config(), "VERIFY")
        for request in (client.loaded, client.write, lambda: client.read(table_entry={})):
            with refused("FAILED_PRECONDITION", "no pipeline"):
                request()
        client.load(program.config(cookie=7), "VERIFY_AND_SAVE")
        client.write(multicast(INSERT, 3, [(1, 1)]))
        client.load(None, "COMMIT")
        with refused("UNIMPLEMENTED", "idle timeouts"):
            client.load(Program(a=8).table([], support_timeout=True).config())
        with refused("INVALID_ARGUMENT", "not JSON"):
            client.load({"p4_device_config": b"{"})
        assert client.loaded() == p4runtime.ForwardingPipelineConfig(**program.config(cookie=7))
        assert client.loaded("COOKIE_ONLY") == p4runtime.ForwardingPipelineConfig(
            cookie={"cookie": 7}
        )
        groups = {"packet_replication_engine_entry": {"multicast_group_entry": {}}}
        assert len(client.read(**groups)) == 1
        client.load(program.config())
        assert client.read(**groups) == []


def test_only_the_highest_election_id_changes_the_switch():
    with running(counting().config()) as (_, channel, first):
        lower = Client(channel, 4)
        assert lower.standing() == code_pb2.ALREADY_EXISTS
        assert lower.loaded().cookie.cookie == 1
        for request in (lower.write, lambda: lower.load(counting().config())):
            with refused("PERMISSION_DENIED"):
                request()
        lower.send(packet={"payload": b"x"})
        assert next(lower.stream).error.canonical_code == code_pb2.PERMISSION_DENIED
        with refused("INVALID_ARGUMENT", "election id 5"):
            Client(channel, 5).standing()
        with refused("NOT_FOUND", "device 0"):
            Client(channel, 9, device_id=1).standing()

        higher = Client(channel, 6)
        assert (higher.standing(), first.standing()) == (code_pb2.OK, code_pb2.ALREADY_EXISTS)
        higher.write()
        higher.stream.cancel()
        assert first.standing() == code_pb2.NOT_FOUND
        with refused("PERMISSION_DENIED"):
            first.write()
        assert Client(channel, 6).standing() == code_pb2.OK


def test_a_failed_batch_has_a_status_for_each_update():
    with running(counting().config()) as (_, _, client):
        stray = update(INSERT, table_entry=entry(99, [exact(1)]))
        with refused("UNKNOWN", "2 of 3") as refusal:
            client.write(stray, multicast(INSERT, 1), multicast(INSERT, 1))
    trailer = dict(refusal.value.trailing_metadata())["grpc-status-details-bin"]
    outcomes = [
        p4runtime.Error.FromString(d.value) for d in status_pb2.Status.FromString(trailer).details
    ]
    codes = [code_pb2.Code.Name(each.canonical_code) for each in outcomes]
    assert codes == ["NOT_FOUND", "OK", "ALREADY_EXISTS"]
    assert "99" in outcomes[0].message


def test_a_packet_out_comes_back_as_a_packet_in():
    with running(counting().config()) as (_, _, client):
        client.send(packet={"metadata": [{"metadata_id": 2, "value": b"\x02\x00"}]})
        assert next(client.stream).error.canonical_code == code_pb2.OUT_OF_RANGE
        client.send(packet={"payload": b"hi", "metadata": [{"metadata_id": 2, "value": b"\xff"}]})
        packet = next(client.stream).packet
    assert packet.payload == b"hi"
    assert [(m.metadata_id, m.value) for m in packet.metadata] == [(1, b"\0"), (2, b"\x01\x00")]


def test_a_switch_leaves_nothing_behind_even_if_it_cannot_start():
    def ours():
        threads = [t for t in threading.enumerate() if t.name.startswith("softswitch")]
        names = []
        for fd in os.listdir("/proc/self/fd"):
            with suppress(FileNotFoundError):
                names.append(os.readlink(f"/proc/self/fd/{fd}"))
        return {*threads, *(name for name in names if "socket:" in name)}

    before = ours()
    with running(counting().config()) as (switch, _, _):
        assert ours() - before
        second = SoftSwitch(UdpPorts(2, HOST, MAC, 9), listen=switch.address)
        with pytest.raises(OSError, match=f"cannot listen on {switch.address}"), second:
            pass
    until(lambda: ours() <= before)
