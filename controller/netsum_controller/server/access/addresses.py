"""Where a server may listen: on loopback, unless it is protected or the user accepts the risk."""

import socket
from ipaddress import ip_address

from netsum_controller.errors import InvalidError
from netsum_os.addresses import join_address, split_address

FREE_LOOPBACK_PORT = "127.0.0.1:0"


def split(listen: str) -> tuple[str, int]:
    """The host and port of an address to listen on. Raises InvalidError."""
    try:
        return split_address(listen, listening=True)
    except ValueError as error:
        raise InvalidError(f"cannot listen: {error}") from None


def resolve(host: str) -> list[str]:
    try:
        return [str(info[4][0]) for info in socket.getaddrinfo(host.strip("[]"), None)]
    except (OSError, UnicodeError) as error:
        raise InvalidError(f"cannot find the address of {host!r}: {error}") from None


def is_loopback(host: str) -> bool:
    return all(ip_address(ip).is_loopback for ip in resolve(host))


def is_wildcard(host: str) -> bool:
    return any(ip_address(ip).is_unspecified for ip in resolve(host))


def checked_host(listen: str, insecure: bool, protected: bool = False) -> str:
    """The host of HOST:PORT, which must be a loopback one unless insecure or protected."""
    host, _ = split(listen)
    if not (is_loopback(host) or insecure or protected):
        raise InvalidError(
            f"{host} is not a loopback address, so anyone on the network could use it. "
            "Add --tls DIR to require TLS and tokens, or accept that with --insecure"
        )
    return host


def same_again(wanted: str | None, earlier: str | None) -> str:
    """The address to listen on. What the user leaves open stays as it was before a restart."""
    if wanted is None:
        return earlier or FREE_LOOPBACK_PORT
    host, port = split(wanted)
    return join_address(host, split(earlier)[1]) if earlier and port == 0 else wanted
