"""Which ranks share a host, and whether that is put to use."""

import hashlib
import os
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from netsum.errors import AdmissionError
from netsum.settings import Identity
from netsum_protocol import wire
from netsum_protocol.units import name_ranks
from netsum_protocol.v1 import controller_pb2 as pb


def this_host(ip: str) -> str:
    """Returns an id that one user's ranks share in one network namespace of one kernel.

    The address tells apart machines that were restored from one snapshot. A rank that cannot tell
    where it is counts as a host of its own.
    """
    try:
        kernel = Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii")
        namespace = os.stat("/proc/thread-self/ns/net").st_ino
    except OSError:
        return secrets.token_hex(16)
    return hashlib.sha256(repr((kernel, namespace, os.geteuid(), ip)).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Hosts:
    """A group's ranks, by the host that each is on."""

    ranks: tuple[tuple[int, ...], ...]
    """Each host's ranks in order. The first is its leader."""
    index: int
    """Of this rank's host."""

    @property
    def local(self) -> tuple[int, ...]:
        return self.ranks[self.index]

    def holding(self, ranks: int) -> int:
        """Returns the bitmap of the hosts that hold any rank of this bitmap."""
        held = (any(ranks >> rank & 1 for rank in local) for local in self.ranks)
        return sum(holds << host for host, holds in enumerate(held))

    def members(self, hosts: int) -> int:
        """Returns the bitmap of the ranks on this bitmap of hosts."""
        return sum(1 << rank for local in self._chosen(hosts) for rank in local)

    def leaders(self, hosts: int = -1) -> int:
        """Returns the bitmap of the leaders of this bitmap of hosts, or of all."""
        return sum(1 << local[0] for local in self._chosen(hosts))

    def _chosen(self, hosts: int) -> list[tuple[int, ...]]:
        return [local for host, local in enumerate(self.ranks) if hosts >> host & 1]


def arrange(who: Identity, places: Sequence[pb.Place]) -> Hosts | None:
    """Returns the group's hosts, or None if the group stays flat.

    Every rank comes to the same answer, or the same AdmissionError.
    """
    wishes: dict[str, list[int]] = {}
    hosts: dict[str, list[int]] = {}
    for rank, place in enumerate(places):
        wishes.setdefault(place.hierarchy or "off", []).append(rank)
        hosts.setdefault(place.host, []).append(rank)
    if "on" in wishes and "off" in wishes:
        raise AdmissionError(
            f"{who}: hierarchy is on for {name_ranks(wishes['on'])}, "
            f"and off for {name_ranks(wishes['off'])}"
        )
    wanted = "on" in wishes or ("off" not in wishes and len(hosts) > 1)
    # Where all ask for none, the controller has already found room for them in its racks.
    if who.world_size > wire.MAX_RANKS and wishes.keys() - {"off"}:
        if not wanted:
            raise AdmissionError(
                f"{who}: a group has at most {wire.MAX_RANKS} ranks without hierarchy, not "
                f"{who.world_size}: set NETSUM_HIERARCHY=1"
            )
        if len(hosts) > wire.MAX_RANKS:
            raise AdmissionError(
                f"{who}: a group spans at most {wire.MAX_RANKS} hosts, not {len(hosts)}, unless "
                "they are in several racks and all set NETSUM_HIERARCHY=0"
            )
    if not wanted or len(hosts) == who.world_size:
        return None
    return Hosts(tuple(map(tuple, hosts.values())), list(hosts).index(places[who.rank].host))
