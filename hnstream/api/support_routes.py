"""The routes for support staff: the log of operations, void previews and exports."""

import math
from contextlib import suppress
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct, field

from hnstream.api.errors import ApiError, convert_value_errors
from hnstream.api.openapi import document_route
from hnstream.api.requests import (
    encode_large_response,
    encode_response,
    find_readable_pool,
    parse_body,
    parse_query,
)
from hnstream.api.schemas import LimitQuery
from hnstream.history.operation_log import (
    LogCursor,
    OperationEntry,
    OperationFilter,
    OperationLog,
)
from hnstream.messages.schema import Id, OperationName, Time
from hnstream.messages.times import parse_time
from hnstream.rating.void_preview import PointsShift, RatingShift
from hnstream.runtime.void_search import preview_points_shifts
from hnstream.runtime.workers import run_in_worker

routes = web.RouteTableDef()


class OperationsQuery(LimitQuery):
    player: str | None = None
    """Selects the operations that name any id of this player's account."""
    game: str | None = None
    op: OperationName | None = None
    cursor: Annotated[str, Meta(pattern="^[0-9]{1,18}-[0-9]{1,18}$")] | None = None
    """The `next` of the previous page."""


class OperationsResponse(Struct):
    operations: list[OperationEntry]
    next: str | None


class ExportQuery(Struct):
    player: str | None = None


class VoidPreviewRequest(Struct, forbid_unknown_fields=True):
    """Selects the games with these `ids`, and those that `player` has played `since` that time."""

    ids: list[Id] = []
    player: Id | None = None
    since: Time | None = None
    solve: bool = True
    keep_gains: bool = False


class VoidPreviewResponse(Struct):
    game_ids: list[str] = field(name="games")
    compacted_game_ids: list[str] = field(name="folded")
    rating_shifts: list[RatingShift] | None = field(name="moves")
    points_shifts: list[PointsShift] | None = field(name="points_changes")
    """Null if neither `solve` nor `keep_gains` is true."""


@routes.get("/v1/pools/{pool}/operations")
@document_route("list_operations", OperationsResponse, query=OperationsQuery)
async def list_operations(request: web.Request) -> web.Response:
    """A page of the accepted operations, latest first, each with its time and reason."""
    query, ledger = (
        parse_query(request, OperationsQuery),
        find_readable_pool(request).queries.ledger,
    )
    log = OperationLog(ledger)
    players = None if query.player is None else frozenset(ledger.find_members(query.player))
    cursor = LogCursor(*map(int, query.cursor.split("-"))) if query.cursor else log.end
    selection = OperationFilter(players, query.game, query.op)
    entries, rest = await run_in_worker(log.read_page, selection, cursor, query.limit)
    return encode_response(OperationsResponse(entries, "-".join(map(str, rest)) if rest else None))


@routes.post("/v1/pools/{pool}/void-preview")
@document_route("preview_void", VoidPreviewResponse, body=VoidPreviewRequest)
async def preview_void(request: web.Request) -> web.Response:
    """The games that a void would affect, and the resulting changes of ratings and of points."""
    void, runtime = await parse_body(request, VoidPreviewRequest), find_readable_pool(request)
    with convert_value_errors(400):
        since = -math.inf if void.since is None else parse_time(void.since)
    player_id = None if void.player is None else str(void.player)
    effects = await runtime.queries.preview_void(void.ids, player_id, since, void.solve)
    response = VoidPreviewResponse(*effects, points_shifts=None)
    if void.solve or void.keep_gains:
        game_ids = [*effects.game_ids, *effects.compacted_game_ids, *void.ids]
        response.points_shifts = await preview_points_shifts(
            runtime.results, game_ids, void.keep_gains
        )
    return await run_in_worker(encode_large_response, response)


@routes.get("/v1/pools/{pool}/export/{what}")
@document_route("export_all", query=ExportQuery)
async def export_pool(request: web.Request) -> web.StreamResponse:
    """JSON Lines of the `ratings`, highest first, of the active `games`, of `all` messages, or of
    all that is stored about one `player`."""
    runtime = find_readable_pool(request)
    match request.match_info["what"]:
        case "ratings":
            chunks = runtime.exporter.export_ratings()
        case "games" | "all" as content:
            chunks = runtime.exporter.export_messages(with_operations=content == "all")
        case "player":
            if (player_id := parse_query(request, ExportQuery).player) is None:
                raise ApiError(400, "name the player, as in ?player=ann")
            if (player := runtime.queries.ledger.players.find_number(player_id)) is None:
                raise ApiError(404, "the pool stores nothing about a player with that id")
            chunks = runtime.exporter.export_player(player, runtime.results)
        case _:
            raise ApiError(404, "a pool exports its `ratings`, its `games`, `all` or one `player`")
    response = web.StreamResponse(headers={"Content-Type": "application/jsonl"})
    with suppress(ConnectionError):
        await response.prepare(request)
        async for chunk in chunks:
            await response.write(chunk)
    return response
