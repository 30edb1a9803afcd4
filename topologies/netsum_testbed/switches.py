"""A P4 switch on a node's interfaces, which can be stopped and started again."""

import contextlib
from abc import ABC, abstractmethod
from pathlib import Path

from netsum_controller import SwitchConfig
from netsum_protocol import wire
from netsum_softswitch import Device, QueueCounts, SoftSwitch, VethPorts
from netsum_testbed import network, ports
from netsum_testbed.errors import TestbedError
from netsum_testbed.plan import Plan
from netsum_testbed.traffic import LinkCounts

_FIRST_PORT = 9559


def kernel_bytes(interface: str) -> tuple[int, int]:
    """Received and sent. Frames that travel joined count their headers once."""
    folder = Path("/sys/class/net", interface, "statistics")
    return int((folder / "rx_bytes").read_text()), int((folder / "tx_bytes").read_text())


class Switch(ABC):
    """A P4 switch. Each start has the same address and no pipeline. It stops with the stack."""

    window: int
    """The chunks that a port buffers. Known once the switch has started."""

    def __init__(self, plan: Plan, name: str, words: int, stack: contextlib.ExitStack) -> None:
        self.plan, self.name, self.words = plan, name, words
        self.plugs = ports.plugs(plan, name)
        self.server = ("127.0.0.1", _FIRST_PORT + plan.topology.switches.index(name))
        self.address = ":".join(map(str, self.server))
        self._running: contextlib.ExitStack | None = None
        stack.callback(self.stop)

    def start(self) -> None:
        if not self._running:
            with contextlib.ExitStack() as stack:
                self._launch(stack)
                self._running = stack.pop_all()

    def stop(self) -> None:
        running, self._running = self._running, None
        if running:
            running.close()

    def config(self) -> SwitchConfig:
        return ports.describe(self.plan, self.name, self.words, self.address, self.window)

    def set_port(self, port: int, up: bool) -> None:
        network.set_interface(self.plugs[port].interface, up)

    def byte_counts(self, port: int) -> tuple[int, int]:
        """Received and sent, over all of the switch's lives."""
        return kernel_bytes(self.plugs[port].interface)

    @property
    def device(self) -> Device:
        raise TestbedError("only the embedded switch's registers can be damaged")

    def link_counts(self, port: int) -> tuple[LinkCounts, LinkCounts]:
        """Coming in, without the sender's queue, and going out."""
        raise TestbedError("only the embedded switch counts frames and losses")

    @property
    def embedded(self) -> SoftSwitch:
        raise TestbedError("only the embedded switch's links can change while it runs")

    @abstractmethod
    def queue_counts(self, port: int) -> QueueCounts:
        """The drops are those of all of the switch's lives."""

    @abstractmethod
    def _launch(self, stack: contextlib.ExitStack) -> None: ...


class Embedded(Switch):
    """The embedded switch, on a node's interfaces."""

    def __init__(self, plan: Plan, name: str, words: int, stack: contextlib.ExitStack) -> None:
        super().__init__(plan, name, words, stack)
        self._switch: SoftSwitch | None = None
        self._earlier = dict.fromkeys(self.plugs, (0, 0, 0, 0))

    @property
    def device(self) -> Device:
        if not (self._switch and self._switch.device):
            raise TestbedError(f"{self.name} runs no program")
        return self._switch.device

    @property
    def embedded(self) -> SoftSwitch:
        if not self._switch:
            raise TestbedError(f"{self.name} is stopped")
        return self._switch

    def byte_counts(self, port: int) -> tuple[int, int]:
        return self._totals(port)[:2]

    def queue_counts(self, port: int) -> QueueCounts:
        return QueueCounts(0, *self._totals(port)[2:])

    def link_counts(self, port: int) -> tuple[LinkCounts, LinkCounts]:
        overflowed, switch = self.device.queue_counts(port).overflowed, self._switch
        assert switch
        frames, (received, sent) = switch.counts(port), switch.byte_counts(port)
        lost_in, lost_out, lost_bytes = switch.losses(port)
        return (
            LinkCounts(frames.received, received, lost_in),
            LinkCounts(frames.sent + lost_out, sent + lost_bytes, lost_out + overflowed),
        )

    def _totals(self, port: int) -> tuple[int, int, int, int]:
        """Bytes in and out, and frames that overflowed and were discarded."""
        received, sent, overflowed, discarded = self._earlier[port]
        if self._switch:
            more = self._switch.byte_counts(port)
            received, sent = received + more[0], sent + more[1]
        if self._switch and (device := self._switch.device):
            counts = device.queue_counts(port)
            overflowed, discarded = overflowed + counts.overflowed, discarded + counts.discarded
        return received, sent, overflowed, discarded

    def _launch(self, stack: contextlib.ExitStack) -> None:
        plan, plugs = self.plan, self.plugs
        several = len(plan.topology.switches) > 1
        switch = SoftSwitch(
            VethPorts({number: plug.interface for number, plug in plugs.items()}),
            listen=self.address,
            device_id=ports.device_id(plan, self.name),
            cpu_port=wire.CPU_PORT,
            faults={number: plug.faults for number, plug in plugs.items()},
            pcap=plan.pcap / self.name if plan.pcap and several else plan.pcap,
            shaping={number: plug.shaping for number, plug in plugs.items() if plug.shaping},
            threads=plan.switch_threads,
        )
        self._switch = stack.enter_context(switch)
        stack.callback(self._retire)
        self.window = wire.window_for(switch.receive_buffer, self.words)

    def _retire(self) -> None:
        self._earlier = {port: self._totals(port) for port in self.plugs}
        self._switch = None
