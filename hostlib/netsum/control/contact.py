"""Which controller to call, and what to say when it does not answer."""

import contextlib
import errno
import os
import socket
from typing import TypeVar

import grpc

from netsum.errors import ControllerError
from netsum_protocol.channel import Credentials, CredentialsError

_T = TypeVar("_T")
_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_KNOCK_SECONDS = 1.0
_GREETING_SECONDS = 20.0
"""As long as gRPC would wait."""


def controller_address(given: str | None) -> str:
    """Raises ControllerError if the address, NETSUM_TOKEN or NETSUM_CA is malformed."""
    address = (given or os.environ.get("NETSUM_CONTROLLER", "")).strip()
    if not address:
        raise ControllerError(
            "no controller is named: use `netsum run`, or set NETSUM_CONTROLLER to the address "
            "that `netsum up` prints"
        )
    host, _, port = address.rpartition(":")
    pasted = "=" in host or host.lower().startswith(("http://", "https://"))
    if pasted or not (host and port.isdecimal() and 0 < int(port) < 1 << 16):
        raise ControllerError(f"a controller's address is HOST:PORT, not {address!r}")
    try:
        Credentials.from_environment()
    except CredentialsError as error:
        raise ControllerError(str(error)) from None
    return address


def await_greeting(address: str, seconds: float) -> None:
    """Raises TimeoutError if a server takes the connection and says nothing.

    gRPC keeps such a connection for 20 s after its channel is closed, so Ctrl-C would leave it
    behind. It cleans up after any other trouble, and a TLS handshake, and explains them better.
    """
    if Credentials.from_environment().use_tls(address):
        return
    host, _, port = address.rpartition(":")
    try:
        sock = socket.create_connection((host.strip("[]"), int(port)), min(seconds, _KNOCK_SECONDS))
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno == errno.EMFILE:
            raise ControllerError(
                f"cannot call the controller at {address}: this process has too many open files, "
                "so raise `ulimit -n`"
            ) from None
        return
    with sock, contextlib.suppress(ConnectionError):
        sock.settimeout(seconds := min(seconds, _GREETING_SECONDS))
        sock.sendall(_HTTP2_PREFACE)
        try:
            sock.recv(4096)
        except TimeoutError:
            raise TimeoutError(_silence(address, seconds)) from None


def answer(call: "grpc.Future[_T]") -> _T:
    """Ctrl-C in a blocking call would leave its connection open for good."""
    try:
        return call.result()
    finally:
        call.cancel()


def _silence(address: str, seconds: float) -> str:
    return f"the controller at {address} did not answer in {seconds:g} s: is it running?"


def _tls_problem(details: str) -> str:
    """gRPC reports a failed handshake only in words."""
    details = details.lower()
    if "wrong_version_number" in details:
        return "it does not use TLS, so unset NETSUM_CA and NETSUM_TOKEN"
    if "hostname verification" in details or "not in peer certificate" in details:
        return "its certificate is for another name: use the one that it advertises"
    if "certificate_verify_failed" in details:
        return "its certificate has expired or is not trusted: set NETSUM_CA to its ca.pem"
    hung_up = any(words in details for words in ("socket closed", "reset by peer", "end of tcp"))
    if hung_up and "failed to connect" in details:
        if os.environ.get("NETSUM_CA"):
            return "it hung up. If it runs without --tls, unset NETSUM_CA and NETSUM_TOKEN"
        return "it hung up. If it runs with --tls, set NETSUM_CA and NETSUM_TOKEN"
    return ""


def explain(error: grpc.RpcError, address: str, seconds: float) -> str:
    match error.code():
        case grpc.StatusCode.UNAVAILABLE | grpc.StatusCode.DEADLINE_EXCEEDED if (
            problem := _tls_problem(error.details() or "")
        ):
            return f"cannot reach the controller at {address}: {problem}"
        case grpc.StatusCode.UNAVAILABLE:
            return f"cannot reach the controller at {address}: is `netsum up` running?"
        case grpc.StatusCode.DEADLINE_EXCEEDED:
            return _silence(address, seconds)
        case grpc.StatusCode.UNIMPLEMENTED:
            return f"the server at {address} is not a netsum controller of this version"
    return error.details() or error.code().name
