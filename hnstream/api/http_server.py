"""Serve an application, and answer the requests that are too large or malformed to reach it."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import ClientError, web
from aiohttp.http_exceptions import HttpProcessingError, LineTooLong

from hnstream.api.errors import build_error_response
from hnstream.api.shutdown import IS_STOPPING
from hnstream.errors import FatalError

# A query string may name a whole lobby.
_MAX_URL_BYTES = 2**19
# Routing is quadratic in the count of a path's segments. This fits any percent-encoded id.
_MAX_PATH_BYTES = 4_096
_MAX_QUERY_PARAMETERS = 2_000
_SHUTDOWN_TIMEOUT_SECONDS = 5.0
# While a response is streamed, its pool may close, or its owner or client may disconnect.
_INTERRUPTIONS = FatalError, ClientError, ConnectionError

log = logging.getLogger(__name__)


@asynccontextmanager
async def serve_app(app: web.Application, host: str, port: int) -> AsyncIterator[str]:
    """Yield the server's URL. Raises FatalError."""
    async with AsyncExitStack() as stack:
        app[IS_STOPPING] = is_stopping = asyncio.Event()
        await (app_runner := web.AppRunner(app)).setup()
        stack.push_async_callback(app_runner.cleanup)
        assert app_runner.server
        server = _GuardedServer(app_runner.server)
        runner = web.ServerRunner(server, shutdown_timeout=_SHUTDOWN_TIMEOUT_SECONDS)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        stack.callback(is_stopping.set)
        try:
            await (site := web.TCPSite(runner, host, port)).start()
        except OSError as error:
            raise FatalError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        yield site.name


class _GuardedServer(web.Server):
    def __init__(self, app_server: web.Server) -> None:
        super().__init__(self._handle_request, request_factory=app_server.request_factory)
        self._route_request = app_server.request_handler

    def __call__(self) -> web.RequestHandler:
        return _Connection(
            self,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]  # Paths contain player ids.
            max_line_size=_MAX_URL_BYTES,
            # aiohttp would decompress a whole socket read in one step, even of an unread body.
            auto_decompress=False,
        )

    async def _handle_request(self, request: web.BaseRequest) -> web.StreamResponse:
        await asyncio.sleep(0)  # Pipelined requests would otherwise all run in one step.
        path, _, query = request.raw_path.partition("?")
        if len(path) > _MAX_PATH_BYTES:
            return build_error_response(414, f"the path is over {_MAX_PATH_BYTES:,} bytes")
        if query.count("&") >= _MAX_QUERY_PARAMETERS:
            message = f"the query string has over {_MAX_QUERY_PARAMETERS:,} parameters"
            return build_error_response(414, message)
        try:
            request.raw_path.encode()
        except UnicodeError:
            return build_error_response(400, "the URL is not valid UTF-8")
        return await self._route_request(request)


class _Connection(web.RequestHandler):
    """aiohttp quotes a malformed request, with its ids or token, in the log and the response."""

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        if isinstance(exc, HttpProcessingError):
            log.info("a malformed request from %s: %s", request.remote, type(exc).__name__)
            message = "the request is not valid HTTP"
            if isinstance(exc, LineTooLong):
                message = f"the URL is over {_MAX_URL_BYTES:,} bytes, or a header is too long"
        elif request.writer.output_size and isinstance(exc, _INTERRUPTIONS):
            log.warning("a response to %s was interrupted: %s", request.remote, type(exc).__name__)
        else:
            log.error("a request from %s failed", request.remote, exc_info=exc)
            message = "the request failed; see the daemon's log"
        if request.writer.output_size:
            raise ConnectionError("the response has already started")
        response = build_error_response(status, message)
        response.force_close()
        return response
