"""The embedded switch: translates p4c's BMv2 JSON to C, runs it, and serves P4Runtime."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from netsum_softswitch.errors import ProgramError, RequestError, UnsupportedError, WriteError

if TYPE_CHECKING:
    from netsum_softswitch.device import Device
    from netsum_softswitch.faults import Faults
    from netsum_softswitch.shaping import QueueCounts, Shaping
    from netsum_softswitch.switch import SoftSwitch
    from netsum_softswitch.udp import UdpPorts
    from netsum_softswitch.veth import VethPorts
    from netsum_softswitch.wire import Wire

__all__ = [
    "Device",
    "Faults",
    "ProgramError",
    "QueueCounts",
    "RequestError",
    "Shaping",
    "SoftSwitch",
    "UdpPorts",
    "UnsupportedError",
    "VethPorts",
    "Wire",
    "WriteError",
]

# Imported on first use: the package's build imports prebuild without cffi, gRPC or protobuf.
_MODULES = {
    "Device": "device",
    "Faults": "faults",
    "QueueCounts": "shaping",
    "Shaping": "shaping",
    "SoftSwitch": "switch",
    "UdpPorts": "udp",
    "VethPorts": "veth",
    "Wire": "wire",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
