"""A group's pool of switches, as an engine takes it and as it reports on them."""

from ipaddress import IPv4Address
from typing import Any, NamedTuple

Address = tuple[str, int]
"""An IPv4 address and a UDP port."""


class Switch(NamedTuple):
    id: int
    address: Address
    share: int


class Pool(NamedTuple):
    """The switches among which chunks are striped, as in controller.proto."""

    version: int
    stripe: int
    switches: tuple[Switch, ...]

    @property
    def addresses(self) -> list[Address]:
        return [switch.address for switch in self.switches]

    def to_c(self) -> Any:
        from netsum.native import ffi  # A group on one host has no use for it.

        rows = [(id_, int(IPv4Address(ip)), port, n) for id_, (ip, port), n in self.switches]
        return ffi.new("ns_pool *", (self.version, self.stripe, len(rows), rows))


class SwitchCounters(NamedTuple):
    """One rank's totals for one switch: the fields of SwitchReport."""

    id: int
    chunks: int
    silent: bool
    pings: int = 0
    ping_seconds: float = 0.0
    least_ping_seconds: float = 0.0
    lost: int = 0
    lost_in_runs: int = 0
    bursts: int = 0
    burst_rates: float = 0.0
    burst_bytes: int = 0
