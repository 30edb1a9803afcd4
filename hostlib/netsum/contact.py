"""Which controller to call, and what to say when it does not answer."""

import os

import grpc

from netsum.errors import ControllerError


def controller_address(given: str | None) -> str:
    address = (given or os.environ.get("NETSUM_CONTROLLER", "")).strip()
    if not address:
        raise ControllerError(
            "no controller is named: use `netsum run`, or set NETSUM_CONTROLLER to the address "
            "that `netsum up` prints"
        )
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 1 << 16):
        raise ControllerError(f"a controller's address is HOST:PORT, not {address!r}")
    return address


def explain(error: grpc.RpcError, address: str, seconds: float) -> str:
    match error.code():
        case grpc.StatusCode.UNAVAILABLE:
            return f"cannot reach the controller at {address}: is `netsum up` running?"
        case grpc.StatusCode.DEADLINE_EXCEEDED:
            return f"the controller at {address} did not answer in {seconds:g} s: is it running?"
        case grpc.StatusCode.UNIMPLEMENTED:
            return f"the server at {address} is not a netsum controller of this version"
    return error.details() or error.code().name
