"""What a testbed runs, and the addresses that follow from it."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from netsum_pipelines import DEFAULT_WORDS, P4INFO, PROGRAM, SHIPPED_WORDS, shipped
from netsum_protocol import mtu
from netsum_testbed.topology import DEFAULT_MTU, Link, Topology

SwitchKind = Literal["embedded", "bmv2"]

BMV2 = "simple_switch_grpc"
BMV2_MOST_WORDS = 128
"""BMv2 aborts if a frame grows by over 512 bytes, and a flush grows by a slot's words."""
DEVICE_ID = 0
"""The first switch's. The others count up from it."""
DATA_PREFIX = 24
ETHERNET_BYTES = 14
SWITCH_IP = "10.0.0.254"
CONTROLLER_IP = "10.255.0.254"
CONTROLLER_ON_HOSTS = f"{CONTROLLER_IP}:20050"
"""The same in every testbed, as each has a network of its own."""

_BMV2_WORDS = 32
_QUEUE_SECONDS = 0.05
_LEAST_QUEUE = 256_000
_LEAST_BURST = 80_000
"""A whole segmentation-offload frame, with the headers of all its segments."""
_BURST_SECONDS = 0.001


def default_switch() -> SwitchKind:
    return "bmv2" if shutil.which(BMV2) else "embedded"


def default_words(switch: SwitchKind, topology: Topology | None = None) -> int:
    """Of the largest build that suits the switch, and that every link of the topology carries."""
    most = _BMV2_WORDS if switch == "bmv2" else DEFAULT_WORDS
    narrowest = min(cable.mtu for cable in cables(topology)) if topology else DEFAULT_MTU
    return min(most, mtu.fitting(narrowest, SHIPPED_WORDS))


class Plan(BaseModel):
    """A topology, and the switch, program and policy to run on it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    topology: Topology
    program: Path | None = None
    p4info: Path | None = None
    """With program, p4c's output. By default, the shipped build that default_words gives."""
    switch: SwitchKind = "embedded"
    policy: str = "preempt"
    slots: int | None = None
    ring: int | None = None
    """Each group's. By default, the controller chooses."""
    seed: int = 0
    """Of the link faults."""
    switch_threads: int = 1
    """Of each embedded switch."""
    pcap: Path | None = None
    """The folder for each port's captures."""
    bypass: bool = False
    """Whether each host has a second link, like its first, to a Linux bridge."""
    known_path: bool = True
    """Whether the controller is told how many chunks fill a link."""
    spraying: bool = True
    layer_queues: bool = True
    selective_dropping: bool = True
    """These three go to the controller, as in its fabric file."""

    @property
    def files(self) -> tuple[Path, Path]:
        """The program and its P4Info."""
        folder = shipped(default_words(self.switch, self.topology))
        return self.program or folder / PROGRAM, self.p4info or folder / P4INFO


@dataclass(frozen=True)
class Addresses:
    """The addresses of one host."""

    ip: str
    mac: str
    management_ip: str
    bypass_ip: str


def addresses(topology: Topology, host: str) -> Addresses:
    number = topology.hosts.index(host) + 1
    return Addresses(
        f"10.0.0.{number}", f"02:00:00:00:00:{number:02x}", f"10.255.0.{number}", f"10.0.1.{number}"
    )


@dataclass(frozen=True)
class End:
    """One end of a cable."""

    node: str
    port: int

    @property
    def interface(self) -> str:
        return f"{self.node}-eth{self.port}"


@dataclass(frozen=True)
class Cable:
    """A link, plugged in. The far end is at a P4 switch if either is, and never at a host."""

    link: Link
    near: End
    far: End

    @property
    def mtu(self) -> int:
        return self.link.mtu or DEFAULT_MTU

    @property
    def queue(self) -> int | None:
        """The bytes that may wait at each end, if the link has a rate."""
        if self.link.rate is None:
            return None
        return self.link.queue or max(_LEAST_QUEUE, round(self.link.rate / 8 * _QUEUE_SECONDS))

    @property
    def burst(self) -> int:
        """The bytes that an idle end may send ahead of the link's rate."""
        if self.link.burst is not None:
            return max(int(self.link.burst), 2 * (ETHERNET_BYTES + self.mtu))
        return max(_LEAST_BURST, round((self.link.rate or 0) / 8 * _BURST_SECONDS))


def cables(topology: Topology) -> list[Cable]:
    """As in Mininet, a host's ports count from 0 and a switch's from 1."""
    last = dict.fromkeys(topology.hosts, -1) | dict.fromkeys(
        (*topology.bridges, *topology.switches), 0
    )

    def plug(node: str) -> End:
        last[node] += 1
        return End(node, last[node])

    return [Cable(link, *map(plug, link.between)) for link in topology.all_links()]
