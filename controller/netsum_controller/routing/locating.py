"""Finds a worker's socket as the switch sees it, and proves that the worker has that address.

The switch admits a rank by its source address, which NAT rewrites. A UDP port passes a worker's
binding request to the controller, with its source. The P4 sends the controller nothing from a
cable, so there the controller sends offers to the addresses that the worker may have, and the one
that arrives names it.
"""

import hmac
import re
import secrets
import struct
from collections import Counter, OrderedDict
from collections.abc import Mapping
from ipaddress import IPv4Address

from netsum_controller.switches.entries import checked_address, mac_number
from netsum_controller.switches.fabric import Port
from netsum_controller.switches.nodes import Node
from netsum_protocol import bindings, wire
from netsum_protocol.v1 import controller_pb2 as pb

_MAX_NONCES = 1 << 14
_PROOF_SECONDS = 60.0
"""A proof lasts for one or two of these, so it does not outlive its holder's use of the port."""
_SEARCH_AFTER = 10
"""Attempts before a worker behind NAT is taken to have been given another port."""
_DOUBT_AFTER = 150
"""Attempts before a worker with a host's own address is taken to be behind NAT after all."""
_BATCH, _BATCH_SECONDS = 256, 0.015
"""A search's offers at once, well under what a switch's input queue holds, and the time between."""
_PORTS = (1 << 16) - 1
_ICMP, _UDP = 1, 17
_TIME_EXCEEDED = 11


def caller_ip(peer: str) -> str:
    """The IPv4 address in gRPC's name for a peer, if it has one."""
    return found[0] if (found := re.search(r"\d+\.\d+\.\d+\.\d+", peer)) else ""


class Locator:
    """Finds workers' addresses, and issues and checks the proofs of them."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self._first = next(iter(nodes.values()))
        self._hosts = {
            p.ip: (node, p) for node in nodes.values() for p in node.wiring.ports if p.ip
        }
        self._secret = secrets.token_bytes(32)
        self._period = 0
        self._sources: OrderedDict[bytes, tuple[str, int]] = OrderedDict()
        self._searched: Counter[str] = Counter()
        """Offers made to each host. Its workers share one search, since any offer serves."""
        self._next_batch = 0.0

    def hear(self, frame: bytes) -> None:
        """Takes a frame from a switch's CPU port. One other thread may call it."""
        if frame.startswith(bindings.MAC) and len(frame) > wire.FRAMING_BYTES:
            ip, udp_port = struct.unpack_from("!26x4s4xH", frame)
            for nonce in bindings.nonces(frame[wire.FRAMING_BYTES :]):
                self._sources.setdefault(nonce, (str(IPv4Address(ip)), udp_port))
            while len(self._sources) > _MAX_NONCES:
                self._sources.popitem(last=False)

    def locate(self, request: pb.LocateRequest, caller: str, now: float) -> pb.Location:
        """The address, if it is known. caller is the IP address that the call came from."""
        checked_address(request.host, request.udp_port)
        self._period = int(now / _PROOF_SECONDS)
        if self._hosts:
            self._offer(request, caller, now)
        elif source := self._sources.get(request.nonce):
            return self._location(*source)
        elif self._first.error:
            raise self._first.error
        return pb.Location()

    def proves(self, request: pb.JoinRequest) -> bool:
        return any(
            hmac.compare_digest(request.proof, self._proof(request.host, request.udp_port, period))
            for period in (self._period, self._period - 1)
        )

    def _proof(self, host: str, udp_port: int, period: int) -> bytes:
        text = f"{host}:{udp_port} {period}".encode()
        return hmac.digest(self._secret, text, "sha256")[: bindings.PROOF_BYTES]

    def _location(self, host: str, udp_port: int) -> pb.Location:
        proof = self._proof(host, udp_port, self._period)
        return pb.Location(host=host, udp_port=udp_port, proof=proof)

    def _offer(self, request: pb.LocateRequest, caller: str, now: float) -> None:
        """NAT keeps a socket's port where it can, so that port comes first."""
        attempt, hosts = request.attempt, list(self._hosts)
        likely = next((host for host in (request.host, caller) if host in self._hosts), None)
        if likely:
            self._send(likely, request.udp_port, quoted=False)
        if request.host == likely and attempt < _DOUBT_AFTER:
            return
        if now < self._next_batch <= now + _BATCH_SECONDS:
            return
        self._next_batch = now + _BATCH_SECONDS
        reachable = [host for host in hosts if not self._hosts[host][0].error] or hosts
        if attempt < _SEARCH_AFTER or attempt % _SEARCH_AFTER == 0:
            for host in secrets.SystemRandom().sample(reachable, min(_BATCH, len(reachable))):
                self._send(host, request.udp_port, quoted=False)
            return
        # The controller may be reached by another network, on which the host has another address.
        host = likely if likely and attempt % 8 else min(reachable, key=self._searched.__getitem__)
        first = self._searched[host]
        self._searched[host] += _BATCH
        for count in range(first, first + _BATCH):
            self._send(host, 1 + count % _PORTS, quoted=True)

    def _send(self, host: str, udp_port: int, quoted: bool) -> None:
        node, port = self._hosts[host]
        offer = bindings.offer(self._location(host, udp_port))
        node.switch.packet_out(_frame(node.wiring.host, port, udp_port, offer, quoted))


def _checksummed(data: bytes, at: int) -> bytes:
    """With the Internet checksum in the two bytes at this offset."""
    checksum = -int.from_bytes(data, "big") % 0xFFFF
    return data[:at] + checksum.to_bytes(2, "big") + data[at + 2 :]


def _ipv4(source: str, target: str, protocol: int, payload: bytes) -> bytes:
    header = struct.pack("!BxH4xBB2x", 0x45, 20 + len(payload), 64, protocol)
    return (
        _checksummed(header + IPv4Address(source).packed + IPv4Address(target).packed, 10) + payload
    )


def _udp(source: tuple[str, int], target: tuple[str, int], payload: bytes) -> bytes:
    header = struct.pack("!HHH2x", source[1], target[1], 8 + len(payload))
    return _ipv4(source[0], target[0], _UDP, header + payload)


def _frame(switch_ip: str, port: Port, udp_port: int, offer: bytes, quoted: bool) -> bytes:
    """An offer as a datagram, or quoted in an ICMP error about a datagram to the switch.

    A search uses the second. NAT passes it to the socket that has the port, as RFC 5508 requires,
    and keeps no state for the misses. Other sockets ignore this type of error.
    """
    assert port.ip and port.mac
    switch, worker = (switch_ip, wire.UDP_PORT), (port.ip, udp_port)
    if quoted:
        error = struct.pack("!B7x", _TIME_EXCEEDED) + _udp(worker, switch, offer)
        packet = _ipv4(switch_ip, port.ip, _ICMP, _checksummed(error, 2))
    else:
        packet = _udp(switch, worker, offer)
    macs = mac_number(port.mac) << 48 | mac_number(wire.SWITCH_MAC)
    return macs.to_bytes(12, "big") + b"\x08\x00" + packet
