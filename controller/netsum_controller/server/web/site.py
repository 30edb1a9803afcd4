"""The HTTP server: the page's files, the updates that it polls, and the metrics."""

import secrets
import socket
from dataclasses import asdict
from importlib.resources import files
from ipaddress import ip_address
from ssl import SSLContext

from aiohttp import hdrs, web
from google.protobuf.json_format import MessageToDict
from prometheus_client.exposition import choose_encoder

from netsum_controller.errors import InvalidError, RefusedError
from netsum_controller.server.access import addresses
from netsum_controller.server.web import Authorize, CheckUser, Source, WebServer, guards
from netsum_controller.server.web.colours import Colours
from netsum_controller.server.web.first_job import Entrance, steps
from netsum_controller.server.web.metrics import Metrics
from netsum_os.addresses import join_address
from netsum_protocol.v1 import controller_pb2 as pb

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_LAST_EVENT = 2**64 - 1
_CLOSE_SECONDS = 1.0


class _Site:
    def __init__(
        self, service: Source, entrance: Entrance | None, check_user: CheckUser | None
    ) -> None:
        self._service, self._entrance, self._check_user = service, entrance, check_user
        self._colours = Colours()
        # Event numbers may start again with the controller. This tells a page that they have.
        self._instance = secrets.token_hex(8)
        static = files(__package__) / "static"
        self._files = {file.name: file.read_bytes() for file in static.iterdir()}

    async def file(self, request: web.Request) -> web.Response:
        name = request.match_info.get("name", "index.html")
        kind = _TYPES.get(name.rpartition(".")[2])
        if name not in self._files or kind is None:
            raise web.HTTPNotFound
        return web.Response(body=self._files[name], content_type=kind, charset="utf-8")

    async def update(self, request: web.Request) -> web.Response:
        after = request.query.get("after", "0")
        if not (after.isdecimal() and len(after) <= 20 and int(after) <= _LAST_EVENT):
            raise web.HTTPBadRequest(text="after is the number of an event, or 0.\n")
        known = request.query.get("instance", self._instance) == self._instance
        message = await self._read(int(after) if known else 0)
        update = MessageToDict(
            message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )
        if status := update.get("status"):
            jobs = (*status["jobs"], *status["recent"])
            for job, colour in zip(jobs, self._colours.of(message.status), strict=True):
                job["colour"] = colour
        if self._entrance:
            may_run = not self._check_user or guards.checked_user(request, self._check_user)
            update["first_job"] = [asdict(step) for step in steps(self._entrance, may_run)]
            update["embedded_switch"] = self._entrance.deployment.embedded_switch
        return web.json_response({"instance": self._instance, **update})

    async def metrics(self, request: web.Request) -> web.Response:
        encode, kind = choose_encoder(request.headers.get(hdrs.ACCEPT, ""))
        update = await self._read(_LAST_EVENT)
        return web.Response(body=encode(Metrics(update.status)), headers={hdrs.CONTENT_TYPE: kind})

    async def _read(self, after_event: int) -> pb.Update:
        try:
            return await self._service.status_update(after_event)
        except RefusedError as error:
            raise web.HTTPServiceUnavailable(text=f"{error}\n") from None


def _bind(listen: str) -> tuple[str, socket.socket]:
    """One socket, so that port 0 becomes one port even if the host has several addresses."""
    host, port = addresses.split(listen)
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda info: info[0] != socket.AF_INET)
        return host, socket.create_server(address, family=family)
    except (OSError, ValueError) as error:
        raise InvalidError(f"cannot serve the page on {listen}: {error}") from None


async def start(
    service: Source,
    listen: str,
    ssl_context: SSLContext | None,
    authorize: Authorize | None,
    check_user: CheckUser | None,
    entrance: Entrance | None,
) -> WebServer:
    site = _Site(service, entrance, check_user)
    host, listener = _bind(listen)
    address, port = listener.getsockname()[:2]
    app = web.Application()
    if ip_address(address).is_loopback:
        app.middlewares.append(guards.own_names_only(host))
    if check_user:
        app.middlewares.append(guards.users_only(check_user))
    if authorize:
        app.middlewares.append(guards.tokens_only(authorize))
    app.on_response_prepare.append(guards.add_headers)
    app.router.add_get("/", site.file)
    app.router.add_get("/static/{name}", site.file)
    app.router.add_get("/update", site.update)
    app.router.add_get("/metrics", site.metrics)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_CLOSE_SECONDS)
    await runner.setup()
    await web.SockSite(runner, listener, ssl_context=ssl_context).start()
    scheme = "https" if ssl_context else "http"
    return WebServer(f"{scheme}://{join_address(host, port)}/", runner.cleanup)
