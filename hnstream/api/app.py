"""The aiohttp application, and its routes for probes, metrics and static pages."""

import asyncio
import functools
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec
from aiohttp import web
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from hnstream.api import ingest_routes, pool_routes, query_routes, replay_routes, support_routes
from hnstream.api.auth import add_security_headers, create_auth_middleware
from hnstream.api.backend import BACKEND, ApiBackend
from hnstream.api.bodies import BODY_READER, BodyReader
from hnstream.api.coalescing import COALESCER, RequestCoalescer
from hnstream.api.config import ApiConfig
from hnstream.api.errors import error_middleware
from hnstream.api.forwarding import FORWARDER, RequestForwarder
from hnstream.api.metrics import render_metrics
from hnstream.api.openapi import build_description, document_route
from hnstream.runtime.stalls import StallMonitor
from hnstream.runtime.tasks import cancel_tasks

_STALL_MONITOR = web.AppKey("stall_monitor", StallMonitor)
_STATIC_DIRECTORY = Path(__file__).with_name("static")

routes = web.RouteTableDef()
routes.static("/static", _STATIC_DIRECTORY)


def create_app(backend: ApiBackend, config: ApiConfig) -> web.Application:
    """Raises FatalError if `config` is unsafe."""
    middlewares = [error_middleware, create_auth_middleware(config)]
    app = web.Application(middlewares=middlewares)
    app[BACKEND], app[BODY_READER] = backend, BodyReader()
    app[COALESCER], app[_STALL_MONITOR] = RequestCoalescer(), StallMonitor()
    app.cleanup_ctx.append(_run_stall_monitor)
    if backend.ownership:
        app[FORWARDER] = forwarder = RequestForwarder(backend.ownership)
        app.middlewares.append(forwarder.route_request)
        app.cleanup_ctx.append(forwarder.open_session)
    app.add_routes(_list_routes())
    app.on_response_prepare.append(add_security_headers)
    return app


async def _run_stall_monitor(app: web.Application) -> AsyncIterator[None]:
    task = asyncio.create_task(app[_STALL_MONITOR].run(lambda: app[BACKEND].is_loaded))
    yield
    await cancel_tasks([task])


def _list_routes() -> list[web.AbstractRouteDef]:
    modules = ingest_routes, query_routes, support_routes, replay_routes, pool_routes
    return [*[*module.routes for module in modules], *routes]


@routes.get("/metrics")
@document_route("show_metrics")
async def get_metrics(request: web.Request) -> web.Response:
    """Metrics for Prometheus."""
    render = functools.partial(render_metrics, request.app[BACKEND], request.app[_STALL_MONITOR])
    body = await request.app[COALESCER].share_result("metrics", render)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


@routes.get("/healthz")
@document_route("show_liveness")
async def check_liveness(_: web.Request) -> web.Response:
    """200 while the process responds."""
    return web.Response(text="alive\n")


@routes.get("/readyz")
@document_route("show_readiness")
async def check_readiness(request: web.Request) -> web.Response:
    """200 while every pool is open, and Kafka and Redis work. Otherwise 503, with the reasons."""
    if errors := request.app[BACKEND].list_errors():
        return web.Response(text="".join(f"{error}\n" for error in errors), status=503)
    return web.Response(text="ready\n")


@routes.get("/openapi.json")
async def get_openapi_description(_: web.Request) -> web.Response:
    return web.Response(body=_encode_description(), content_type="application/json")


@functools.cache
def _encode_description() -> bytes:
    return msgspec.json.encode(build_description(_list_routes()))


@routes.get("/")
@routes.get("/{page:docs}")
async def get_page(request: web.Request) -> web.FileResponse:
    return web.FileResponse(_STATIC_DIRECTORY / f"{request.match_info.get('page', 'index')}.html")
