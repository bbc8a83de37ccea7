"""The routes that read pools. Each docstring is the route's summary in the OpenAPI description."""

from contextlib import suppress
from functools import partial

import msgspec
from aiohttp import web

from hnstream.api import reports, schemas
from hnstream.api.backend import BACKEND
from hnstream.api.coalescing import COALESCER
from hnstream.api.errors import ApiError, convert_value_errors
from hnstream.api.openapi import document_route
from hnstream.api.requests import (
    encode_response,
    find_pool,
    find_readable_pool,
    parse_body,
    parse_query,
)
from hnstream.api.shutdown import run_until_shutdown
from hnstream.matchmaking.balance import MAX_LOBBY_SIZE, Match
from hnstream.matchmaking.prediction import Prediction
from hnstream.messages.times import format_time
from hnstream.rating.comparison_job import PlayerComparison
from hnstream.runtime.pool_runtime import PoolRuntime
from hnstream.runtime.queries import RuntimeQueries

_ID_PATTERN = r"{id:[\s\S]+}"  # An id may contain slashes and, unlike `.`, newlines.

_MAX_REJECTS_PER_GAME = 10

routes = web.RouteTableDef()


@routes.get("/v1/pools")
@document_route("list_pools", schemas.PoolsResponse)
async def list_pools(request: web.Request) -> web.Response:
    """The names of the daemon's pools, or of its group's."""
    return encode_response(schemas.PoolsResponse(request.app[BACKEND].list_pool_names()))


@routes.get("/v1/pools/{pool}")
@document_route("show_status", schemas.StatusResponse)
async def get_status(request: web.Request) -> web.Response:
    """A pool's size, settings, health and recent prediction quality."""
    runtime = find_pool(request)
    build_status = partial(reports.build_status, runtime, request.app[BACKEND])
    return encode_response(await request.app[COALESCER].share_result(runtime, build_status))


@routes.get("/v1/pools/{pool}/ratings")
@document_route("show_ratings", schemas.RatingsResponse, query=schemas.RatingsQuery)
async def get_ratings(request: web.Request) -> web.Response:
    """Ratings as of the pool's latest game. An unknown player gets the newcomer's rating."""
    if not (player_ids := request.query.getall("player", [])):
        raise ApiError(400, "name one or more players, as in ?player=ann&player=bo")
    if len(player_ids) > MAX_LOBBY_SIZE:
        raise ApiError(400, f"name at most {MAX_LOBBY_SIZE:,} players, not {len(player_ids):,}")
    lobbies = find_readable_pool(request).queries.lobbies
    ratings = await lobbies.encode_ratings(player_ids, request.query.get("mode"))
    return encode_response({"ratings": ratings})


@routes.post("/v1/pools/{pool}/predict")
@document_route("predict", Prediction, body=schemas.PredictRequest)
async def predict_game(request: web.Request) -> web.Response:
    """Win and draw probabilities, and match quality."""
    game = await parse_body(request, schemas.PredictRequest)
    lobbies = find_readable_pool(request).queries.lobbies
    with convert_value_errors(400):
        prediction = await lobbies.predict_game(**msgspec.structs.asdict(game))
    return encode_response(prediction)


@routes.post("/v1/pools/{pool}/balance")
@document_route("balance", Match, body=schemas.BalanceRequest)
async def balance_lobby(request: web.Request) -> web.Response:
    """The most even teams from a lobby, with each party kept together."""
    lobby = await parse_body(request, schemas.BalanceRequest)
    lobbies = find_readable_pool(request).queries.lobbies
    with convert_value_errors(400):
        match = await lobbies.balance_teams(lobby.players, lobby.teams, lobby.parties, lobby.mode)
    return encode_response(match)


@routes.get("/v1/pools/{pool}/leaderboard")
@document_route("show_leaderboard", schemas.LeaderboardResponse, query=schemas.LeaderboardQuery)
async def get_leaderboard(request: web.Request) -> web.Response:
    """Eligible players by rating or by points. `search` keeps the ids that contain it."""
    query = parse_query(request, schemas.LeaderboardQuery)
    queries = find_readable_pool(request).queries
    with convert_value_errors(404):
        ended = None if query.overall else queries.find_ended_season(query.season)
        page = await queries.read_leaderboard_page(**msgspec.structs.asdict(query))
    scored_by = ended.scored_by if ended else queries.options.leaderboard_by
    return encode_response(schemas.LeaderboardResponse(*page, scored_by))


