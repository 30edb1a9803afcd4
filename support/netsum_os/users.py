"""Which user is at the other end of a loopback TCP connection. sock_diag(7) tells."""

import os
import pwd
import socket
import struct
import threading
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from urllib.parse import unquote

from netsum_os.addresses import split_address

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST, _LISTENING = 4, 20, 1, 10
_HEADER = struct.Struct("=IHHII")
_QUERY = struct.Struct("=BBxxI4s16s16sIq")
"""inet_diag_req_v2: family, protocol, states, ports, addresses, interface and cookie."""
_ANSWER = struct.Struct("=xB62xII")
"""Of inet_diag_msg: the state, the user and the inode."""
_EVERY_USER = 2**32 - 1

Endpoint = tuple[str, int]


def invoker() -> int:
    """The user who ran this process, who under sudo is not root."""
    behind = os.environ.get("SUDO_UID", "")
    return int(behind) if os.geteuid() == 0 and behind.isdecimal() else os.geteuid()


def owners() -> frozenset[int]:
    """The users to whom this process's servers belong."""
    return frozenset({0, os.geteuid(), invoker()} - {_unmapped()})


def user_name(user: int) -> str:
    try:
        return pwd.getpwuid(user).pw_name
    except KeyError:
        return str(user)


def grpc_peer(peer: str) -> Endpoint:
    """The endpoint in what gRPC calls a peer, such as ipv6:%5B::1%5D:5000."""
    return split_address(unquote(peer).partition(":")[2])


def _unmapped() -> int | None:
    """The one id by which a user namespace shows all the users that it does not map."""
    try:
        counts = Path("/proc/self/uid_map").read_text().split()[2::3]
    except FileNotFoundError:  # The kernel has no user namespaces.
        return None
    if sum(map(int, counts)) == _EVERY_USER:
        return None
    return int(Path("/proc/sys/kernel/overflowuid").read_text())


def _address(host: str) -> IPv4Address | IPv6Address:
    ip = ip_address(host)
    return ip.ipv4_mapped or ip if isinstance(ip, IPv6Address) else ip


def loopback_addresses(host: str) -> list[str]:
    """Where a gRPC server for the host may listen, if that is all on loopback. Otherwise none."""
    found = {str(info[4][0]) for info in socket.getaddrinfo(host, None)}
    if host.lower().endswith("localhost"):  # gRPC's resolver does not ask /etc/hosts for it.
        found |= {"127.0.0.1", "::1"}
    return sorted(found) if all(_address(ip).is_loopback for ip in found) else []


class Callers:
    """Finds the users of TCP sockets. Any thread may ask.

    It sees the network and user namespaces in which its socket was made, so a process in others
    can be given the descriptor of one that was made outside.
    """

    def __init__(self, descriptor: int | None = None) -> None:
        self._socket = socket.socket(
            socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG, descriptor
        )
        self._unmapped = _unmapped()
        self._lock = threading.Lock()

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        with self._lock:
            self._socket.close()

    def user(self, client: Endpoint, hosts: Iterable[str], port: int) -> int | None:
        """Who has connected from client to the server that listens at hosts and port.

        None if that is not certain. Nothing is cached, as another user may get the endpoint next.
        """
        source = _address(client[0])
        servers = [ip for ip in map(_address, hosts) if ip.version == source.version]
        ports = struct.pack("!HH", client[1], port)
        found = {self._ask(source, server, ports) for server in servers} - {None}
        return found.pop() if len(found) == 1 and self._unmapped not in found else None

    def _ask(
        self, source: IPv4Address | IPv6Address, server: IPv4Address | IPv6Address, ports: bytes
    ) -> int | None:
        family = socket.AF_INET if source.version == 4 else socket.AF_INET6
        query = _QUERY.pack(
            family, socket.IPPROTO_TCP, 0xFFFFFFFF, ports, source.packed, server.packed, 0, -1
        )
        header = _HEADER.pack(_HEADER.size + len(query), _SOCK_DIAG_BY_FAMILY, _REQUEST, 0, 0)
        with self._lock:
            if self._socket.fileno() < 0:
                return None
            self._socket.send(header + query)
            reply = self._socket.recv(8192)
        if _HEADER.unpack_from(reply)[1] != _SOCK_DIAG_BY_FAMILY:
            return None
        state, user, inode = _ANSWER.unpack_from(reply, _HEADER.size)
        # A socket that was closed has no inode, and reads as root's. With no connection at all,
        # the kernel answers for whoever listens at the client's endpoint.
        return int(user) if inode and state != _LISTENING else None
