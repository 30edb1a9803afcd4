"""Finds out which trunks work, by sending a frame each way over each of them.

A probe is an ordinary frame to an address of its own. The switch that gets it from the controller
forwards it to the trunk, and the switch at the far end forwards it back to the controller.

A probe that has not come back may be lost, or may wait in a switch that gets no processor. Behind
its probes each switch is sent an echo, which takes the same way in and out but crosses no trunk.
A round counts against a trunk only once both ends have returned an echo that was sent after the
last round that counted.
"""

import secrets
import struct
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from netsum_controller.switches.entries import mac_number
from netsum_controller.switches.fabric import Topology, TrunkLink
from netsum_controller.switches.pipeline import Entries, action, key
from netsum_controller.switches.sweeper import controller_frame
from netsum_protocol import wire

PROBE_SECONDS = 0.2
_ROUNDS_TO_FAIL = 5
_ROUNDS_TO_RETURN = 3
_ROUNDS_TO_WAIT = 50
"""For an echo. A switch that returns none for longer is taken to forward nothing."""
_ECHO_START = mac_number(wire.SWITCH_MAC).to_bytes(6, "big")
"""No host's frame to this address is forwarded to the controller."""
_ECHO_BYTES = wire.FRAMING_BYTES + wire.HEADER_BYTES
_FIRST_MAC = 0x024E_5301_0000
_SECRET_BYTES = 32
_EXPERIMENTAL = 253
"""The IP protocol that RFC 3692 sets aside."""


@dataclass
class _Direction:
    link: TrunkLink
    sender: str
    port: int
    receiver: str
    mac: int
    hits: int = 0
    misses: int = 0
    """Counted rounds in a row with a probe, and without."""
    since: int = 1
    """The first round after the last that counted."""


class Probes:
    """The trunks' health, judged from probes.

    It counts rounds and not seconds, so a controller that stalls blames no trunk.
    """

    def __init__(self, topology: Topology) -> None:
        self.failed: set[TrunkLink] = set()
        self._links = links = topology.links
        self._host = topology.switches[0].host
        self._numbers = {switch.name: number for number, switch in enumerate(topology.switches)}
        self._cpu_ports = {switch.name: switch.controller_port for switch in topology.switches}
        self._round = 0
        self._echoed = [0] * len(self._numbers)
        """The latest round whose echo each switch has returned."""
        self._ways: dict[bytes, _Direction] = {}
        self._heard: set[bytes] = set()
        # A host that sends to a probe's address cannot vouch for a trunk.
        body = _ipv4_header() + secrets.token_bytes(_SECRET_BYTES)
        for link in links:
            leaf, leaf_port, spine, spine_port = link
            for sender, port, receiver in ((leaf, leaf_port, spine), (spine, spine_port, leaf)):
                mac = _FIRST_MAC + len(self._ways)
                # The source also teaches a bridge on the way where the switch is.
                addresses = (mac << 48 | mac_number(topology.mac(sender))).to_bytes(12, "big")
                self._ways[addresses + b"\x08\x00" + body] = _Direction(
                    link, sender, port, receiver, mac
                )

    def entries(self, switch: str) -> Entries:
        return {
            key("hosts", mac=way.mac): action(
                "forward", port=way.port if switch == way.sender else self._cpu_ports[switch]
            )
            for way in self._ways.values()
            if switch in (way.sender, way.receiver)
        }

    def hear(self, frame: bytes) -> None:
        """Takes a frame that may be a probe. Any thread may call it."""
        if frame in self._ways:
            self._heard.add(frame)
        elif frame.startswith(_ECHO_START) and len(frame) >= _ECHO_BYTES:
            echo = wire.Header.unpack(frame[wire.FRAMING_BYTES :])
            if echo.aux < len(self._echoed) and echo.seq <= self._round:
                self._echoed[echo.aux] = echo.seq

    def judge(self, reachable: Collection[str]) -> list[TrunkLink]:
        """Ends a round, and gives the trunks that have just failed or returned."""
        # Echoes are read first, so that every probe that came before one is seen.
        oldest = self._round - _ROUNDS_TO_WAIT
        echoed = dict(zip(self._numbers, self._echoed, strict=True))
        heard, self._heard = self._heard, set()
        dead, unproven = set(), set()
        for frame, way in self._ways.items():
            caught_up = min(echoed[way.sender], echoed[way.receiver])
            if frame in heard:
                way.hits, way.misses, way.since = way.hits + 1, 0, self._round + 1
            elif not _between(way.link, reachable):
                # Without both switches' help, silence says nothing of the trunk.
                way.misses, way.since = 0, self._round + 1
            elif caught_up >= way.since:
                way.hits, way.misses, way.since = 0, way.misses + 1, self._round + 1
            elif way.since <= oldest:
                way.hits, way.misses = 0, _ROUNDS_TO_FAIL
            if way.misses >= _ROUNDS_TO_FAIL:
                dead.add(way.link)
            if way.hits < _ROUNDS_TO_RETURN:
                unproven.add(way.link)
        before, self.failed = self.failed, dead | self.failed & unproven
        return [link for link in self._links if (link in before) != (link in self.failed)]

    def start_round(self, reachable: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """Each frame to send, in order, and from which switch."""
        self._round += 1
        for frame, way in self._ways.items():
            if _between(way.link, reachable):
                yield way.sender, frame
        for name, number in self._numbers.items():
            if name in reachable:
                echo = wire.Header(kind=wire.Kind.ECHO, seq=self._round, aux=number)
                yield name, controller_frame(self._host, echo.pack())


def _between(link: TrunkLink, switches: Collection[str]) -> bool:
    return link.leaf in switches and link.spine in switches


def _ipv4_header() -> bytes:
    """It asks for the top queue, and has a checksum, which a Linux bridge may verify."""
    words = [0x4500 | (wire.QUEUES - 1) << 5, 20 + _SECRET_BYTES, 0, 0, 1 << 8 | _EXPERIMENTAL]
    return struct.pack("!6H8x", *words, 0xFFFF - sum(words) % 0xFFFF)
