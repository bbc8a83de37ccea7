"""The route that reads a pool's topic again."""

from aiohttp import web

from hnstream.api.auth import WRITE_ROUTE_NAME
from hnstream.api.backend import BACKEND
from hnstream.api.errors import ApiError
from hnstream.api.openapi import document_route
from hnstream.api.requests import encode_response, find_pool, parse_body, parse_query
from hnstream.api.schemas import ReplayRequest, ReplayResponse
from hnstream.kafka.config import StartPosition
from hnstream.messages.schema import Time
from hnstream.messages.times import parse_time

routes = web.RouteTableDef()


@routes.post("/v1/pools/{pool}/replay", name=f"{WRITE_ROUTE_NAME}-replay")
@document_route("replay_topic", ReplayResponse, body=ReplayRequest)
async def replay_topic(request: web.Request) -> web.Response:
    """Read the pool's topic again in the background, to recover rejected messages. Known games
    count once."""
    pool_name = find_pool(request).name
    if (source := request.app[BACKEND].get_source(pool_name)) is None:
        raise ApiError(400, f"the pool {pool_name} has no topic to replay")
    if request.body_exists:
        parameters = await parse_body(request, ReplayRequest)
    else:
        parameters = parse_query(request, ReplayRequest)
    offset_count = await source.replayer.request_replay(_parse_start(parameters.start))
    return encode_response(ReplayResponse(source.topic, offset_count))


def _parse_start(start: Time) -> StartPosition:
    try:
        return "earliest" if start == "earliest" else parse_time(start)
    except ValueError as error:
        raise ApiError(400, f"`from` takes earliest or a time: {error}") from None
