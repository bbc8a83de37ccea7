"""The route that deletes a pool."""

from aiohttp import web

from hnstream.api.auth import WRITE_ROUTE_NAME
from hnstream.api.backend import BACKEND
from hnstream.api.errors import ApiError
from hnstream.api.forwarding import FORWARDER, is_forwarded
from hnstream.api.openapi import document_route
from hnstream.api.requests import encode_response, parse_pool_name
from hnstream.api.schemas import DeletionResponse

routes = web.RouteTableDef()


@routes.delete("/v1/pools/{pool}", name=f"{WRITE_ROUTE_NAME}-delete")
@document_route("delete_pool", DeletionResponse)
async def delete_pool(request: web.Request) -> web.Response:
    """Permanently delete a pool's files, Redis keys and metrics, and in a group its journal topics.
    The status is 409 if the pool has a configured topic."""
    name, backend = parse_pool_name(request), request.app[BACKEND]
    was_found = await backend.delete_pool(name, replica_only=is_forwarded(request))
    if backend.ownership and not is_forwarded(request):
        was_found |= await request.app[FORWARDER].broadcast_request(request)
    if not was_found:
        raise ApiError(404, f"there is no pool named {name!r}")
    return encode_response(DeletionResponse(deleted=name))
