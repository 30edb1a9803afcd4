"""How every netsum client opens its gRPC channel."""

import hashlib
import os
import ssl
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path

import grpc

from netsum_os import keepalive
from netsum_os.addresses import split_address
from netsum_protocol import pins

_OPTIONS = (
    # The controller is on the cluster's own network, whatever http_proxy says.
    ("grpc.enable_http_proxy", 0),
    # A restarted server is found again well within a lease.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # A new channel does not inherit the backoff of an old one to the same address.
    ("grpc.use_local_subchannel_pool", 1),
    # A compiled pipeline can pass gRPC's default of 4 MB.
    ("grpc.max_receive_message_length", 256 << 20),
    # A refused P4Runtime batch carries one status for each update.
    ("grpc.max_metadata_size", 8 << 20),
)


class CredentialsError(ValueError):
    """NETSUM_TOKEN or NETSUM_CA cannot be used."""


@dataclass(frozen=True)
class Credentials:
    """A client's token, and the authority that it trusts."""

    token: str = field(default="", repr=False)
    authority: bytes | None = None
    """The certificates to trust, as PEM. None means the token's pin, or the public authorities."""

    @classmethod
    def from_environment(cls) -> "Credentials":
        token = os.environ.get("NETSUM_TOKEN", "").strip()
        if not all("!" <= letter <= "~" for letter in token):
            raise CredentialsError(
                "NETSUM_TOKEN must be the word that `netsum token create` prints"
            )
        try:
            pins.authority_in(token)
        except ValueError:
            raise CredentialsError("NETSUM_TOKEN is cut short or damaged") from None
        path = os.environ.get("NETSUM_CA", "").strip()
        return cls(token, _authority(path) if path else None)

    def use_tls(self, address: str) -> bool:
        """Whether to call this address with TLS.

        A token alone asks for TLS too, except on loopback, where it is then not sent.
        """
        return self.authority is not None or (bool(self.token) and not _is_loopback(address))


def token_digest(token: str) -> str:
    """What a controller knows a token by. With 256 random bits, it needs no salt or slow hash."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _authority(path: str) -> bytes:
    try:
        pem = Path(os.path.expanduser(path)).read_bytes().decode("ascii", errors="ignore")
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError):
        raise CredentialsError(f"NETSUM_CA: {path} is not a certificate in PEM form") from None
    except OSError as error:
        raise CredentialsError(f"NETSUM_CA: cannot read {path}: {error.strerror}") from None
    return pem.encode()


def _is_loopback(address: str) -> bool:
    host, _ = split_address(address)
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def connect(address: str, credentials: Credentials | None = None) -> grpc.Channel:
    """A channel to a controller. It connects on its first call, and the caller closes it.

    The credentials are by default the environment's. A token only ever travels inside TLS.
    """
    credentials = credentials or Credentials.from_environment()
    options = (*_OPTIONS, *keepalive.TO_CONTROLLER)
    if not credentials.use_tls(address):
        return grpc.insecure_channel(address, options=options)
    authority = credentials.authority or pins.authority_in(credentials.token)
    secure = grpc.ssl_channel_credentials(authority)
    if credentials.token:
        bearer = grpc.access_token_call_credentials(credentials.token)
        secure = grpc.composite_channel_credentials(secure, bearer)
    return grpc.secure_channel(address, secure, options=options)


def connect_to_switch(address: str) -> grpc.Channel:
    """A channel with no TLS and no token, for P4Runtime."""
    return grpc.insecure_channel(address, options=(*_OPTIONS, *keepalive.TO_SWITCH))
