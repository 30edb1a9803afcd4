"""The build that a fabric takes by default: the largest whose packets its links carry."""

import socket

from netsum_pipelines import DEFAULT_WORDS, SHIPPED_WORDS
from netsum_protocol import interfaces, mtu, wire


def words_for(host: str) -> int:
    """The words in a packet for a switch at this IPv4 address.

    They follow its link if it is here, or else the route to it.
    """
    if name := interfaces.holding(host):
        return mtu.fitting(interfaces.mtu_of(name), SHIPPED_WORDS)
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        # It only looks up the route. A controller may well have none to the workers' network.
        if probe.connect_ex((host, wire.UDP_PORT)):
            return DEFAULT_WORDS
        return mtu.fitting(mtu.of_socket(probe), SHIPPED_WORDS)
