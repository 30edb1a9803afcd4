"""HOST:PORT addresses, in which an IPv6 host has brackets, and the routes to them."""

import socket
from contextlib import suppress


def split_address(address: str, *, listening: bool = False) -> tuple[str, int]:
    """The host, without brackets, and the port. Raises ValueError.

    Only an address to listen on may have port 0, which asks for a free one.
    """
    host, _, port = address.rpartition(":")
    host, least = host.strip("[]"), 0 if listening else 1
    pasted = "=" in host or host.lower().startswith(("http://", "https://"))
    if pasted or not (host and port.isdecimal() and len(port) <= 5 and least <= int(port) <= 65535):
        raise ValueError(f"expected HOST:PORT with a port from {least} to 65535, not {address!r}")
    return host, int(port)


def join_address(host: str, port: int) -> str:
    """HOST:PORT, for a host with or without brackets."""
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"


def source_for(host: str, port: int, family: int = socket.AF_INET) -> str | None:
    """This machine's address on the route to a host, if there is a route. Nothing is sent."""
    with suppress(OSError, UnicodeError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((host, port))
        return str(probe.getsockname()[0])
    return None
