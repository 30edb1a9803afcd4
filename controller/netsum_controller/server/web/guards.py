"""Who may read the page, and what a browser may do with it."""

import base64
from ipaddress import ip_address

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from netsum_controller.server.web import Authorize, CheckUser

_HEADERS = {
    # Trusted types make the browser refuse any string that is assigned as markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


async def add_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def own_names_only(host: str) -> Middleware:
    """Stops DNS rebinding: another site's page, whose name is made to resolve to loopback."""

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            name = request.url.host or ""
            if name not in ("localhost", host.lower()):
                ip_address(name)  # A number was not looked up, so nobody can have rebound it.
        except ValueError:
            raise web.HTTPMisdirectedRequest(
                text="This page is on loopback. Ask for it as localhost or by its IP address.\n"
            ) from None
        return await handler(request)

    return check


def checked_user(request: web.Request, check_user: CheckUser) -> bool:
    """Refuses a user who may not read, and returns whether they may also run jobs."""
    client, server = (request.get_extra_info(end) for end in ("peername", "sockname"))
    try:
        if not (client and server):
            raise PermissionError("the connection has closed")
        return check_user(client[:2], server[:2])
    except PermissionError as error:
        raise web.HTTPForbidden(text=f"{error}\n") from None


def users_only(check_user: CheckUser) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        checked_user(request, check_user)
        return await handler(request)

    return check


def tokens_only(authorize: Authorize) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not authorize(_token(request.headers.get(hdrs.AUTHORIZATION, ""))):
            raise web.HTTPUnauthorized(
                text="Give a token: as a Bearer token, or as the password with any user name.\n",
                headers={hdrs.WWW_AUTHENTICATE: 'Basic realm="netsum", charset="UTF-8"'},
            )
        return await handler(request)

    return check


def _token(header: str) -> str | None:
    scheme, _, token = header.partition(" ")
    if scheme.lower() == "basic":
        try:
            token = base64.b64decode(token).decode().partition(":")[2]
        except ValueError:
            return None
    elif scheme.lower() != "bearer":
        return None
    token = token.strip()
    return token if token and token.isprintable() else None
