"""The compiled P4 on the embedded target, as the controller and the cables see it."""

import json
import struct
from dataclasses import dataclass, field, replace
from functools import cache
from ipaddress import IPv4Address

from support.simulated.network import US

from netsum_controller import Pipeline, Port
from netsum_p4runtime import p4runtime
from netsum_pipelines import P4INFO, PROGRAM, shipped
from netsum_protocol import wire
from netsum_softswitch import Device

SWITCH_IP = "10.0.255.254"
WORKER_UDP_PORT = 40000
_FRAMING = struct.Struct("!6s6sH BxH4xBB2x4s4s HHH2x")


@dataclass(frozen=True)
class Build:
    pipeline: Pipeline
    program: bytes = field(repr=False)


@cache
def shipped_build(words: int) -> Build:
    folder = shipped(words)
    return Build(Pipeline.load(folder / P4INFO), (folder / PROGRAM).read_bytes())


@cache
def sums_only_build(words: int = 32) -> Build:
    """A shipped build that, like a Tofino's, takes no maxima and spares no words."""
    build = shipped_build(words)
    program = json.loads(build.program)
    tests = [each["expression"]["value"] for each in program["pipelines"][0]["conditionals"]]
    (maximum,) = [test for test in tests if test["right"]["value"] == f"{wire.Kind.MAXIMUM:#04x}"]
    maximum["right"]["value"] = "0xff"
    for name in ("spare_words", "header_check_add"):
        (action,) = [each for each in program["actions"] if each["name"].endswith(name)]
        action["primitives"] = []
    return replace(build, program=json.dumps(program).encode())


def cable(host: int, port: int) -> Port:
    mac = f"02:00:00:00:{host >> 8:02x}:{host & 255:02x}"
    return Port(number=port, ip=str(IPv4Address("10.0.0.1") + host), mac=mac)


@cache
def framing(host_mac, host_ip, size):
    """What a host's stack puts before a datagram."""
    macs = [bytes.fromhex(mac.replace(":", "")) for mac in (wire.SWITCH_MAC, host_mac)]
    ips = [IPv4Address(ip).packed for ip in (host_ip, SWITCH_IP)]
    ipv4 = (0x45, wire.IP_UDP_BYTES + size, 64, 17, *ips)
    return _FRAMING.pack(*macs, 0x0800, *ipv4, WORKER_UDP_PORT, wire.UDP_PORT, 8 + size)


class Switch:
    """Frames go in by port number, and come out through outputs[port](frame)."""

    def __init__(self, build: Build):
        self.outputs = {}
        self._build = build
        self._clock = self._alarm = None
        self.restart()

    def restart(self):
        """Loses every table entry, register and counter."""
        self.device = Device(self._build.pipeline.info, self._build.program)

    def shape(self, clock, port, shaping):
        """Gives a port a rate and a queue, until a restart."""
        self._clock = clock
        self.device.shape(port, shaping)

    def fill(self, register, value):
        """Sets every cell of a register."""
        known = self._build.pipeline.info.registers
        (register_id,) = [r.preamble.id for r in known if r.preamble.alias == register]
        entry = {"register_id": register_id, "data": {"bitstring": value.to_bytes(4, "big")}}
        self.write([p4runtime.Update(type="MODIFY", entity={"register_entry": entry})])

    def taken_slots(self):
        """By the registers. The first word and the check stand for all the words."""
        info = self._build.pipeline.info
        word = next(r.preamble.alias for r in info.registers if r.preamble.alias.startswith("w"))
        columns = map(self.device.registers, ("slot_bitmap", "tag_priority", "slot_check", word))
        return {slot for cells in columns if any(cells) for slot, held in enumerate(cells) if held}

    def write(self, updates):
        self.device.write(updates)

    def read(self, entities):
        return self.device.read(entities)

    def packet_out(self, frame):
        self.receive(wire.CPU_PORT, frame)

    def receive(self, port, frame):
        self._send(self.device.process(port, frame, self._clock.now // US if self._clock else 0))

    def _release(self, alarm):
        if alarm == self._alarm:
            self._alarm = None
            self._send(self.device.release(alarm))

    def _send(self, frames):
        for egress, out in frames:
            self.outputs[egress](out)
        if self._clock and (due := self.device.wakeup()) and due != self._alarm:
            self._alarm = due
            self._clock.at(due * US, self._release, due)
