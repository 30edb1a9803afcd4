"""Where a controller's API and page listen, and what guards them."""

import logging
from collections.abc import Callable
from pathlib import Path

import grpc

from netsum_controller import web
from netsum_controller.access import addresses
from netsum_controller.access.gate import Gate
from netsum_controller.access.tokens import Tokens
from netsum_controller.errors import InvalidError

_log = logging.getLogger(__name__)


class Entrance:
    """Raises InvalidError for an address that is off loopback with neither tls nor insecure."""

    def __init__(
        self, listen: str, page: str | None, advertise: str | None, tls: Path | None, insecure: bool
    ) -> None:
        if tls and insecure:
            raise InvalidError("choose either TLS or insecure")
        hosts = [addresses.checked_host(a, insecure, bool(tls)) for a in (listen, page) if a]
        self.host = hosts[0]
        self.name = advertise or self.host
        self._listen, self._page = listen, page
        self._tokens = self._identity = None
        if tls:
            from netsum_controller.access.tls import identity  # Only TLS pays for the import.

            names = [self.name, *(host for host in hosts if not addresses.is_wildcard(host))]
            self._identity = identity(tls, [*names, "localhost", "127.0.0.1", "::1"])
            self._tokens = Tokens(tls)

    def api_server(self, job_of_lease: Callable[[str], str | None]) -> grpc.aio.Server:
        return grpc.aio.server(
            interceptors=[Gate(self._tokens, job_of_lease)] if self._tokens else None,
            # Without this, two controllers could both listen on one port and split its calls.
            options=[("grpc.so_reuseport", 0)],
        )

    def bind(self, server: grpc.aio.Server) -> int:
        try:
            if self._identity:
                return server.add_secure_port(self._listen, self._identity.grpc)
            return server.add_insecure_port(self._listen)
        except RuntimeError:
            reason = "it is in use, or not local"
            raise InvalidError(f"cannot listen on {self._listen}: {reason}") from None

    async def serve_page(self, source: web.Source, earlier: str | None) -> web.WebServer | None:
        """On its earlier port if that is free. Jobs should not lose their controller over it."""
        if not self._page:
            return None
        context = self._identity.web if self._identity else None
        authorize = self._tokens.may_view if self._tokens else None
        if (kept := addresses.same_again(self._page, earlier)) != self._page:
            try:
                return await web.serve(source, kept, ssl_context=context, authorize=authorize)
            except InvalidError as error:
                _log.warning("%s; it moves to another port", error)
        return await web.serve(source, self._page, ssl_context=context, authorize=authorize)

    def public_url(self, url: str) -> str:
        """The page's URL, with a name in place of a wildcard."""
        host, _ = addresses.split(self._page or self._listen)
        return url.replace(host, self.name, 1) if addresses.is_wildcard(host) else url
