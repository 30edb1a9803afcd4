"""A controller that serves gRPC from a thread of the calling process."""

import asyncio
import logging
import sqlite3
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc  # type: ignore[import-untyped]
from grpc_reflection.v1alpha import reflection  # type: ignore[import-untyped]

from netsum_controller.core import Core
from netsum_controller.errors import InvalidError
from netsum_controller.policies import Policy
from netsum_controller.policies.catalogue import Catalogue
from netsum_controller.server.access import addresses
from netsum_controller.server.access.private import PrivateAccess
from netsum_controller.server.access.teamless import give_teams
from netsum_controller.server.access.tokens import Tokens
from netsum_controller.server.access.users import checked_guests
from netsum_controller.server.connections import Connections, common_pipeline
from netsum_controller.server.listeners import Listeners
from netsum_controller.server.offers import LentBuild, Terms
from netsum_controller.server.service import Service
from netsum_controller.server.web import WebServer
from netsum_controller.server.web.first_job import Deployment, Entrance
from netsum_controller.slots.policy_timeout import POLICY_SECONDS
from netsum_controller.state import Changes, State
from netsum_controller.storage.resuming import (
    check_protection,
    checked_build,
    checked_lease,
    choose_policy,
)
from netsum_controller.storage.store import StartOptions, Store
from netsum_controller.switches.fabric import Fabric
from netsum_os.addresses import join_address
from netsum_protocol.v1 import controller_pb2, controller_pb2_grpc

_SERVICE = controller_pb2.DESCRIPTOR.services_by_name["Controller"].full_name
_ENDING_SECONDS = 2.0
_log = logging.getLogger(__name__)


