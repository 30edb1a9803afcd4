"""When a rank has its host lend the job a switch."""

from ipaddress import IPv4Address

from netsum.control import launcher
from netsum.control.lease import Lease
from netsum.control.lending.client import Loan
from netsum.engines.pools import Address
from netsum.settings import Identity
from netsum_protocol import wire
from netsum_protocol.v1 import controller_pb2 as pb


def meets_by_hosts(who: Identity, place: pb.Place | None) -> bool:
    """Whether the launcher says that this join will only lead to a group of hosts."""
    shared = 1 < (launcher.local_size(who.world_size) or 1) < who.world_size
    return shared and place is not None and place.hierarchy != "off"


def _needs_planes(who: Identity, path: pb.Path, home: Address, place: pb.Place | None) -> bool:
    """Whether the group is too large for the fabric, unless its ranks turn out to share hosts."""
    if who.world_size <= wire.MAX_RANKS or path.racks > 1:
        return False
    shared = (launcher.local_size(who.world_size) or 1) > 1 or IPv4Address(home[0]).is_loopback
    return place is None or place.hierarchy == "off" or not shared


def begin(
    who: Identity, lease: Lease, path: pb.Path, home: Address, ip: str, place: pb.Place | None
) -> Loan | None:
    """Starts or finds the switch of the host at this IP address, if the group has a use for one."""
    wide = _needs_planes(who, path, home, place)
    if not (path.wants_switches or wide) or who.world_size == 1:
        return None
    # Only a host's leader will need it.
    if meets_by_hosts(who, place) and not launcher.is_first_here():
        return None
    # The home switch takes no part in a group that needs two levels.
    if (home[0] == ip or IPv4Address(home[0]).is_loopback) and not wide:
        return None
    launch = launcher.describe(who.launch, ip)
    launch.job, launch.launch = who.job, who.launch
    launch.world_size = who.stands_for or who.world_size
    return Loan.acquire(lease.address, lease.credentials, ip, launch)
