"""The whole switch: ports, the data path's threads, and a P4Runtime server."""

import socket
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import grpc

from netsum_os import keepalive
from netsum_os.addresses import join_address, split_address
from netsum_os.users import loopback_addresses
from netsum_p4runtime import add_servicer
from netsum_softswitch.device import Device
from netsum_softswitch.faults import Faults
from netsum_softswitch.loop import Loop, PortCounts, Ports, check_threads
from netsum_softswitch.server.arbitration import MAX_CLIENTS
from netsum_softswitch.server.gate import OwnerInterceptor
from netsum_softswitch.server.packets import CpuPort
from netsum_softswitch.server.service import Service
from netsum_softswitch.shaping import Shaping
from netsum_softswitch.translator.actions import DROP_PORT

_OPTIONS = (
    # Otherwise two switches could listen on one port, and share its clients.
    ("grpc.so_reuseport", 0),
    # A compiled pipeline can pass gRPC's default of 4 MB.
    ("grpc.max_receive_message_length", 256 << 20),
    *keepalive.AT_SWITCH,
)


class SoftSwitch:
    """The embedded switch. It runs inside a with block, and drops frames until it has a pipeline.

    Faults apply to every port but the CPU port, or are given by port. The folder pcap gets a file
    port<N>.pcap for each port, with the frames that the program sees and emits there. shaping gives
    ports a rate and queues. On loopback, P4Runtime answers only this process's user and root,
    unless insecure. On any other address it answers everyone. The threads share the work of a busy
    switch, with the same outcome as one.

    Entering raises OSError if a socket or file cannot be opened, and BuildError if the runtime is
    not prebuilt and does not compile. Leaving raises OSError if a file was cut short.
    """

    address: str
    """Where P4Runtime listens, as host:port."""
    udp_ports: dict[int, int]
    """The UDP port of each switch port that has one."""
    receive_buffer: int
    """The bytes that the kernel lets wait at a port, its own overhead included."""

    def __init__(
        self,
        ports: Ports,
        listen: str = "127.0.0.1:0",
        *,
        device_id: int = 0,
        cpu_port: int = 510,
        faults: Faults | Mapping[int, Faults] | None = None,
        pcap: str | Path | None = None,
        shaping: Mapping[int, Shaping] | None = None,
        insecure: bool = False,
        threads: int = 1,
    ) -> None:
        check_threads(threads)
        self._threads = threads
        if not 0 <= cpu_port < DROP_PORT or cpu_port in ports.numbers:
            raise ValueError(f"the CPU port must be unused and below {DROP_PORT}, not {cpu_port}")
        self._host, _ = split_address(listen, listening=True)
        self._ports = ports
        self._listen = listen
        self._insecure = insecure
        self._device_id = device_id
        self._cpu_port = cpu_port
        self._faults: Mapping[int, Faults | None] = (
            faults if isinstance(faults, Mapping) else dict.fromkeys(ports.numbers, faults)
        )
        if unknown := self._faults.keys() - ports.numbers:
            raise ValueError(f"there are faults for port {min(unknown)}, which the switch lacks")
        self._shaping = shaping or {}
        if unknown := self._shaping.keys() - ports.numbers:
            raise ValueError(f"there is a rate for port {min(unknown)}, which the switch lacks")
        self._pcap = None if pcap is None else Path(pcap)

    def __enter__(self) -> "SoftSwitch":
        # Closed in reverse: the server, then the loop, and last the sockets that the loop reads.
        with ExitStack() as stack:
            sockets = {n: stack.enter_context(self._ports.open(n)) for n in self._ports.numbers}
            cpu = CpuPort()
            stack.callback(cpu.close)
            loop = self._loop = Loop(self._threads)
            stack.callback(loop.close)
            service = self._service = Service(self._device_id, loop, cpu)
            cpu.attach(loop, self._cpu_port, service.packet_in)
            for number, opened in sockets.items():
                loop.add(number, self._ports.wrap(number, opened), self._faults.get(number))
            for number, shaping in self._shaping.items():
                loop.shape(number, shaping)
            if self._pcap:
                self._pcap.mkdir(parents=True, exist_ok=True)
                for number in (*sockets, self._cpu_port):
                    loop.capture(number, self._pcap / f"port{number}.pcap")
            loop.run(None)
            self.address = self._serve(service, stack)
            self.udp_ports = {
                n: s.getsockname()[1] for n, s in sockets.items() if s.family == socket.AF_INET
            }
            self.receive_buffer = min(
                each.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) for each in sockets.values()
            )
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    @property
    def device(self) -> Device | None:
        """The running program, if any: for its queue counts and registers, and to inject faults."""
        return self._service.device

    def shape(self, port: int, shaping: Shaping) -> None:
        """Gives a port of the running switch another rate and queue."""
        self._loop.shape(port, shaping)

    def set_loss(self, port: int, coming: float, going: float) -> None:
        """Replaces the chances that a frame is lost on its way into a port, and out of it."""
        self._loop.set_loss(port, coming, going)

    def counts(self, port: int) -> PortCounts:
        return self._loop.counts(port)

    def byte_counts(self, port: int) -> tuple[int, int]:
        """The bytes of the Ethernet frames that a port has taken in, and been given to send."""
        return self._loop.byte_counts(port)

    def losses(self, port: int) -> tuple[int, int, int]:
        """The frames that faults have lost coming in and going out, and the latter's bytes."""
        return self._loop.losses(port)

    def thread_counts(self) -> list[int]:
        """The frames that each thread has run through ingress."""
        return self._loop.thread_counts()

    def _serve(self, service: Service, stack: ExitStack) -> str:
        # Each stream keeps a thread, and the rest answer calls.
        threads = ThreadPoolExecutor(MAX_CLIENTS + 8, "softswitch-p4runtime")
        stack.callback(threads.shutdown, wait=False)
        try:
            hosts = loopback_addresses(self._host)
        except (OSError, UnicodeError) as error:
            raise OSError(f"cannot listen on {self._listen}: {error}") from None
        gate = (
            stack.enter_context(closing(OwnerInterceptor(hosts)))
            if hosts and not self._insecure
            else None
        )
        server = grpc.server(threads, interceptors=[gate] if gate else None, options=_OPTIONS)
        add_servicer(service, server)
        try:
            port = server.add_insecure_port(self._listen)
        except RuntimeError:
            reason = "the port is taken, or the address is not this machine's"
            raise OSError(f"cannot listen on {self._listen}: {reason}") from None
        if gate:
            gate.port = port
        server.start()
        stack.callback(lambda: server.stop(None).wait())
        return join_address(self._host, port)