class Controller:
    """Programs the fabric's switches and serves netsum.v1.Controller at `address`, until closed.

    policy may be a name or FILE.py:Class. With a store, the controller resumes its jobs and policy,
    and a port of 0 means the one it had before. docs/cluster.md explains the other arguments.
    Only a fabric of hardware needs lent_build, and takes no lent switch without it. The page tells
    its readers what deployment says.

    Bad arguments raise InvalidError, a ValueError. If no leaf can be programmed, it raises
    SwitchError. Closing leaves the switches as they are, so running jobs go on.
    """

    address: str
    web_url: str | None = None

    def __init__(
        self,
        fabric: Fabric,
        *,
        policy: Policy | str | None = None,
        slots: int | None = None,
        ring: int | None = None,
        listen: str | None = None,
        advertise: str | None = None,
        web: str | None = None,
        tls: Path | PrivateAccess | None = None,
        insecure: bool = False,
        allow_jobs: Sequence[str] | None = None,
        allow_viewers: Sequence[str] | None = None,
        store: Store | None = None,
        lease_seconds: float | None = None,
        lent_build: LentBuild | None = None,
        deployment: Deployment | None = None,
    ) -> None:
        state, earlier = (store.state, store.launch) if store else (State(), StartOptions())
        if (tls or insecure) and (allow_jobs or allow_viewers):
            raise InvalidError(
                "--allow-jobs and --allow-viewers go with neither --tls, where tokens say who may "
                "call, nor --insecure, where all may"
            )
        check_protection(tls is not None, insecure, earlier)
        lease_seconds = checked_lease(lease_seconds, state, earlier)
        listen = addresses.same_again(listen, earlier.listen)
        self._listeners = Listeners(
            listen=listen, page=web, advertise=advertise, tls=tls, insecure=insecure
        )
        pipeline = common_pipeline(fabric)
        self._choice = choose_policy(policy, state, earlier)
        self._store = store
        self._entrance = partial(
            Entrance,
            tls=tls if isinstance(tls, Path) else None,
            cabled_hosts=[port.ip for leaf in fabric.leaves for port in leaf.ports if port.ip],
            deployment=deployment or Deployment(),
        )
        if store and store.teamless:
            give_teams(store.teamless, Tokens(tls) if isinstance(tls, Path) else None, earlier)
        self._launch = replace(
            earlier,
            advertise=advertise,
            policy=self._choice.given,
            slots=earlier.slots if slots is None else slots,
            build=checked_build(pipeline, store),
            udp_ports=fabric.switches[0].udp_ports,
            lease_seconds=lease_seconds,
            tls=tls is not None,
            allow_jobs=checked_guests(allow_jobs, earlier.allow_jobs),
            allow_viewers=checked_guests(allow_viewers, earlier.allow_viewers),
        )
        self._connections = Connections(fabric, pipeline)
        self._stop: Future[None] = Future()
        self._thread: threading.Thread | None = None
        started: Future[None] = Future()
        try:
            loopback = addresses.is_loopback(self._listeners.host)
            self._terms = Terms.of(fabric.switches[0], pipeline, loopback, lent_build)
            self._listeners.open(self._launch.allow_jobs, self._launch.allow_viewers)
            core = Core(
                pipeline,
                fabric,
                self._connections.switches,
                policy=self._choice.policy,
                slots=self._launch.slots,
                ring=ring,
                lease_seconds=lease_seconds,
                state=state,
                on_change=store.save if store else None,
                policy_seconds=POLICY_SECONDS,
                keyed=tls is not None,
                lent_pipeline=self._terms.pipeline,
            )
            self._thread = threading.Thread(
                target=lambda: asyncio.run(self._run(core, started)),
                name="netsum-controller",
                daemon=True,
            )
            self._thread.start()
            started.result()
        except BaseException:
            self._connections.close()  # An interrupt does not wait for a program to load.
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
        self._listeners.close()
        self._connections.close()

    async def _run(self, core: Core, started: Future[None]) -> None:
        catalogue = Catalogue(self._choice.loaded, self._choice.file)
        service = Service(core, self._terms, catalogue)
        server = self._listeners.api_server(core, service)
        checks = health.aio.HealthServicer()
        page: WebServer | None = None

        async def report(connected: bool) -> None:
            states = health_pb2.HealthCheckResponse
            await checks.set(_SERVICE, states.SERVING if connected else states.NOT_SERVING)

        try:
            _add_services(server, service, checks)
            # The ports come first: a controller that cannot serve must not touch the switch.
            port = self._listeners.bind(server)
            self.address = join_address(self._listeners.name, port)
            try:
                entrance = self._entrance(self.address)
                page = await self._listeners.serve_page(service, self._launch.web, entrance)
                self._connections.connect(core.packet_in)
                await service.resync()
                self._record_addresses(port, page)
                await self._listeners.check_tokens()
            finally:
                # gRPC gives the port back only when a server that was started stops.
                await server.start()
            if self._store:
                await service.log("controller", f"started with {len(core.state.jobs)} stored jobs")
            await report(True)
            names, watch = self._connections.switches, self._listeners.token_watch
            tasks = [
                asyncio.create_task(task)
                for task in (
                    service.thread.keep_ticking(),
                    *([watch.keep_checking()] if watch else []),
                    *([service.thread.keep_probing()] if len(names) > 1 else []),
                    *(self._connections.keep(name, service.resync, report) for name in names),
                )
            ]
            started.set_result(None)
            await asyncio.wrap_future(self._stop)
            for task in tasks:
                task.cancel()
        except Exception as error:
            started.set_exception(error)
        finally:
            if page:
                await page.close()
            service.refusals.flush()
            service.lenders.stop()
            await server.stop(None)
            # gRPC's own tasks end by themselves, and log an error if the loop's end cancels them.
            if ending := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.wait(ending, timeout=_ENDING_SECONDS)
            service.thread.close()
            self._connections.close()
        if self._store and not started.exception():
            # Counts are otherwise stored only along with a change to their job.
            try:
                self._store.save(core.state, Changes(jobs=set(core.state.jobs)))
            except sqlite3.Error as error:
                _log.warning("cannot store the last counts in %s: %s", self._store.path, error)

    def _record_addresses(self, port: int, page: WebServer | None) -> None:
        self.web_url = self._listeners.public_url(page.url) if page else None
        if self._store:
            self._store.launch = replace(
                self._launch,
                listen=join_address(self._listeners.host, port),
                web=urlsplit(page.url).netloc if page else None,
            )


def _add_services(server: grpc.aio.Server, service: Service, checks: Any) -> None:
    controller_pb2_grpc.add_ControllerServicer_to_server(service, server)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    names = (_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME)
    reflection.enable_server_reflection(names, server)
