"""Frees slots that nobody will close: those of a dead job, a late duplicate or a moved page."""

import struct
from collections.abc import Callable, Iterable
from ipaddress import IPv4Address

from netsum_controller.switches.entries import mac_number
from netsum_protocol import wire

_BATCH = 256
"""Sweeps sent at once: well under what a switch's input queue holds."""
_ROUNDS = 3
"""Passes over an idle switch before giving up on counters that still show a slot taken."""


def sweep_frame(switch_host: str, slot: int) -> bytes:
    return controller_frame(switch_host, wire.Header(kind=wire.Kind.SWEEP, aux=slot).pack())


def controller_frame(switch_host: str, header: bytes) -> bytes:
    """A frame from the controller, with this netsum header.

    The switch checks no checksum, and writes its own on the way out.
    """
    mac = mac_number(wire.SWITCH_MAC).to_bytes(6, "big")
    host = IPv4Address(switch_host).packed
    ipv4 = struct.pack("!BxH4xBB2x", 0x45, wire.IP_UDP_BYTES + len(header), 64, 17) + host + host
    udp = struct.pack("!HHH2x", wire.UDP_PORT, wire.UDP_PORT, 8 + len(header))
    return mac + mac + b"\x08\x00" + ipv4 + udp + header


class Sweeper:
    """Frees one switch's stale slots.

    Sweeping a live chunk's slot is harmless but sends it the slow way, so sweeps are few.
    """

    def __init__(self, packet_out: Callable[[bytes], object], switch_host: str) -> None:
        self._packet_out = packet_out
        self._host = switch_host
        self._used: set[int] = set()
        self._suspects: set[int] = set()
        self._rounds = 0

    @property
    def pending(self) -> bool:
        return bool(self._suspects)

    def mark_used(self, slots: Iterable[int]) -> None:
        self._used.update(slots)
        self._rounds = 0

    def suspect(self, slots: Iterable[int]) -> None:
        self._suspects.update(slots)

    def suspect_all(self) -> None:
        """Marks every used slot for a sweep. With no job running, all in a slot is left over."""
        if not self._suspects and self._rounds < _ROUNDS:
            self._rounds += 1
            self._suspects = set(self._used)

    def sweep(self, in_use: int) -> None:
        """Sends one batch, unless the counters show every slot free."""
        if not in_use:
            self._suspects.clear()
        for slot in sorted(self._suspects)[:_BATCH]:
            self._packet_out(sweep_frame(self._host, slot))
            self._suspects.remove(slot)
