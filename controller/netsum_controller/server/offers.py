"""Checks what a lender offers, before the core hears of it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path

from netsum_controller.errors import InvalidError
from netsum_controller.pool.links import Offer
from netsum_controller.switches.entries import checked_address
from netsum_controller.switches.fabric import SwitchConfig
from netsum_controller.switches.pipeline import TOFINO_TABLES, Pipeline
from netsum_protocol import lending, wire
from netsum_protocol.v1 import controller_pb2 as pb

_FIRST_PORT = 1024
"""A lender's ports are ones that its kernel picked. Those below belong to the host's services."""
_LONGEST_NAME = 64

LentBuild = Callable[[int], tuple[Path, Path] | None]
"""The program and the P4Info that lenders run for so many words a packet, if they have one."""


@dataclass(frozen=True)
class Terms:
    """What a lent switch must match."""

    pipeline: Pipeline
    digest: bytes | None
    """None if the fabric takes no lent switch."""
    loopback: bool
    """Whether every rank is on the controller's machine, and so can reach a loopback address."""

    @classmethod
    def of(
        cls, home: SwitchConfig, pipeline: Pipeline, on_loopback: bool, lent_build: LentBuild | None
    ) -> "Terms":
        """Lenders run the home switch's build, or beside hardware one that holds as much."""
        host = IPv4Address(home.host)
        loopback = host.is_loopback or (host.is_unspecified and on_loopback)
        if pipeline.info.pkg_info.arch in ("", "v1model"):
            return cls(pipeline, lending.digest(home.program.read_bytes()), loopback)
        files = lent_build(pipeline.words) if lent_build else None
        if files and _holds(lent := Pipeline.load(files[1]), pipeline):
            return cls(lent, lending.digest(files[0].read_bytes()), loopback)
        return cls(pipeline, None, loopback)

    @property
    def entries(self) -> int:
        """The most that its tables hold. A multicast group is a route's, or else a group's."""
        return sum(self.pipeline.sizes.values()) + self.pipeline.sizes["routes"]

    def checked(self, offer: pb.Offer, caller: str) -> Offer:
        """The offer as the core takes it. caller is the IPv4 address that it came from, if any."""
        if offer.version != lending.VERSION:
            raise InvalidError(
                f"the lender speaks version {offer.version} of the protocol, and the controller "
                f"{lending.VERSION}: install the same netsum on both"
            )
        if self.digest is None:
            raise InvalidError(
                "this fabric takes no lent switch: no shipped build has its hardware's "
                f"{self.pipeline.words} words a packet, with as many slots and table entries"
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


def _holds(lent: Pipeline, home: Pipeline) -> bool:
    """Whether all that is allocated within the one's sizes fits the other's."""
    tables = home.sizes.keys() - TOFINO_TABLES
    sizes = [(lent.sizes.get(table, 0), home.sizes[table]) for table in tables]
    sizes += [(lent.slots, home.slots), (lent.tracker_pages, home.tracker_pages)]
    return lent.groups >= home.groups and all(has >= needed for has, needed in sizes)


def _check_ports(host: str, ports: Sequence[int], spine: bool) -> None:
    wanted = 1 if spine else wire.MAX_RANKS
    if len(ports) != wanted + 1 or len(set(ports)) != len(ports):
        raise InvalidError(f"the switch needs {wanted} distinct UDP ports, and one for a proof")
    if not all(_FIRST_PORT <= port < 1 << 16 for port in ports):
        raise InvalidError(f"a lender's UDP ports are {_FIRST_PORT} to 65535")
    checked_address(host, ports[0], "a switch")
