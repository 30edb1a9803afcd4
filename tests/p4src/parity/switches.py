"""The two switches behind one interface, and what either makes of a list of steps."""

import queue
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import grpc
from google.protobuf import descriptor_pb2, message_factory
from p4src.parity.traffic import MARK, PORTS
from softswitch.running import TIMEOUT, Client
from support.simulated.switch import shipped_build

from netsum_p4runtime import p4runtime
from netsum_protocol import wire
from netsum_softswitch import Device

BMV2 = "simple_switch_grpc"
_PACKET_STREAM = "/p4.bm.DataplaneInterface/PacketStream"
_SWITCH_PREFIX = bytes.fromhex(wire.SWITCH_MAC.replace(":", ""))[:4]
_FLAGS_AT = 14 + wire.IP_UDP_BYTES + 2


def _timeless(frame):
    """Without the congestion mark, which depends on how long BMv2's threads let it wait."""
    frame = bytearray(frame)
    if frame[6:10] == _SWITCH_PREFIX and len(frame) > _FLAGS_AT:
        frame[_FLAGS_AT] &= ~int(wire.Flag.CONGESTED)
    return frame.hex()


def replay(switch, words, steps):
    """What left in each step, in order within a port, and the counters that are not zero."""
    left = []
    for step in steps:
        if "write" in step:
            switch.write([p4runtime.Update.FromString(bytes.fromhex(u)) for u in step["write"]])
        else:
            out = switch.exchange([(port, bytes.fromhex(frame)) for port, frame in step["frames"]])
            left.append([[port, _timeless(f)] for port, f in sorted(out, key=lambda o: o[0])])
    counters = {
        f"{counter.preamble.alias}[{cell.index.index}]": cell.data.packet_count
        for counter in shipped_build(words).pipeline.info.counters
        for cell in switch.counter(counter.preamble.id)
        if cell.data.packet_count
    }
    return {"left": left, "counters": counters}


class Embedded(Device):
    def __init__(self, words):
        build = shipped_build(words)
        super().__init__(build.pipeline.info, build.program)

    def exchange(self, frames):
        return [out for port, frame in frames for out in self.process(port, frame)]

    def counter(self, number):
        found = self.read([p4runtime.Entity(counter_entry={"counter_id": number})])
        return [entity.counter_entry for entity in found]


def _packet_message():
    """What BMv2's data plane service takes and gives: a frame and its port."""
    file = descriptor_pb2.FileDescriptorProto(name="parity.proto", syntax="proto3")
    fields = file.message_type.add(name="Packet").field
    fields.add(name="port", number=3, type="TYPE_UINT32")
    fields.add(name="frame", number=4, type="TYPE_BYTES")
    return message_factory.GetMessages([file])["Packet"]


class _Bmv2:
    """Frames travel on one gRPC stream, which keeps their order and needs no interfaces."""

    def __init__(self, client, channel, stack):
        self._client, self._packet = client, _packet_message()
        self._outgoing = queue.SimpleQueue()
        stack.callback(self._outgoing.put, None)
        self._incoming = channel.stream_stream(
            _PACKET_STREAM,
            self._packet.SerializeToString,
            self._packet.FromString,
        )(iter(self._outgoing.get, None), timeout=10 * TIMEOUT)

    def write(self, updates):
        self._client.write(*updates)

    def exchange(self, frames):
        """Each port is a queue, so its echo shows that nothing more will leave it."""
        for port, frame in frames:
            self._outgoing.put(self._packet(port=port, frame=frame))
        out, waiting = [], set(PORTS)
        while waiting:
            packet = next(self._incoming)
            out.append((packet.port, packet.frame))
            if MARK in packet.frame:
                waiting.remove(packet.port)
        return out

    def counter(self, number):
        return self._client.read(counter_entry={"counter_id": number})


def _free_addresses():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]


def _await_data_plane(channel):
    """BMv2 refuses a stream until its threads have started, which may be after the load returns."""
    deadline = time.monotonic() + TIMEOUT
    while True:
        try:
            list(channel.stream_stream(_PACKET_STREAM)(iter(()), timeout=TIMEOUT))
            return
        except grpc.RpcError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


@contextmanager
def bmv2(words):
    control, data = _free_addresses()
    command = [BMV2, "--no-p4", "--", "--grpc-server-addr", control, "--dp-grpc-server-addr", data]
    command += ["--priority-queues", str(wire.QUEUES)]
    options = [("grpc.enable_http_proxy", 0), ("grpc.initial_reconnect_backoff_ms", 100)]
    with ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        stack.callback(process.kill)
        channels = [stack.enter_context(grpc.insecure_channel(a, options)) for a in (control, data)]
        for channel in channels:
            grpc.channel_ready_future(channel).result(TIMEOUT)
        client, build = Client(channels[0], 1), shipped_build(words)
        stack.callback(client.leave)
        assert client.standing() == 0
        client.load({"p4info": build.pipeline.info, "p4_device_config": build.program})
        _await_data_plane(channels[1])
        yield _Bmv2(client, channels[1], stack)
