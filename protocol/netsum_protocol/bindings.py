"""The packets that find a worker's socket as the switch sees it, which differs behind NAT.

A request goes from a worker to a UDP port, which addresses it to the controller. An offer goes from
the controller down a cable, and names the address that it is sent to. Each repeats its content, so
that a link which damages every packet still delivers one copy.
"""

import struct
import zlib
from ipaddress import IPv4Address

from netsum_protocol.v1 import controller_pb2 as pb

MAC = bytes.fromhex("024e53020000")
"""A request's first bytes, which no header has: the embedded switch's udp.CONTROLLER_MAC."""
NONCE_BYTES = PROOF_BYTES = 16
NEEDS_PROOF = "netsum-needs-proof"
"""The trailing metadata of a join or an offer that a proof would have let in."""
_COPIES = 3
_OFFER = struct.Struct(f"!xxH4s{PROOF_BYTES}s")
_CHECK = struct.Struct("!I")


def _copies(content: bytes, size: int) -> list[bytes]:
    return [content[at : at + size] for at in range(0, _COPIES * size, size)]


def request(nonce: bytes) -> bytes:
    return MAC + nonce * _COPIES


def nonces(packet: bytes) -> set[bytes]:
    """The nonces in a request, whole or damaged."""
    return {copy for copy in _copies(packet[len(MAC) :], NONCE_BYTES) if len(copy) == NONCE_BYTES}


def offer(location: pb.Location) -> bytes:
    content = _OFFER.pack(location.udp_port, IPv4Address(location.host).packed, location.proof)
    return (content + _CHECK.pack(zlib.crc32(content))) * _COPIES


def offered(packet: bytes) -> pb.Location | None:
    """The location that a packet offers, or None if it is no offer."""
    for copy in _copies(packet, _OFFER.size + _CHECK.size):
        content, check = copy[: _OFFER.size], copy[_OFFER.size :]
        if check == _CHECK.pack(zlib.crc32(content)):
            udp_port, ip, proof = _OFFER.unpack(content)
            return pb.Location(host=str(IPv4Address(ip)), udp_port=udp_port, proof=proof)
    return None
