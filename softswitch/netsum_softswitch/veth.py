"""Ports that are network interfaces, such as one end of a veth pair."""

import socket
import struct
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from netsum_softswitch.native import runtime
from netsum_softswitch.translator.actions import DROP_PORT

_BUFFER_BYTES = 4 << 20
# From <linux/if_packet.h>, <linux/if_ether.h> and <asm/socket.h>.
_SOL_PACKET, _ADD_MEMBERSHIP, _AUXDATA, _VNET_HDR, _IGNORE_OUTGOING = 263, 1, 8, 15, 23
_PROMISCUOUS, _EVERY_PROTOCOL = 1, 3
_FORCED = {socket.SO_SNDBUF: 32, socket.SO_RCVBUF: 33}


@dataclass(frozen=True)
class VethPorts:
    """A port on each interface, in the network namespace of the thread that enters the switch.

    The program sees the frames that a wire would carry, whatever offloads the interfaces have.
    Opening needs CAP_NET_RAW in that namespace.
    """

    interfaces: Mapping[int, str]
    """Names by port number."""
    offload: bool = True
    """Whether frames of one TCP or UDP flow may leave joined, for the kernel to split."""

    def __post_init__(self) -> None:
        if not self.interfaces:
            raise ValueError("a switch needs at least one port")
        names = list(self.interfaces.values())
        for number, name in self.interfaces.items():
            if not 0 <= number < DROP_PORT:
                raise ValueError(f"a port's number is 0 to {DROP_PORT - 1}, not {number}")
            if names.count(name) > 1:
                raise ValueError(f"the interface {name} cannot be more than one port")

    @property
    def numbers(self) -> Collection[int]:
        return self.interfaces.keys()

    def open(self, number: int) -> socket.socket:
        name = self.interfaces[number]
        try:
            # With no protocol it receives nothing until it is bound.
            opened = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        except PermissionError as error:
            reason = "that needs CAP_NET_RAW, as root has and as a user namespace gives"
            raise OSError(error.errno, f"cannot attach to {name}: {reason}") from None
        try:
            _attach(opened, name)
        except OSError as error:
            opened.close()
            raise OSError(f"cannot attach to {name}: {error.strerror or error}") from None
        return opened

    def wrap(self, number: int, opened: socket.socket) -> Any:
        return runtime().ss_veth_port_new(opened.fileno(), number, self.offload)


def _attach(opened: socket.socket, name: str) -> None:
    membership = struct.pack("iHH8x", socket.if_nametoindex(name), _PROMISCUOUS, 0)
    opened.setsockopt(_SOL_PACKET, _ADD_MEMBERSHIP, membership)
    for option in (_AUXDATA, _VNET_HDR, _IGNORE_OUTGOING):
        opened.setsockopt(_SOL_PACKET, option, 1)
    for option, forced in _FORCED.items():
        try:
            opened.setsockopt(socket.SOL_SOCKET, forced, _BUFFER_BYTES)
        except PermissionError:
            # Only the machine's own root may pass net.core.rmem_max and wmem_max.
            opened.setsockopt(socket.SOL_SOCKET, option, _BUFFER_BYTES)
    opened.bind((name, _EVERY_PROTOCOL))
