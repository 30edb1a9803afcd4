"""Which build's packets fit a link."""

import socket
from collections.abc import Iterable

from netsum_protocol import wire

BUILD_WORDS = (32, 64, 304, 344, 360, 2048)
"""The shipped builds, for a worker's advice. A test holds it to netsum_pipelines.SHIPPED_WORDS."""
ETHERNET_MTU = 1500
TUNNEL_MTU = 1280
"""What every link that can carry IPv6 has."""
_IP_MTU, _IP_MTU_DISCOVER, _IP_PMTUDISC_DONT, _IP_PMTUDISC_DO = 14, 10, 0, 2
"""From Linux's headers. Python's socket module lacks them."""


def needed(words: int) -> int:
    """The least MTU that carries a full packet."""
    return wire.IP_UDP_BYTES + wire.packet_bytes(words)


def fitting(mtu: int, builds: Iterable[int]) -> int:
    """The words of the largest build that fits, up to Ethernet's MTU, or else of the smallest."""
    ordered = sorted(builds)
    fit = [words for words in ordered if needed(words) <= min(mtu, ETHERNET_MTU)]
    return fit[-1] if fit else ordered[0]


def of_socket(sock: socket.socket) -> int:
    """What the kernel knows of a connected socket's path."""
    return sock.getsockopt(socket.IPPROTO_IP, _IP_MTU)


def allow_fragments(sock: socket.socket, allowed: bool) -> None:
    """Says whether IP may cut the socket's packets to fit a link."""
    discovery = _IP_PMTUDISC_DONT if allowed else _IP_PMTUDISC_DO
    sock.setsockopt(socket.IPPROTO_IP, _IP_MTU_DISCOVER, discovery)
