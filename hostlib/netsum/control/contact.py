"""The controller's address, and the words for a call to it that fails."""

import os
from typing import Any, TypeVar, cast

import grpc

from netsum.errors import ControllerError
from netsum_os.addresses import split_address
from netsum_protocol.channel import Credentials, CredentialsError

_T = TypeVar("_T")
_IF_TLS = "If it runs with --tls, set NETSUM_CA and NETSUM_TOKEN"
_IF_NOT_TLS = (
    "If it runs without --tls, unset NETSUM_CA and NETSUM_TOKEN. If it runs with --tls, "
    "set NETSUM_CA to its ca.pem, and use the address that it advertises"
)


def controller_address(given: str | None) -> str:
    """The given address, or else NETSUM_CONTROLLER. Raises ControllerError if it is malformed."""
    address = (given or os.environ.get("NETSUM_CONTROLLER", "")).strip()
    if not address:
        raise ControllerError(
            "no controller is named: use `netsum run`, or set NETSUM_CONTROLLER to the address "
            "that `netsum up` prints"
        )
    try:
        split_address(address)
    except ValueError as error:
        raise ControllerError(f"the controller's address: {error}") from None
    return address


def controller_credentials(given: Credentials | None = None) -> Credentials:
    """Those given, or else the environment's. Raises ControllerError if these are malformed."""
    try:
        return given or Credentials.from_environment()
    except CredentialsError as error:
        raise ControllerError(str(error)) from None


def answer(call: "grpc.Future[_T]") -> _T:
    """The call's result. Ctrl-C cancels the call, where a blocking one would stay open for good."""
    try:
        return call.result()
    finally:
        call.cancel()


def has_trailer(error: grpc.RpcError, key: str) -> bool:
    return key in dict(cast("Any", error.trailing_metadata() or ()))


def explain(error: grpc.RpcError, address: str, seconds: float, tls: bool) -> str:
    """Why a call failed, by its status code. tls says whether the caller's channel uses TLS.

    A refused connection and a failed handshake have one code, so gRPC's own words are passed on.
    """
    match error.code():
        case grpc.StatusCode.UNAVAILABLE:
            return (
                f"cannot reach the controller at {address}: is `netsum up` running? "
                f"{_IF_NOT_TLS if tls else _IF_TLS}. (gRPC: {error.details()})"
            )
        case grpc.StatusCode.DEADLINE_EXCEEDED:
            return f"the controller at {address} did not answer in {seconds:g} s: is it running?"
        case grpc.StatusCode.UNIMPLEMENTED:
            return f"the server at {address} is not a netsum controller of this version"
    return error.details() or error.code().name