@routes.get(f"/v1/pools/{{pool}}/players/{_ID_PATTERN}")
@document_route("show_player", schemas.PlayerResponse, query=schemas.PageQuery)
async def get_player(request: web.Request) -> web.Response:
    """A player's rating over time, and what each game did to it and to their points."""
    queries, player_id = find_readable_pool(request).queries, request.match_info["id"]
    query, rating = parse_query(request, schemas.PageQuery), queries.rating(player_id)
    report = schemas.PlayerResponse(player_id, rating, banned=False)
    if (account := int(queries.find_accounts([player_id])[0])) >= 0:
        report.account = queries.ledger.players.get_id(account)
        report.banned = queries.ledger.is_banned(account)
        report.curve, report.games = await queries.read_player_history(
            account, rating, query.offset, query.limit
        )
        report.rank = await queries.find_rank(account)
    return encode_response(report)


@routes.get("/v1/pools/{pool}/results")
@document_route("show_results", schemas.ResultsResponse, query=schemas.ResultsQuery)
async def get_results(request: web.Request) -> web.Response:
    """The results after the sequence number `after`, in order. `wait` makes it a long poll."""
    query, runtime = parse_query(request, schemas.ResultsQuery), find_readable_pool(request)
    if query.wait and runtime.results.last_sequence <= query.after:
        next_result = runtime.results.wait_for_results(query.after, query.wait)
        await run_until_shutdown(request, next_result, _wait_until_closed(runtime))
        if runtime.health.failure:
            raise ApiError(503, f"the pool {runtime.name} has closed or moved; try again shortly")
    results = await runtime.results.read_results(query.after, query.limit)
    return encode_response(schemas.ResultsResponse(results))


@routes.get("/v1/pools/{pool}/compare")
@document_route("compare", PlayerComparison, query=schemas.CompareQuery)
async def compare_players(request: web.Request) -> web.Response:
    """The probability that `one` is more skilled than `other`. It waits for any running solve."""
    query, queries = parse_query(request, schemas.CompareQuery), find_readable_pool(request).queries
    with convert_value_errors(400):
        return encode_response(await queries.compare_players(query.one, query.other, query.mode))


@routes.get(f"/v1/pools/{{pool}}/games/{_ID_PATTERN}")
@document_route("show_game", schemas.GameResponse)
async def get_game(request: web.Request) -> web.Response:
    """A game's status: rated, rejected, voided or unseen. It includes the game's results."""
    runtime, game_id = find_readable_pool(request), request.match_info["id"]
    queries = runtime.queries
    rejects = await _list_rejects(queries, _MAX_REJECTS_PER_GAME, game_id)
    ledger, report = queries.ledger, schemas.GameResponse(game_id, "unseen", rejects, [])
    if game := await queries.read_game(game_id):
        game.time = None if game.time is None else format_time(float(game.time))
        report.status, report.game = "rated", game
        report.pending = game_id in ledger.pending_game_ids
        report.results = await runtime.results.read_game_results(game_id)
    elif rejects:
        report.status, report.reason = "rejected", rejects[0].reason
    if game_id in ledger.void_reasons:
        report.status, report.reason = "voided", ledger.void_reasons[game_id]
    return encode_response(report)


@routes.get("/v1/pools/{pool}/rejects")
@document_route("show_rejects", schemas.RejectsResponse, query=schemas.LimitQuery)
async def get_rejects(request: web.Request) -> web.Response:
    """The latest rejected records, each with its reason and source."""
    queries = find_readable_pool(request).queries
    limit = parse_query(request, schemas.LimitQuery).limit
    return encode_response(schemas.RejectsResponse(await _list_rejects(queries, limit)))


async def _wait_until_closed(runtime: PoolRuntime) -> None:
    with suppress(Exception):  # The pool's worker reports the cause.
        await runtime.health.watch_for_failure()


async def _list_rejects(
    queries: RuntimeQueries, limit: int, game_id: str | None = None
) -> list[schemas.RejectEntry]:
    rejects = await queries.read_rejects(limit, game_id)
    return [
        schemas.RejectEntry(format_time(time), kind, reason, rejected_id, source)
        for time, kind, reason, rejected_id, source in rejects
    ]
