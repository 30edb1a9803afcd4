"""Finds out which trunks work, by sending a frame each way over each of them.

A probe is an ordinary frame to an address of its own. The switch that gets it from the controller
forwards it to the trunk, and the switch at the far end forwards it back to the controller.
"""

import secrets
import struct
from collections.abc import Collection, Iterator
from typing import NamedTuple

from netsum_controller.entries import mac_number
from netsum_controller.fabric import Link, Topology
from netsum_controller.pipeline import Entries, action, key
from netsum_protocol import wire

PROBE_SECONDS = 0.2
_ROUNDS_TO_FAIL = 5
_ROUNDS_TO_RETURN = 3
_FIRST_MAC = 0x024E_5301_0000
_SECRET_BYTES = 32
_EXPERIMENTAL = 253
"""The IP protocol that RFC 3692 sets aside."""


class _Way(NamedTuple):
    link: Link
    sender: str
    port: int
    receiver: str
    mac: int


class Probes:
    """It counts rounds and not seconds, so a controller that stalls blames no trunk."""

    def __init__(self, topology: Topology) -> None:
        self.failed: set[Link] = set()
        links = topology.links
        self._streaks = dict.fromkeys(links, 0)
        """Rounds in a row that say otherwise than `failed`."""
        self._ways: dict[bytes, _Way] = {}
        self._heard: set[bytes] = set()
        self._sent: set[Link] = set()
        # A host that sends to a probe's address cannot vouch for a trunk.
        body = _ipv4_header() + secrets.token_bytes(_SECRET_BYTES)
        for link in links:
            leaf, leaf_port, spine, spine_port = link
            for sender, port, receiver in ((leaf, leaf_port, spine), (spine, spine_port, leaf)):
                mac = _FIRST_MAC + len(self._ways)
                # The source also teaches a bridge on the way where the switch is.
                addresses = (mac << 48 | mac_number(topology.mac(sender))).to_bytes(12, "big")
                self._ways[addresses + b"\x08\x00" + body] = _Way(link, sender, port, receiver, mac)

    def entries(self, switch: str) -> Entries:
        return {
            key("hosts", mac=way.mac): action(
                "forward", port=way.port if switch == way.sender else wire.CPU_PORT
            )
            for way in self._ways.values()
            if switch in (way.sender, way.receiver)
        }

    def hear(self, frame: bytes) -> None:
        """Any thread may call it."""
        if frame in self._ways:
            self._heard.add(frame)

    def judge(self, reachable: Collection[str]) -> list[Link]:
        """Ends a round, and gives the trunks that have just failed or returned."""
        heard, self._heard = self._heard, set()
        silent = {way.link for frame, way in self._ways.items() if frame not in heard}
        changed = []
        for link, streak in self._streaks.items():
            # Without both switches' help, silence says nothing of the trunk.
            if link not in self._sent or not _between(link, reachable):
                continue
            failed = link in self.failed
            self._streaks[link] = streak + 1 if (link in silent) != failed else 0
            if self._streaks[link] == (_ROUNDS_TO_RETURN if failed else _ROUNDS_TO_FAIL):
                self._streaks[link] = 0
                self.failed ^= {link}
                changed.append(link)
        return changed

    def start_round(self, reachable: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """Each frame to send, and from which switch."""
        self._sent = {link for link in self._streaks if _between(link, reachable)}
        return ((way.sender, frame) for frame, way in self._ways.items() if way.link in self._sent)


def _between(link: Link, switches: Collection[str]) -> bool:
    return link.leaf in switches and link.spine in switches


def _ipv4_header() -> bytes:
    """It asks for the top queue, and has a checksum, which a Linux bridge may verify."""
    words = [0x4500 | (wire.QUEUES - 1) << 5, 20 + _SECRET_BYTES, 0, 0, 1 << 8 | _EXPERIMENTAL]
    return struct.pack("!6H8x", *words, 0xFFFF - sum(words) % 0xFFFF)
