"""Ports that are UDP sockets, which need no rights."""

import re
import socket
from dataclasses import dataclass
from ipaddress import IPv4Address
from typing import Any

from netsum_softswitch.native import runtime
from netsum_softswitch.translator.actions import DROP_PORT

CONTROLLER_MAC = bytes.fromhex("024e53020000")
"""A program that forwards it to the CPU port shows its controller where a sender is."""
_BUFFER_BYTES = 4 << 20
"""Asked for. Linux grants no more than net.core.rmem_max and wmem_max, and then doubles it."""
_IP_MTU_DISCOVER, _IP_PMTUDISC_DONT = 10, 0
"""From Linux's headers. Python's socket module lacks them."""


@dataclass(frozen=True)
class UdpPorts:
    """Ports 1 to count, each a socket on host with a UDP port that the kernel picks.

    To the program, a datagram is a frame from its sender to (mac, host, udp_port). Of a frame that
    leaves, the UDP payload goes from that port's socket to the address in the frame's headers.
    A datagram that begins with CONTROLLER_MAC is a frame to that address instead.
    """

    count: int
    host: str
    mac: str
    udp_port: int
    offload: bool = True
    """Whether to use segmentation and receive offload where the kernel has them."""

    def __post_init__(self) -> None:
        if not 0 < self.count < DROP_PORT:
            raise ValueError(f"a switch has 1 to {DROP_PORT - 1} ports, not {self.count}")
        if IPv4Address(self.host).is_unspecified:
            raise ValueError(f"the ports need one address of this machine, not {self.host}")
        if not re.fullmatch(r"[0-9a-fA-F]{2}(:[0-9a-fA-F]{2}){5}", self.mac):
            raise ValueError(f"{self.mac!r} is not a MAC address such as 02:00:00:00:00:01")
        if not 0 < self.udp_port < 1 << 16:
            raise ValueError(f"a UDP port is 1 to 65535, not {self.udp_port}")

    @property
    def numbers(self) -> range:
        return range(1, self.count + 1)

    def open(self, number: int) -> socket.socket:
        opened = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            for option in (socket.SO_RCVBUF, socket.SO_SNDBUF):
                opened.setsockopt(socket.SOL_SOCKET, option, _BUFFER_BYTES)
            # A router on the way to a narrower link then fragments a datagram, and drops none.
            opened.setsockopt(socket.IPPROTO_IP, _IP_MTU_DISCOVER, _IP_PMTUDISC_DONT)
            opened.bind((self.host, 0))
        except OSError as error:
            opened.close()
            reason = f"cannot open port {number} on {self.host}: {error.strerror}"
            raise OSError(error.errno, reason) from None
        return opened

    def wrap(self, number: int, opened: socket.socket) -> Any:
        mac, ip = bytes.fromhex(self.mac.replace(":", "")), IPv4Address(self.host).packed
        return runtime().ss_udp_port_new(
            opened.fileno(), number, mac, ip, self.udp_port, CONTROLLER_MAC, self.offload
        )
