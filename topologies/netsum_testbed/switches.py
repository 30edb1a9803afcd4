"""Runs BMv2 or the embedded switch on a node's interfaces, and describes it to the controller."""

import contextlib
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from typing import IO, NamedTuple

from netsum_controller import Port, SwitchConfig
from netsum_protocol import wire
from netsum_softswitch import Faults, Shaping, SoftSwitch, VethPorts, Wire
from netsum_softswitch.shaping import PRIORITIES
from netsum_testbed import network
from netsum_testbed.errors import TestbedError
from netsum_testbed.plan import BMV2, DEVICE_ID, SWITCH_IP, Cable, Plan, addresses, cables

_ETHERNET_BYTES = 14
_LONG_QUEUE = 512
"""In frames."""
_BMV2_FIRST_PORT = 9559
_BMV2_WINDOW = 32
"""Half of BMv2's egress queue, which also carries partial sums."""
_BMV2_START_SECONDS = 30.0
_BMV2_STOP_SECONDS = 2.0


class _Plug(NamedTuple):
    """What is plugged into one port."""

    interface: str
    cable: Cable
    faults: Faults


def _plugs(plan: Plan, name: str) -> dict[int, _Plug]:
    """A link's faults, for both directions, are applied at its far end."""
    found = {}
    for index, cable in enumerate(cables(plan.topology)):
        link = cable.link
        faults = Faults(
            loss=link.loss or 0.0,
            duplicate=link.duplicate or 0.0,
            reorder=link.reorder or 0.0,
            corrupt=link.corrupt or 0.0,
            delay=link.delay or 0.0,
            seed=(plan.seed + (index << 32)) % (1 << 64),
        )
        for end, its_faults in ((cable.near, Faults()), (cable.far, faults)):
            if end.node == name:
                found[end.port] = _Plug(end.interface, cable, its_faults)
    return found


def _start_embedded(
    plan: Plan, plugs: dict[int, _Plug], words: int, stack: contextlib.ExitStack
) -> tuple[str, int]:
    switch = SoftSwitch(
        VethPorts({number: each.interface for number, each in plugs.items()}),
        device_id=DEVICE_ID,
        cpu_port=wire.CPU_PORT,
        faults={number: each.faults for number, each in plugs.items()},
        pcap=plan.pcap,
        shaping={
            number: Shaping(cable.link.rate, int(cable.queue), cable.burst)
            for number, (_, cable, _) in plugs.items()
            if cable.link.rate and cable.queue
        },
    )
    stack.enter_context(switch)
    return switch.address, wire.window_for(switch.receive_buffer, words)


def _behind_wire(each: _Plug, stack: contextlib.ExitStack) -> str:
    """BMv2 has no link faults of its own, so a relay goes between it and a link that has some."""
    if not each.faults:
        return each.interface
    relayed, attached = f"{each.interface}w", f"{each.interface}p"
    network.run(
        f"ip link add {relayed} type veth peer name {attached}",
        *network.prepare(relayed, each.cable.mtu, offloads=False),
        *network.prepare(attached, each.cable.mtu, offloads=False),
    )
    stack.enter_context(Wire(each.interface, relayed, each.faults))
    return attached


def _last_words(log: IO[bytes]) -> str:
    log.seek(0)
    return log.read()[-1000:].decode(errors="replace").strip()


def _watch(process: "subprocess.Popen[bytes]", log: IO[bytes], stack: contextlib.ExitStack) -> None:
    """Stops BMv2 with the stack, and says so if it ends sooner."""
    stopping = threading.Event()

    def report() -> None:
        code = process.wait()
        if not stopping.is_set():
            cause = signal.strsignal(-code) if code < 0 else f"status {code}"
            sys.stderr.write(f"netsum: {BMV2} ended ({cause}). It said:\n{_last_words(log)}\n")

    def stop() -> None:
        stopping.set()
        process.terminate()
        watcher.join(_BMV2_STOP_SECONDS)

    watcher = threading.Thread(target=report, name="netsum-bmv2", daemon=True)
    watcher.start()
    stack.callback(stop)


def _start_bmv2(
    plan: Plan, plugs: dict[int, _Plug], port: int, stack: contextlib.ExitStack
) -> tuple[str, int]:
    address = f"127.0.0.1:{port}"
    command = [BMV2, "--no-p4", "--device-id", str(DEVICE_ID)]
    for number, each in plugs.items():
        command += ["-i", f"{number}@{_behind_wire(each, stack)}"]
    if plan.pcap:
        command.append(f"--pcap={plan.pcap}")
    command += ["--", "--grpc-server-addr", address, "--cpu-port", str(wire.CPU_PORT)]
    command += ["--priority-queues", str(PRIORITIES)]
    log = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
    )
    deadline = time.monotonic() + _BMV2_START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            _watch(process, log, stack)
            return address, _BMV2_WINDOW
        time.sleep(0.02)
    raise TestbedError(f"{BMV2} did not start: {_last_words(log)}")


def _link_window(cable: Cable, frame: int) -> int | None:
    """What is in flight on a round trip, and what the queue holds.

    Engines keep to a part of a long queue by themselves. Half of a short one is left for others.
    """
    if cable.link.rate is None or cable.queue is None:
        return None
    in_flight = cable.link.rate / 8 * 2 * (cable.link.delay or 0.0)
    queued = cable.queue if cable.queue >= _LONG_QUEUE * frame else cable.queue / 2
    return max(1, int((in_flight + queued) / frame))


def start(plan: Plan, name: str, words: int, stack: contextlib.ExitStack) -> SwitchConfig:
    """Starts the named switch, which runs until the stack is closed."""
    topology, plugs = plan.topology, _plugs(plan, name)
    if plan.switch == "bmv2":
        port = _BMV2_FIRST_PORT + topology.switches.index(name)
        address, window = _start_bmv2(plan, plugs, port, stack)
    else:
        address, window = _start_embedded(plan, plugs, words, stack)
    frame = _ETHERNET_BYTES + wire.IP_UDP_BYTES + wire.packet_bytes(words)
    hosts = {
        number: addresses(topology, each.cable.near.node)
        for number, each in plugs.items()
        if each.cable.near.node in topology.hosts
    }
    program, p4info = plan.files
    return SwitchConfig(
        address=address,
        device_id=DEVICE_ID,
        program=program,
        p4info=p4info,
        host=SWITCH_IP,
        window=min(window, *(_link_window(s.cable, frame) or window for s in plugs.values())),
        ports=tuple(Port(number=n, ip=host.ip, mac=host.mac) for n, host in hosts.items()),
    )
