"""The network interfaces of the calling thread's namespace."""

import ctypes
import fcntl
import socket
import struct
from array import array

# From Linux's headers. Python's socket module lacks them.
_SIOCGIFCONF, _SIOCGIFMTU = 0x8912, 0x8921
_IFREQ_BYTES = 24 + 2 * ctypes.sizeof(ctypes.c_long)
_IFCONF = struct.Struct("iP")


def addresses() -> list[tuple[str, str]]:
    """Every IPv4 address, after the name of its interface."""
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        # Given no room, the kernel says how much it needs.
        size, _ = _IFCONF.unpack(fcntl.ioctl(sock, _SIOCGIFCONF, _IFCONF.pack(0, 0)))
        room = array("B", bytes(size))
        fcntl.ioctl(sock, _SIOCGIFCONF, _IFCONF.pack(size, room.buffer_info()[0]))
    entries = struct.iter_unpack(f"16s4x4s{_IFREQ_BYTES - 24}x", room)
    return [(name.partition(b"\0")[0].decode(), socket.inet_ntoa(ip)) for name, ip in entries]


def holding(ip: str) -> str | None:
    """The name of the interface that has this IPv4 address, as its first or a further one."""
    return next((name for name, address in addresses() if address == ip), None)


def mtu_of(name: str) -> int:
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        reply = fcntl.ioctl(sock, _SIOCGIFMTU, name.encode().ljust(_IFREQ_BYTES, b"\0"))
    return int(struct.unpack_from("i", reply, 16)[0])
