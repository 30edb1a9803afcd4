"""Where a controller's API and page listen, and what guards them."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import grpc

from netsum_controller.core import Core
from netsum_controller.errors import InvalidError
from netsum_controller.server import web
from netsum_controller.server.access import addresses
from netsum_controller.server.access.interceptor import AuthInterceptor
from netsum_controller.server.access.private import PrivateAccess
from netsum_controller.server.access.refusals import Refusals
from netsum_controller.server.access.rights import Rights
from netsum_controller.server.access.token_watch import TokenWatch
from netsum_controller.server.access.tokens import Tokens
from netsum_controller.server.access.users import StrangerError, Users
from netsum_controller.server.service import Service
from netsum_controller.server.web.first_job import Entrance
from netsum_os import keepalive
from netsum_os.addresses import join_address
from netsum_os.users import Endpoint, loopback_addresses

_BACKLOG = (
    ("grpc.server.max_pending_requests", 1 << 14),
    ("grpc.server.max_pending_requests_hard_limit", 1 << 15),
)
"""After a restart, every process and lender calls at once. gRPC would cancel those past 1,000."""
_log = logging.getLogger(__name__)


class Listeners:
    """The addresses of the API and the page, and the check of who calls them.

    With tls, tokens say who may call. With insecure all may, and otherwise the user counts.

    Raises InvalidError for an address that is off loopback with neither.
    """

    def __init__(
        self,
        *,
        listen: str,
        page: str | None,
        advertise: str | None,
        tls: Path | PrivateAccess | None,
        insecure: bool,
    ) -> None:
        if tls and insecure:
            raise InvalidError("choose either TLS or insecure")
        hosts = [addresses.checked_host(a, insecure, bool(tls)) for a in (listen, page) if a]
        self.host = hosts[0]
        self._addresses = loopback_addresses(self.host)
        self.name = advertise or self.host
        self._listen, self._page = listen, page
        self._tokens: Tokens | PrivateAccess | None = None
        self._identity = None
        self._by_user = not (tls or insecure)
        self._users: Users | None = None
        self.token_watch: TokenWatch | None = None
        self._interceptor: AuthInterceptor | None = None
        if isinstance(tls, PrivateAccess):
            self._identity, self._tokens = tls.identity, tls
        elif tls:
            from netsum_controller.server.access.tls import (
                identity,  # Only TLS pays for the import.
            )

            names = [self.name, *(host for host in hosts if not addresses.is_wildcard(host))]
            self._identity = identity(tls, [*names, "localhost", "127.0.0.1", "::1"])
            self._tokens = Tokens(tls)

    def open(self, allow_jobs: Sequence[str], allow_viewers: Sequence[str]) -> None:
        """Prepares to identify callers. The lists are of the users let in besides the owner."""
        if self._by_user:
            self._users = Users(allow_jobs, allow_viewers)

    def close(self) -> None:
        if self._users:
            self._users.close()

    def api_server(self, core: Core, service: Service) -> grpc.aio.Server:
        if isinstance(self._tokens, Tokens):
            self.token_watch = TokenWatch(self._tokens, core, service.thread.request)
            core.set_token_check(self.token_watch.accepts)
        if callers := self._tokens or self._users:
            self._interceptor = AuthInterceptor(
                callers, self._addresses, core.job_of_lease, service.refusals, self.check_tokens
            )
        else:
            assert not self._by_user, "open comes first"
        return grpc.aio.server(
            interceptors=[self._interceptor] if self._interceptor else None,
            # Without this, two controllers could both listen on one port and split its calls.
            options=[("grpc.so_reuseport", 0), *keepalive.AT_CONTROLLER, *_BACKLOG],
        )

    async def check_tokens(self) -> None:
        if self.token_watch:
            await self.token_watch.check()

    def bind(self, server: grpc.aio.Server) -> int:
        try:
            if self._identity:
                return server.add_secure_port(self._listen, self._identity.grpc)
            port = server.add_insecure_port(self._listen)
        except RuntimeError:
            reason = "it is in use, or not local"
            raise InvalidError(f"cannot listen on {self._listen}: {reason}") from None
        if self._interceptor:
            self._interceptor.port = port
        return port

    async def serve_page(
        self, source: Service, earlier: str | None, entrance: Entrance
    ) -> web.WebServer | None:
        """Starts the page, if there is one.

        It takes its earlier port if that is free. Jobs should not lose their controller over it.
        """
        if not self._page:
            return None
        tokens, users = self._tokens, self._users
        serve = partial(
            web.serve,
            entrance=entrance,
            ssl_context=self._identity.web if self._identity else None,
            authorize=partial(_may_view, tokens, source.refusals) if tokens else None,
            check_user=partial(_check_viewer, users, source.refusals) if users else None,
        )
        if (kept := addresses.same_again(self._page, earlier)) != self._page:
            try:
                return await serve(source, kept)
            except InvalidError as error:
                _log.warning("%s; it moves to another port", error)
        return await serve(source, self._page)

    def public_url(self, url: str) -> str:
        """The page's URL, with a name in place of a wildcard."""
        parts = urlsplit(url)
        host, port = addresses.split(parts.netloc)
        if addresses.is_wildcard(host):
            parts = parts._replace(netloc=join_address(self.name, port))
        return parts.geturl()


def _may_view(tokens: Tokens | PrivateAccess, refusals: Refusals, token: str | None) -> bool:
    """A browser always asks with no token first, which is not worth an entry."""
    if grant := tokens.grant(token):
        rights = Rights.of_token(grant)
        if rights.sees_all:
            return True
        refusals.of(rights, f"the page is refused: {rights.limits}")
    elif token:
        refusals.of_stranger("a visitor", "the page is refused: the token is unknown or revoked")
    return False


def _check_viewer(users: Users, refusals: Refusals, client: Endpoint, server: Endpoint) -> bool:
    try:
        rights = users.rights(client, server[:1], server[1])
    except StrangerError as error:
        refusals.of_stranger(error.actor, "the page is refused: the user is no guest")
        raise
    if not rights.sees_all:
        refusals.of(rights, f"the page is refused: {rights.limits}")
        raise PermissionError(f"{rights.limits}. The page needs --allow-viewers")
    return rights.operator or bool(rights.prefix)
