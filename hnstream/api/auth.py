"""Check tokens, and protect against requests from other sites' pages."""

import hmac
import ipaddress

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from hnstream.api.config import ApiConfig
from hnstream.api.errors import ApiError
from hnstream.errors import FatalError

WRITE_ROUTE_NAME = "write"
"""A route whose name starts with this needs the write token."""

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_auth_middleware(config: ApiConfig) -> Middleware:
    """Raises FatalError if the daemon would be reachable from the network with no token."""
    tokens = [token for token in (config.read_token, config.write_token) if token]
    if not tokens and not _is_loopback(config.host):
        raise FatalError(f"to listen on {config.host}, set --read-token, --write-token or both")
    if len(set(tokens)) < len(tokens):
        raise FatalError("--read-token and --write-token must differ")

    @web.middleware
    async def auth_middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        # Any page in an operator's browser can send requests here. A cross-site request has a
        # foreign Origin header, and one made through DNS rebinding has a foreign Host header.
        origin = request.headers.get("Origin")
        if origin is not None and origin.partition("://")[2] != request.host:
            raise ApiError(403, "requests from other sites' pages are refused")
        if not tokens:
            if not _is_loopback(_parse_host(request)):
                raise ApiError(403, "with no token set, the Host header must be a loopback address")
        elif request.path.startswith("/v1/"):
            presented = request.headers.get("Authorization", "").removeprefix("Bearer ")
            if not any(_matches_token(presented, token) for token in tokens):
                raise ApiError(401, "send a token as `Authorization: Bearer TOKEN`")
            is_write = (request.match_info.route.name or "").startswith(WRITE_ROUTE_NAME)
            if is_write and not _matches_token(presented, config.write_token):
                raise ApiError(403, "writing needs the daemon's --write-token")
        return await handler(request)

    return auth_middleware


async def add_security_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_SECURITY_HEADERS)


def _parse_host(request: web.Request) -> str:
    try:
        return request.url.host or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _matches_token(presented: str, token: str | None) -> bool:
    return bool(token) and hmac.compare_digest(ascii(presented), ascii(token))
