"""The description of the switches that a controller programs. docs/operations.md has the keys."""

from collections import Counter
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from netsum_protocol import wire
from netsum_protocol.yaml_files import FileModel

_Ip = Annotated[str, AfterValidator(lambda text: str(IPv4Address(text)))]
_Mac = Annotated[
    str, Field(pattern=r"^([0-9A-Fa-f]{2}:){5}[0-9A-Fa-f]{2}$"), AfterValidator(str.lower)
]


def _host_and_port(address: str) -> str:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 1 << 16):
        raise ValueError(f"expected HOST:PORT with a port from 1 to 65535, not {address!r}")
    return address


class Port(FileModel):
    """A UDP socket of the embedded switch, or a cable to one host."""

    number: int = Field(ge=0, lt=wire.CPU_PORT)
    udp_port: int | None = Field(default=None, gt=0, lt=1 << 16)
    ip: _Ip | None = None
    mac: _Mac | None = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> "Port":
        given = (self.udp_port is not None, self.ip is not None, self.mac is not None)
        if given not in ((True, False, False), (False, True, True)):
            raise ValueError(f"port {self.number} needs either udp_port, or both ip and mac")
        return self


class Wiring(FileModel):
    """A switch as the workers see it."""

    host: _Ip
    """Where workers send. 0.0.0.0 means the address at which they reach the controller."""
    window: int = Field(gt=0)
    """The most chunks that one port can buffer."""
    ports: tuple[Port, ...] = Field(min_length=1)

    @property
    def cabled(self) -> bool:
        return self.ports[0].udp_port is None

    @property
    def udp_ports(self) -> dict[int, int]:
        return {port.number: port.udp_port for port in self.ports if port.udp_port}

    @model_validator(mode="after")
    def _ports_are_distinct(self) -> "Wiring":
        if any((port.udp_port is None) != self.cabled for port in self.ports):
            raise ValueError("a switch's ports are either all UDP sockets or all cables")
        for key in Port.model_fields:
            for value, count in Counter(getattr(port, key) for port in self.ports).items():
                if value is not None and count > 1:
                    raise ValueError(f"{count} ports have the {key} {value}")
        if any(port.ip == self.host or port.mac == wire.SWITCH_MAC for port in self.ports):
            raise ValueError("a host has the switch's own address")
        return self


class SwitchConfig(Wiring):
    """A switch, and how the controller programs it."""

    address: Annotated[str, AfterValidator(_host_and_port)]
    """Its P4Runtime server."""
    device_id: int = Field(default=0, ge=0, lt=1 << 64)
    program: Path
    """p4c's output for the target."""
    p4info: Path


class Fabric(FileModel):
    switches: tuple[SwitchConfig, ...]

    @model_validator(mode="after")
    def _is_a_star(self) -> "Fabric":
        if len(self.switches) != 1:
            raise ValueError(f"a fabric has exactly one switch, not {len(self.switches)}")
        return self
