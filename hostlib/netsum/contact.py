"""Which controller to call, and what to say when it does not answer."""

import os

import grpc

from netsum.errors import ControllerError
from netsum_protocol.channel import Credentials, CredentialsError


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
            return f"the controller at {address} did not answer in {seconds:g} s: is it running?"
        case grpc.StatusCode.UNIMPLEMENTED:
            return f"the server at {address} is not a netsum controller of this version"
    return error.details() or error.code().name
