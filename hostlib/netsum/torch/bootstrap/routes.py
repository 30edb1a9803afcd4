"""The address at which the job's other hosts reach this one.

A host's name says little: it often leads to 127.0.1.1, or to another network. So each rank takes
the source of its route to PyTorch's store. The store's own host has no such route, and goes by the
*landmark* instead, which is the address at which the others found it.
"""

import socket
from collections.abc import Sequence
from ipaddress import ip_address
from typing import Any, NamedTuple

from netsum.settings import variable
from netsum_os.addresses import source_for
from netsum_protocol import interfaces

LOOPBACK = "127.0.0.1"


class Sighting(NamedTuple):
    """An address that a rank has a route to. The best for a landmark sorts first."""

    loopback: bool
    local: bool
    version: int
    address: str


def _source(address: str) -> str | None:
    """This host's address on the route to another, if it has one."""
    return source_for(address, 1, socket.AF_INET6 if ":" in address else socket.AF_INET)


def _sightings(name: str) -> list[Sighting]:
    try:
        found = {str(info[4][0]) for info in socket.getaddrinfo(name, None)}
    except (OSError, UnicodeError):
        return []
    return [
        Sighting(ip_address(source).is_loopback, source == ip, ip_address(ip).version, ip)
        for ip in found
        if (source := _source(ip))
    ]


def sighting(store: Any, controller_host: str) -> Sighting | None:
    """Where this rank sees the store's host, or else the controller's."""
    served_at = getattr(getattr(store, "_underlying_non_prefix_store", store), "host", "")
    names = filter(None, (served_at or variable("MASTER_ADDR"), controller_host))
    best = [min(seen) for name in names if (seen := _sightings(name))]
    return min(best, key=lambda each: each.loopback, default=None)


def landmark(sightings: Sequence[Sighting]) -> str:
    """The landmark, from the ranks' sightings. A store in a file gives none, so it is this host."""
    if remote := [each for each in sightings if not (each.loopback or each.local)]:
        # A host takes IPv6 only for want of IPv4, and Gloo needs one version on all.
        return max(remote, key=lambda each: each.version).address
    if sightings:
        return min(sightings).address
    named = [each.address for each in sorted(_sightings(socket.gethostname())) if not each.loopback]
    linked = [ip for _, ip in interfaces.addresses() if not ip_address(ip).is_loopback]
    return [*named, *linked, LOOPBACK][0]


def own_address(mine: Sighting | None, landmark: str) -> str | None:
    """This host's address for the job, if it has one."""
    if names := variable("GLOO_SOCKET_IFNAME"):
        first = names.split(",")[0]
        return next((ip for name, ip in interfaces.addresses() if name == first), None)
    if mine and not (mine.loopback or mine.local) and mine.version == ip_address(landmark).version:
        return _source(mine.address)
    return _source(landmark)
