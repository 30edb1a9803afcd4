"""A controller that serves gRPC from a thread of the calling process."""

import asyncio
import socket
import threading
from concurrent.futures import Future
from ipaddress import ip_address
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc  # type: ignore[import-untyped]
from grpc_reflection.v1alpha import reflection  # type: ignore[import-untyped]

from netsum_controller.core import LEASE_SECONDS, Core
from netsum_controller.errors import InvalidError
from netsum_controller.fabric import Fabric
from netsum_controller.p4client import P4RuntimeSwitch
from netsum_controller.pipeline import Pipeline
from netsum_controller.policies import Policy
from netsum_controller.service import Service
from netsum_protocol.v1 import controller_pb2, controller_pb2_grpc

_SERVICE = controller_pb2.DESCRIPTOR.services_by_name["Controller"].full_name


class Controller:
    """Programs the fabric's switch and serves netsum.v1.Controller at `address`, until closed.

    Bad arguments raise InvalidError, a ValueError. A switch that cannot be programmed raises
    SwitchError. Closing leaves the switch as it is, so running jobs go on.
    """

    def __init__(
        self,
        fabric: Fabric,
        *,
        policy: Policy | str = "preempt",
        slots: int | None = None,
        listen: str = "127.0.0.1:0",
        insecure: bool = False,
        lease_seconds: float = LEASE_SECONDS,
    ) -> None:
        host = checked_host(listen, insecure)
        (config,) = fabric.switches
        pipeline = Pipeline.load(config.p4info)
        self._switch = P4RuntimeSwitch(config, pipeline)
        self._stop: Future[None] = Future()
        self._thread: threading.Thread | None = None
        port: Future[int] = Future()
        try:
            core = Core(
                pipeline,
                config,
                self._switch,
                policy=policy,
                slots=slots,
                lease_seconds=lease_seconds,
            )
            self._thread = threading.Thread(
                target=lambda: asyncio.run(self._run(core, listen, port)),
                name="netsum-controller",
                daemon=True,
            )
            self._thread.start()
            self.address = f"{host}:{port.result()}"
        except BaseException:
            self._switch.close()  # An interrupt does not wait for a program to load.
            self.close()
            raise

    def __enter__(self) -> "Controller":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._stop.done():
            self._stop.set_result(None)
        if self._thread:
            self._thread.join()
        self._switch.close()

    async def _run(self, core: Core, listen: str, port: Future[int]) -> None:
        # Without this, two controllers could both listen on one port and split its calls.
        server = grpc.aio.server(options=[("grpc.so_reuseport", 0)])
        service = Service(core, self._switch)
        checks = health.aio.HealthServicer()

        async def report(connected: bool) -> None:
            states = health_pb2.HealthCheckResponse
            await checks.set(_SERVICE, states.SERVING if connected else states.NOT_SERVING)

        try:
            # The port comes first: a controller that cannot serve must not touch the switch.
            number = _bind(server, service, checks, listen)
            try:
                self._switch.connect()
                core.resync()
            finally:
                # gRPC gives the port back only when a server that was started stops.
                await server.start()
            await report(True)
            chores = [
                *map(asyncio.create_task, (service.keep_house(), service.keep_switch(report)))
            ]
            port.set_result(number)
            await asyncio.wrap_future(self._stop)
            for chore in chores:
                chore.cancel()
        except Exception as error:
            port.set_exception(error)
        finally:
            await server.stop(None)
            service.close()
            self._switch.close()


def _bind(server: grpc.aio.Server, service: Service, checks: Any, listen: str) -> int:
    controller_pb2_grpc.add_ControllerServicer_to_server(service, server)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    names = (_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME)
    reflection.enable_server_reflection(names, server)
    try:
        return server.add_insecure_port(listen)
    except RuntimeError:
        raise InvalidError(f"cannot listen on {listen}: it is in use, or not local") from None


def checked_host(listen: str, insecure: bool) -> str:
    """The host of HOST:PORT, which must be a loopback one unless insecure."""
    host, _, port = listen.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 1 << 16):
        raise InvalidError(f"the address to listen on is HOST:PORT, not {listen!r}")
    try:
        found = socket.getaddrinfo(host.strip("[]"), None)
    except (OSError, UnicodeError) as error:
        raise InvalidError(f"cannot listen on {listen}: {error}") from None
    if not insecure and not all(ip_address(info[4][0]).is_loopback for info in found):
        raise InvalidError(
            f"{host} is not a loopback address, and anyone who reaches the controller can change "
            "it. Listen on 127.0.0.1, or accept that with the insecure option"
        )
    return host
