"""Checks what a lender offers, before the core hears of it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address

from netsum_controller.errors import InvalidError
from netsum_controller.pool.links import Offer
from netsum_controller.switches.entries import checked_address
from netsum_controller.switches.fabric import SwitchConfig
from netsum_controller.switches.pipeline import Pipeline
from netsum_protocol import lending, wire
from netsum_protocol.v1 import controller_pb2 as pb

_FIRST_PORT = 1024
"""A lender's ports are ones that its kernel picked. Those below belong to the host's services."""
_LONGEST_NAME = 64


@dataclass(frozen=True)
class Terms:
    """What a lent switch must match."""

    digest: bytes
    entries: int
    """The most that its tables hold."""
    loopback: bool
    """Whether every rank is on the controller's machine, and so can reach a loopback address."""

    @classmethod
    def of(cls, home: SwitchConfig, pipeline: Pipeline, listening_on_loopback: bool) -> "Terms":
        host = IPv4Address(home.host)
        return cls(
            lending.digest(home.program.read_bytes()),
            # A multicast group has a route of its own, or is the group's.
            sum(pipeline.sizes.values()) + pipeline.sizes["routes"],
            host.is_loopback or (host.is_unspecified and listening_on_loopback),
        )

    def checked(self, offer: pb.Offer, caller: str) -> Offer:
        """The offer as the core takes it. caller is the IPv4 address that it came from, if any."""
        if offer.version != lending.VERSION:
            raise InvalidError(
                f"the lender speaks version {offer.version} of the protocol, and the controller "
                f"{lending.VERSION}: install the same netsum on both"
            )
        if offer.digest != self.digest:
            raise InvalidError(
                "the lender's P4 program is not the controller's: install the same netsum on both, "
                "and give both the same --pipeline, if any"
            )
        if len(offer.instance) != lending.INSTANCE_BYTES or not offer.window:
            raise InvalidError("an offer needs an instance and a window")
        if bool(offer.job) != bool(offer.ticket) or len(offer.ticket) > _LONGEST_NAME:
            raise InvalidError("a switch that is lent to a job needs its name and its ticket")
        _check_ports(offer.host, [*offer.udp_ports, offer.proof_port], offer.spine)
        if IPv4Address(offer.host).is_loopback:
            self._check_loopback(offer.host, caller)
        name = re.sub("[^A-Za-z0-9_.-]", "_", offer.name[:_LONGEST_NAME]) or offer.host
        ports = tuple(offer.udp_ports)
        return Offer(name, offer.host, ports, offer.window, offer.ticket, offer.spine)

    def _check_loopback(self, host: str, caller: str) -> None:
        """On any other machine, that address would lead a rank to itself."""
        if not self.loopback or (caller and not IPv4Address(caller).is_loopback):
            raise InvalidError(
                f"workers on other machines cannot reach {host}: name another address of the "
                "lender with --advertise"
            )


def _check_ports(host: str, ports: Sequence[int], spine: bool) -> None:
    wanted = 1 if spine else wire.MAX_RANKS
    if len(ports) != wanted + 1 or len(set(ports)) != len(ports):
        raise InvalidError(f"the switch needs {wanted} distinct UDP ports, and one for a proof")
    if not all(_FIRST_PORT <= port < 1 << 16 for port in ports):
        raise InvalidError(f"a lender's UDP ports are {_FIRST_PORT} to 65535")
    checked_address(host, ports[0], "a switch")
