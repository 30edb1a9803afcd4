"""The description of the switches that a controller programs. docs/reference.md has the keys."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field, model_validator

from netsum_os.addresses import split_address
from netsum_protocol import wire
from netsum_protocol.yaml_files import FileModel

_Ip = Annotated[str, AfterValidator(lambda text: str(IPv4Address(text)))]
_FIRST_NUMBER = 0x100
MAX_SWITCHES = 256


def _name(text: str) -> str:
    if not re.fullmatch("[A-Za-z0-9_.-]{1,64}", text):
        raise ValueError(f"{text!r} is not 1 to 64 of A-Z, a-z, 0-9, '_', '.' and '-'")
    return text


def _mac(text: str) -> str:
    mac = text.strip().lower().replace("-", ":")
    if not re.fullmatch("([0-9a-f]{2}:){5}[0-9a-f]{2}", mac):
        raise ValueError(f"{text!r} is not a MAC address such as 02:00:00:00:00:01")
    return mac


def _host_and_port(address: str) -> str:
    split_address(address)
    return address


class Port(FileModel):
    """A UDP socket of the embedded switch, or a cable to a host. Hosts may share a number."""

    number: int = Field(ge=0, lt=wire.CPU_PORT)
    udp_port: int | None = Field(default=None, gt=0, lt=1 << 16)
    ip: _Ip | None = None
    mac: Annotated[str, AfterValidator(_mac)] | None = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> "Port":
        given = (self.udp_port is not None, self.ip is not None, self.mac is not None)
        if given not in ((True, False, False), (False, True, True)):
            raise ValueError(f"port {self.number} needs either udp_port, or both ip and mac")
        return self


class Trunk(FileModel):
    """A way to another switch. A port that leads to a bridge may have several.

    A learning bridge may stand in a trunk. Trunks that share it share a port on each switch.
    """

    port: int = Field(ge=0, lt=wire.CPU_PORT)
    to: str
    to_port: int = Field(ge=0, lt=wire.CPU_PORT)


class TrunkLink(NamedTuple):
    """A trunk, whichever end declared it."""

    leaf: str
    leaf_port: int
    spine: str
    spine_port: int


class Wiring(FileModel):
    """A switch as the workers see it. One with no ports for them is a spine."""

    name: Annotated[str, AfterValidator(_name)] = "switch"
    host: _Ip
    """Where workers send. 0.0.0.0 means the address at which they reach the controller."""
    window: int = Field(gt=0, lt=1 << 32)
    """The most chunks that one port can buffer."""
    queue: int | None = Field(default=None, gt=0, lt=1 << 19)
    """The frames that may wait to leave a port. Selective dropping needs it."""
    path: int = Field(default=0, ge=0)
    """The chunks in flight that keep a worker's link busy. Zero means unknown."""
    cpu_port: int | None = Field(default=None, ge=0, lt=wire.CPU_PORT)
    """Where the controller's frames enter a Tofino."""
    embedded: bool = False
    """Says of a switch with cables that it is netsum's own. One with UDP ports always is."""
    ports: tuple[Port, ...] = ()
    trunks: tuple[Trunk, ...] = ()

    @property
    def cabled(self) -> bool:
        return not self.ports or self.ports[0].udp_port is None

    @property
    def reports_load(self) -> bool:
        """Whether it has netsum_p4runtime's LOAD_COUNTER."""
        return self.embedded or not self.cabled

    @property
    def controller_port(self) -> int:
        return wire.CPU_PORT if self.cpu_port is None else self.cpu_port

    @property
    def udp_ports(self) -> dict[int, int]:
        return {port.number: port.udp_port for port in self.ports if port.udp_port}

    @model_validator(mode="after")
    def _ports_are_distinct(self) -> "Wiring":
        if any((port.udp_port is None) != self.cabled for port in self.ports):
            raise ValueError("a switch's ports are either all UDP sockets or all cables")
        _check_distinct(self.ports, ("ip", "mac") if self.cabled else ("number", "udp_port"))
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


