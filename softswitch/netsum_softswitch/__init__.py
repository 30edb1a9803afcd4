"""The embedded switch: translates p4c's BMv2 JSON to C, runs it, and serves P4Runtime."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from netsum_softswitch.errors import ProgramError, RequestError, UnsupportedError, WriteError

if TYPE_CHECKING:
    from netsum_softswitch.device import Device
    from netsum_softswitch.faults import Faults
    from netsum_softswitch.switch import SoftSwitch
    from netsum_softswitch.udp import UdpPorts

__all__ = [
    "Device",
    "Faults",
    "ProgramError",
    "RequestError",
    "SoftSwitch",
    "UdpPorts",
    "UnsupportedError",
    "WriteError",
]

# Imported on first use: the package's build imports prebuild without cffi, gRPC or protobuf.
_MODULES = {"Device": "device", "Faults": "faults", "SoftSwitch": "switch", "UdpPorts": "udp"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
