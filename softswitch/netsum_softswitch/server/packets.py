"""Packet-out and packet-in: the CPU port, and the headers that carry their metadata."""

import socket
import threading
from collections.abc import Callable

from netsum_p4runtime import p4runtime
from netsum_softswitch.entities.values import Message, decode, encode, invalid
from netsum_softswitch.errors import ProgramError
from netsum_softswitch.loop import Loop
from netsum_softswitch.native import runtime
from netsum_softswitch.translator.document import ones

MAX_FRAME = 1 << 16


class ControllerHeader:
    """The program's @controller_header of this name. Without one, a frame is just its payload."""

    def __init__(self, info: Message, name: str) -> None:
        headers = (h for h in info.controller_packet_metadata if h.preamble.name == name)
        self._fields = [field for header in headers for field in header.metadata]
        bits: int = sum(field.bitwidth for field in self._fields)
        self._bytes = bits // 8
        if bits % 8:
            raise ProgramError(f"the {name} header is not a whole number of bytes")

    def frame(self, packet: Message) -> bytes:
        """Fields that the packet leaves out are zero."""
        values, header = {each.metadata_id: each.value for each in packet.metadata}, 0
        for field in self._fields:
            value = decode(values.pop(field.id, b"\0"), field.bitwidth, field.name)
            header = header << field.bitwidth | value
        if values:
            raise invalid(f"the packet_out header has no field {min(values)}")
        return header.to_bytes(self._bytes, "big") + bytes(packet.payload)

    def packet(self, frame: bytes) -> Message | None:
        """None for a frame that is shorter than the header."""
        if len(frame) < self._bytes:
            return None
        packet = p4runtime.PacketIn(payload=frame[self._bytes :])
        header, below = int.from_bytes(frame[: self._bytes], "big"), 8 * self._bytes
        for field in self._fields:
            below -= field.bitwidth
            value = header >> below & ones(field.bitwidth)
            packet.metadata.add(metadata_id=field.id, value=encode(value))
        return packet


class CpuPort:
    """A socket pair, so that the controller's frames take the same path as any others."""

    def __init__(self) -> None:
        self._near, self._far = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._reader: threading.Thread | None = None

    def attach(self, loop: Loop, number: int, on_frame: Callable[[bytes], None]) -> None:
        def read() -> None:
            while frame := self._near.recv(2 * MAX_FRAME):
                on_frame(frame)

        loop.add(number, runtime().ss_frame_port_new(self._far.fileno(), number))
        self._reader = threading.Thread(target=read, name="softswitch-packet-in", daemon=True)
        self._reader.start()

    def send(self, frame: bytes) -> None:
        """Waits while the data path is behind, so that no frame is lost."""
        if not 0 < len(frame) <= MAX_FRAME:
            raise invalid(f"a packet-out has 1 to {MAX_FRAME} bytes, not {len(frame)}")
        self._near.send(frame, socket.MSG_NOSIGNAL)

    def close(self) -> None:
        """After the loop has closed."""
        self._near.shutdown(socket.SHUT_RDWR)
        if self._reader:
            self._reader.join()
        self._near.close()
        self._far.close()
