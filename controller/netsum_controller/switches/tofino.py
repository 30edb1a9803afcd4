"""What a Tofino asks of its wiring, and the entries that let the controller's frames in.

A port's number is its pipe times 128, plus its place in the pipe. Each pipe has registers of its
own, so all that touches a sum must enter by the same one.
"""

from typing import NamedTuple

from netsum_controller.errors import InvalidError
from netsum_controller.switches.fabric import Topology, Wiring
from netsum_controller.switches.pipeline import Entries, Pipeline, action, key
from netsum_protocol import wire

_PIPE = 128


class _Chip(NamedTuple):
    name: str
    cpu_ports: dict[int, str]
    front_panel: range
    """The places in a pipe that take a cable."""
    recirculation: int
    """A place that leads back into its own pipe, and that the driver brings up by itself."""


_CHIPS = {
    "tna": _Chip(
        "Tofino 1",
        {320: "PCIe with four pipes", 192: "PCIe with two pipes", 64: "Ethernet"},
        range(64),
        68,
    ),
    "t2na": _Chip(
        "Tofino 2",
        {0: "PCIe", 128: "PCIe with three pipes", 2: "Ethernet", 130: "Ethernet with three pipes"},
        range(8, 72),
        6,
    ),
}


def cpu_port_entries(pipeline: Pipeline, topology: Topology, wiring: Wiring) -> Entries:
    """Other targets need none. Raises InvalidError if the switch cannot work as it is wired."""
    chip, cpu_port = _CHIPS.get(pipeline.info.pkg_info.arch), wiring.cpu_port
    if chip is None:
        if cpu_port is not None:
            raise InvalidError(
                f"{wiring.name}: cpu_port is for a Tofino, and this build's is {wire.CPU_PORT}"
            )
        return {}
    if cpu_port is None or cpu_port not in chip.cpu_ports:
        choices = ", ".join(f"{port} ({way})" for port, way in chip.cpu_ports.items())
        raise InvalidError(f"{wiring.name}: a {chip.name} needs a cpu_port, one of {choices}")
    pipe = _only_pipe(chip, topology, wiring)
    entries = {key("cpu_ports", port=cpu_port): action("from_controller")}
    if cpu_port // _PIPE != pipe:
        loop = pipe * _PIPE + chip.recirculation
        entries[key("cpu_ports", port=loop)] = action("from_controller")
        sweeps = key("detours", port=cpu_port, kind=int(wire.Kind.SWEEP))
        entries[sweeps] = action("to_pipe", port=loop)
    return entries


def _only_pipe(chip: _Chip, topology: Topology, wiring: Wiring) -> int:
    """The pipe of a leaf's hosts, or of a spine's trunks. A leaf's trunks may be in any."""
    if not wiring.cabled:
        raise InvalidError(f"{wiring.name}: a Tofino's ports have an ip and a mac, and no udp_port")
    below = [port.number for port in wiring.ports]
    below += [link.spine_port for link in topology.links if link.spine == wiring.name]
    above = [link.leaf_port for link in topology.links if link.leaf == wiring.name]
    for number in (*below, *above):
        if number % _PIPE not in chip.front_panel:
            raise InvalidError(
                f"{wiring.name}: port {number} of a {chip.name} takes no cable. Give the device "
                f"port, which is {chip.front_panel[0]} to {chip.front_panel[-1]} plus {_PIPE} "
                "for each pipe"
            )
    first, *others = below
    for number in others:
        if number // _PIPE != first // _PIPE:
            raise InvalidError(
                f"{wiring.name}: port {first} is in pipe {first // _PIPE} and port {number} in "
                f"pipe {number // _PIPE}. A Tofino's pipes share no slots, so cable all that "
                "it sums to one"
            )
    return first // _PIPE
