"""A running switch, and its clients."""

import queue
import socket
from contextlib import contextmanager

import grpc
from scapy.utils import RawPcapReader

from netsum_p4runtime import p4runtime, stub
from netsum_softswitch import SoftSwitch, UdpPorts

HOST, MAC, UDP_PORT = "127.0.0.1", "02:4e:53:00:00:01", 20051
TIMEOUT = 60


class Client:
    def __init__(self, channel, election_id, device_id=0):
        self.service = stub(channel)
        self._who = {"device_id": device_id, "election_id": {"low": election_id}}
        self._outgoing = queue.SimpleQueue()
        self.send(arbitration=self._who)
        self.stream = self.service.StreamChannel(iter(self._outgoing.get, None), timeout=TIMEOUT)

    def send(self, **message):
        self._outgoing.put(p4runtime.StreamMessageRequest(**message))

    def standing(self):
        return next(self.stream).arbitration.status.code

    def leave(self):
        self._outgoing.put(None)

    def load(self, config, action="VERIFY_AND_COMMIT"):
        request = p4runtime.SetForwardingPipelineConfigRequest(
            **self._who, action=action, config=config
        )
        self.service.SetForwardingPipelineConfig(request, timeout=TIMEOUT)

    def loaded(self, kind="ALL"):
        request = p4runtime.GetForwardingPipelineConfigRequest(response_type=kind)
        return self.service.GetForwardingPipelineConfig(request, timeout=TIMEOUT).config

    def write(self, *updates):
        self.service.Write(p4runtime.WriteRequest(**self._who, updates=updates), timeout=TIMEOUT)

    def read(self, **entity):
        replies = self.service.Read(p4runtime.ReadRequest(entities=[entity]), timeout=TIMEOUT)
        return [getattr(found, *entity) for reply in replies for found in reply.entities]


@contextmanager
def running(config=None, faults=None, offload=True, count=2, ports=None, pcap=None, threads=1):
    """The switch, a channel to it, and its primary client, whose election id is 5."""
    ports = ports or UdpPorts(count, HOST, MAC, UDP_PORT, offload)
    with (
        SoftSwitch(ports, faults=faults, pcap=pcap, threads=threads) as switch,
        grpc.insecure_channel(switch.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        client = Client(channel, 5)
        assert client.standing() == 0
        if config:
            client.load(config)
        yield switch, channel, client
        client.leave()


def plugged(switch, port):
    host = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    host.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
    host.settimeout(TIMEOUT)
    host.connect((HOST, switch.udp_ports[port]))
    return host


def captured(path):
    with RawPcapReader(str(path)) as reader:
        return [frame for frame, _ in reader]
