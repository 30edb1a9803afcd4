"""The interface that a switch listens on, and the builds whose packets its link carries."""

import socket
from contextlib import suppress
from ipaddress import IPv4Address

from netsum_cli.errors import UsageError
from netsum_os.addresses import source_for, split_address
from netsum_pipelines import DEFAULT_WORDS, SHIPPED_WORDS
from netsum_protocol import interfaces, mtu, wire


def words_for(host: str) -> int:
    """The words in a packet for a switch at this IPv4 address: the most that fit.

    They follow its link if it is here, or else the route to it.
    """
    if name := interfaces.holding(host):
        return mtu.fitting(interfaces.mtu_of(name), SHIPPED_WORDS)
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        # It only looks up the route. A controller may well have none to the workers' network.
        if probe.connect_ex((host, wire.UDP_PORT)):
            return DEFAULT_WORDS
        return mtu.fitting(mtu.of_socket(probe), SHIPPED_WORDS)


def address_to_lend(given: str | None, controller: str, home_switch: str) -> str:
    """The IPv4 address for a lent switch: the given one, or that which leads to the controller.

    If that way is loopback or IPv6, it is the one that leads to the controller's own switch.
    """
    if given:
        with suppress(OSError, UnicodeError):
            ip = socket.gethostbyname(given)
            if interfaces.holding(ip) or IPv4Address(ip).is_loopback:
                return ip
        raise UsageError(f"{given} is not one of this machine's IPv4 addresses")
    names = filter(None, (split_address(controller)[0], home_switch))
    sources = [source for name in names if (source := source_for(name, wire.UDP_PORT))]
    if not sources:
        raise UsageError(f"no IPv4 address leads to {controller}: name one with --advertise")
    return min(sources, key=lambda source: IPv4Address(source).is_loopback)


def check_carries(host: str, words: int) -> None:
    """Every packet of a lent switch crosses its link, and fragments would slow each job."""
    name = interfaces.holding(host)
    if name and (found := interfaces.mtu_of(name)) < mtu.needed(words):
        raise UsageError(
            f"{name} has an MTU of {found}, and the fabric's packets need {mtu.needed(words)}: "
            f"raise it, or start the fabric with --words {words_for(host)}"
        )
