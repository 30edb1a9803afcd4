"""The embedded switch as a lender runs it: on UDP ports, with no server of its own."""

import socket
from contextlib import ExitStack
from pathlib import Path

from google.protobuf import text_format

from netsum_p4runtime import p4info, p4runtime
from netsum_protocol import lending, wire
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_softswitch import Device, Faults, RequestError, UdpPorts, WriteError
from netsum_softswitch.loop import Loop
from netsum_softswitch.server.packets import CpuPort


class Build:
    """p4c's output, read from its two files."""

    def __init__(self, program: Path, info: Path) -> None:
        self.program = program.read_bytes()
        self.digest = lending.digest(self.program)
        text = info.read_text(encoding="utf-8-sig")
        self.info = text_format.Parse(text, p4info.P4Info(), allow_unknown_field=True)


class LentSwitch:
    """A switch that runs until the stack closes. It drops frames until it has loaded a build."""

    def __init__(
        self, stack: ExitStack, host: str, ports: int, faults: Faults | None, threads: int
    ) -> None:
        kind = UdpPorts(ports, host, wire.SWITCH_MAC, wire.UDP_PORT)
        # Closed in reverse: the loop, and then the sockets that it reads.
        sockets = {number: stack.enter_context(kind.open(number)) for number in kind.numbers}
        self._cpu = CpuPort()
        stack.callback(self._cpu.close)
        self._loop = Loop(threads)
        stack.callback(self._loop.close)
        # Only the home switch locates ranks, so the controller wants no frame from this one.
        self._cpu.attach(self._loop, wire.CPU_PORT, lambda _: None)
        for number, opened in sockets.items():
            self._loop.add(number, kind.wrap(number, opened), faults)
        self.host = host
        self.udp_ports: list[int] = [each.getsockname()[1] for each in sockets.values()]
        self.receive_buffer = sockets[1].getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)
        self.digest = b""

    def load(self, build: Build) -> None:
        """Runs the build. If it runs that already, its tables and sums stay."""
        if build.digest != self.digest:
            self._device = Device(build.info, build.program)
            self._loop.run(self._device.core)
            self.digest = build.digest

    def carry_out(self, order: pb.Order) -> pb.Answer:
        found = p4runtime.ReadResponse()
        try:
            for write in order.writes:
                self._device.write(p4runtime.WriteRequest.FromString(write).updates)
            for frame in order.frames:
                self._cpu.send(frame)
            for read in order.reads:
                asked = p4runtime.ReadRequest.FromString(read).entities
                found.entities.extend(self._device.read(asked))
        except (RequestError, WriteError) as error:
            return pb.Answer(error=str(error))
        return pb.Answer(found=found.SerializeToString())
