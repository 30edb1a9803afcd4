"""The read-only web page and the Prometheus metrics. docs/cluster.md describes both.

Importing this package loads neither aiohttp nor prometheus-client. Serving does.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from ssl import SSLContext
from typing import Protocol

from netsum_controller.server.web.first_job import Entrance
from netsum_os.users import Endpoint
from netsum_protocol.v1 import controller_pb2 as pb

Authorize = Callable[[str | None], bool]
"""Whether a request with this token, or with none, may read."""
CheckUser = Callable[[Endpoint, Endpoint], bool]
"""Takes a connection's client and server, and raises PermissionError unless its user may read.

Returns whether that user may also run jobs.
"""


class Source(Protocol):
    """All that the page can ask of the controller."""

    async def status_update(self, after_event: int, /) -> pb.Update: ...


@dataclass(frozen=True)
class WebServer:
    """A running page: its URL, and how to stop it."""

    url: str
    close: Callable[[], Awaitable[None]]


async def serve(
    service: Source,
    listen: str,
    *,
    ssl_context: SSLContext | None = None,
    authorize: Authorize | None = None,
    check_user: CheckUser | None = None,
    entrance: Entrance | None = None,
) -> WebServer:
    """Serves at HOST:PORT on the running loop. Raises InvalidError if it cannot listen there.

    The caller decides whether that address needs TLS and tokens. Without an entrance, the page does
    not say how to start a job.
    """
    from netsum_controller.server.web.site import start

    return await start(service, listen, ssl_context, authorize, check_user, entrance)
