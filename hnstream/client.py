"""The matchmaker's client: ratings, predictions, balancing and leaderboards, read from Redis.

It works while the daemon is down, and imports neither NumPy nor the solver.
"""

import asyncio
import threading
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import redis
import redis.asyncio

from hnstream.matchmaking.balance import Match, balance_teams, validate_lobby_size
from hnstream.matchmaking.prediction import (
    Lineups,
    Prediction,
    TeamBots,
    TeamRoles,
    predict_game,
    validate_lineups,
)
from hnstream.matchmaking.ratings import (
    LeaderboardEntry,
    Rating,
    StoredRatings,
    compute_current_ratings,
)
from hnstream.matchmaking.reader import RatingReader
from hnstream.matchmaking.redis_reads import NotReady, ReadPlan, ReadPlanner
from hnstream.matchmaking.redis_url import RedisUrl
from hnstream.messages.pool_names import DEFAULT_POOL_NAME
from hnstream.messages.schema import Id

__all__ = [
    "AsyncRatings",
    "LeaderboardEntry",
    "Match",
    "NotReady",
    "Prediction",
    "Rating",
    "Ratings",
]

# redis-py raises when its pool is exhausted, by default at 100 connections. Further calls wait
# instead, and this leaves connections for other users of the same client.
_MAX_CONCURRENT_CALLS = 32


class Ratings(RatingReader):
    """`client` is a Redis URL or client. Any method may raise NotReady, or an error of redis-py."""

    def __init__(
        self, client: redis.Redis | redis.RedisCluster | str, pool: str = DEFAULT_POOL_NAME
    ) -> None:
        self.redis = RedisUrl(client).create_client(redis) if isinstance(client, str) else client
        self._planner = ReadPlanner(pool)
        self._semaphore = threading.Semaphore(_find_concurrency_limit(self.redis))

    def read_stored_ratings(self, player_ids: Iterable[Id]) -> StoredRatings:
        return self._execute_plan(self._planner.read_ratings(player_ids))

    def leaderboard(
        self, limit: int = 100, offset: int = 0, mode: str | None = None, season: str | None = None
    ) -> list[LeaderboardEntry]:
        """`rank` and `score` are from the leaderboard, and so are `points` and `tier` if it is
        scored by points. The other fields are current values."""
        return self._execute_plan(self._planner.read_leaderboard(limit, offset, mode, season))

    def overall(self, limit: int = 100, offset: int = 0) -> list[LeaderboardEntry]:
        """Return a page of the leaderboard that merges those of all modes."""
        return self._execute_plan(self._planner.read_overall_leaderboard(limit, offset))

    def rank(self, player: Id, mode: str | None = None, season: str | None = None) -> int | None:
        """Return the rank, from 1, or None if `player` is not on that leaderboard."""
        return self._execute_plan(self._planner.read_rank(player, mode, season))

    def neighbours(
        self, player: Id, each_side: int = 3, mode: str | None = None, season: str | None = None
    ) -> list[LeaderboardEntry]:
        """Return the entry of `player`, with up to `each_side` entries above and below it."""
        return self._execute_plan(self._planner.read_neighbours(player, each_side, mode, season))

    def _execute_plan[T](self, plan: ReadPlan[T]) -> T:
        try:
            fill_pipeline = next(plan)
            while True:
                fill_pipeline(pipeline := self.redis.pipeline(transaction=False))
                with self._semaphore:
                    replies = pipeline.execute()
                fill_pipeline = plan.send(replies)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]


class AsyncRatings:
    """The same methods as `Ratings`, as coroutines."""

    def __init__(
        self,
        client: redis.asyncio.Redis | redis.asyncio.RedisCluster | str,
        pool: str = DEFAULT_POOL_NAME,
    ) -> None:
        self.redis = (
            RedisUrl(client).create_client(redis.asyncio) if isinstance(client, str) else client
        )
        self._planner = ReadPlanner(pool)
        self._semaphore = asyncio.Semaphore(_find_concurrency_limit(self.redis))

    async def rating(self, player: Id, mode: str | None = None) -> Rating:
        return (await self.lobby([player], mode))[str(player)]

    async def lobby(self, players: Iterable[Id], mode: str | None = None) -> dict[str, Rating]:
        return compute_current_ratings(await self._read_stored_ratings(players), mode)

    async def predict(
        self,
        teams: Lineups,
        mode: str | None = None,
        sides: Sequence[str | None] | None = None,
        parties: Lineups = (),
        roles: TeamRoles | None = None,
        bots: TeamBots | None = None,
    ) -> Prediction:
        stored = await self._read_stored_ratings(chain(*validate_lineups(teams, roles, bots)))
        return predict_game(*stored, teams, mode, sides, parties, roles, bots)

    async def balance(
        self, players: Sequence[Id], teams: int = 2, parties: Lineups = (), mode: str | None = None
    ) -> Match:
        validate_lobby_size(len(players), teams)
        stored = await self._read_stored_ratings(players)
        return await asyncio.to_thread(balance_teams, *stored, players, teams, parties, mode)

    async def leaderboard(
        self, limit: int = 100, offset: int = 0, mode: str | None = None, season: str | None = None
    ) -> list[LeaderboardEntry]:
        return await self._execute_plan(self._planner.read_leaderboard(limit, offset, mode, season))

    async def overall(self, limit: int = 100, offset: int = 0) -> list[LeaderboardEntry]:
        return await self._execute_plan(self._planner.read_overall_leaderboard(limit, offset))

    async def rank(
        self, player: Id, mode: str | None = None, season: str | None = None
    ) -> int | None:
        return await self._execute_plan(self._planner.read_rank(player, mode, season))

    async def neighbours(
        self, player: Id, each_side: int = 3, mode: str | None = None, season: str | None = None
    ) -> list[LeaderboardEntry]:
        plan = self._planner.read_neighbours(player, each_side, mode, season)
        return await self._execute_plan(plan)

    async def _read_stored_ratings(self, player_ids: Iterable[Id]) -> StoredRatings:
        return await self._execute_plan(self._planner.read_ratings(player_ids))

    async def _execute_plan[T](self, plan: ReadPlan[T]) -> T:
        try:
            fill_pipeline = next(plan)
            while True:
                fill_pipeline(pipeline := self.redis.pipeline(transaction=False))
                async with self._semaphore:
                    replies = await pipeline.execute()
                fill_pipeline = plan.send(replies)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]


def _find_concurrency_limit(client: Any) -> int:
    if pool := getattr(client, "connection_pool", None):
        max_connections = pool.max_connections
    else:  # A cluster has one pool for each node.
        max_connections = client.get_connection_kwargs().get("max_connections")
    return min(max_connections or _MAX_CONCURRENT_CALLS, _MAX_CONCURRENT_CALLS)