class Topology(FileModel):
    """A star, or leaves and spines."""

    switches: tuple[Wiring, ...]
    spraying: bool = True
    """A group's chunks are spread over all spines, instead of meeting at one."""
    layer_queues: bool = True
    selective_dropping: bool = True

    @property
    def leaves(self) -> list[Wiring]:
        return [switch for switch in self.switches if switch.ports]

    @property
    def window(self) -> int:
        return min(switch.window for switch in self.switches)

    @property
    def path(self) -> int:
        return max(switch.path for switch in self.switches)

    @property
    def links(self) -> list[TrunkLink]:
        """Every trunk, by spine and then by leaf, in the order of the switches."""
        order = {switch.name: index for index, switch in enumerate(self.switches)}
        links = {
            TrunkLink(switch.name, trunk.port, trunk.to, trunk.to_port)
            if switch.ports
            else TrunkLink(trunk.to, trunk.to_port, switch.name, trunk.port)
            for switch in self.switches
            for trunk in switch.trunks
        }
        return sorted(links, key=lambda link: (order[link.spine], order[link.leaf]))

    def mac(self, name: str) -> str:
        """The address by which other switches know this one."""
        names = [switch.name for switch in self.switches]
        return wire.switch_mac(_FIRST_NUMBER + names.index(name))

    @model_validator(mode="after")
    def _is_a_star_or_two_levels(self) -> "Topology":
        if not 1 <= len(self.switches) <= MAX_SWITCHES:
            raise ValueError(f"a fabric has 1 to {MAX_SWITCHES} switches, not {len(self.switches)}")
        if not self.leaves:
            raise ValueError("no switch has ports for workers")
        _check_distinct(self.switches, ("name",), "switches")
        _check_distinct([port for leaf in self.leaves for port in leaf.ports], ("ip", "mac"))
        if len({switch.host for switch in self.switches}) > 1:
            raise ValueError("all switches of a fabric have the same host")
        if len(self.switches) > 1 and not all(switch.cabled for switch in self.switches):
            raise ValueError("a fabric of several switches needs cables, not UDP ports")
        self._check_trunks()
        return self

    def _check_trunks(self) -> None:
        by_name = {switch.name: switch for switch in self.switches}
        for switch in self.switches:
            for trunk in switch.trunks:
                if trunk.to not in by_name:
                    raise ValueError(f"{switch.name} has a trunk to {trunk.to!r}: no such switch")
                if bool(switch.ports) == bool(by_name[trunk.to].ports):
                    raise ValueError(
                        f"a trunk joins a leaf and a spine, not {switch.name} and {trunk.to}"
                    )
        links = self.links
        for (leaf, spine), count in Counter((link.leaf, link.spine) for link in links).items():
            if count > 1:
                raise ValueError(f"{leaf} and {spine} have {count} trunks, and may have one")
        for link in links:
            if any(port.number == link.leaf_port for port in by_name[link.leaf].ports):
                raise ValueError(f"port {link.leaf_port} of {link.leaf} has a host and a trunk")
        joined = {name for link in links for name in (link.leaf, link.spine)}
        if len(by_name) > 1 and (alone := [name for name in by_name if name not in joined]):
            raise ValueError(f"no trunk leads to {alone[0]}")


class Fabric(Topology):
    """A topology, with how to reach and program each switch."""

    switches: tuple[SwitchConfig, ...]

    @model_validator(mode="after")
    def _servers_are_distinct(self) -> "Fabric":
        servers = Counter((switch.address, switch.device_id) for switch in self.switches)
        (address, device), count = servers.most_common(1)[0]
        if count > 1:
            raise ValueError(f"{count} switches are device {device} at {address}")
        return self


def _check_distinct(items: Sequence[FileModel], keys: Iterable[str], what: str = "ports") -> None:
    for key in keys:
        for value, count in Counter(getattr(item, key) for item in items).items():
            if value is not None and count > 1:
                raise ValueError(f"{count} {what} have the {key} {value}")
