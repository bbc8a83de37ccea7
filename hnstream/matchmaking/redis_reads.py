"""The client's reads as plans that do no I/O, shared by the sync and async clients."""

from collections.abc import Callable, Generator, Iterable
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec

from hnstream.matchmaking.ratings import (
    Constants,
    LeaderboardEntry,
    Rating,
    StoredRatings,
    compute_current_ratings,
)
from hnstream.matchmaking.redis_keys import SCHEMA_VERSION, RedisKeys
from hnstream.messages.schema import Id

type ReadPlan[T] = Generator[Callable[[Any], object], list[Any], T]
"""Per round trip, it yields a function that fills a Redis pipeline, and is sent the replies."""
type _PagePlan = ReadPlan[list[LeaderboardEntry]]

_decode_rating = msgspec.json.Decoder(Rating).decode
_decode_constants = lru_cache(maxsize=8)(msgspec.json.Decoder(Constants).decode)
_get_entry_fields = attrgetter("rating", "sigma", "games", "points", "tier")


class NotReady(RuntimeError):
    """Redis does not hold complete ratings, for example during a refill. Try again shortly."""


class ReadPlanner:
    def __init__(self, pool_name: str) -> None:
        self._keys = RedisKeys(pool_name)

    def read_ratings(
        self, player_ids: Iterable[Id], must_be_complete: bool = False
    ) -> ReadPlan[StoredRatings]:
        """During a refill, raises NotReady if a player is absent or if `must_be_complete`."""
        ids, keys = list(map(str, player_ids)), self._keys
        # The ratings are read first, so that a flush before them is visible in the later replies.
        values, (schema, state, expected_count, constants), count = yield lambda pipeline: (
            pipeline.hmget(keys.ratings, ids or [""]),
            pipeline.hmget(keys.meta, "schema", "state", "players", "constants"),
            pipeline.hlen(keys.ratings),
        )
        if constants is None:
            raise NotReady(f"Redis has no {keys.meta}: is a daemon publishing this pool to it?")
        if int(schema) != SCHEMA_VERSION:
            raise RuntimeError(f"{keys.meta} has schema {int(schema)}: upgrade this client")
        needs_all = must_be_complete or None in values
        if needs_all and (_decode_text(state) == "loading" or count < int(expected_count)):
            raise NotReady("Redis is being refilled, so a missing player may not be a newcomer")
        ratings = (value and _decode_rating(value) for value in values)
        return _decode_constants(constants), dict(zip(ids, ratings, strict=False))

    def read_leaderboard(
        self, limit: int, offset: int, mode: str | None, season: str | None
    ) -> _PagePlan:
        key = yield from self._find_leaderboard_key(mode, season)
        constants, entries = yield from self._read_page(key, limit, offset, mode)
        if (season or constants.list_season_names()[-1]) in constants.ranked_by_points:
            for entry in entries:  # The current points may be those of a later season.
                entry.points = int(entry.score)
                entry.tier = constants.find_tier(entry.points)
        return entries

    def read_overall_leaderboard(self, limit: int, offset: int) -> _PagePlan:
        _, entries = yield from self._read_page(self._keys.overall, limit, offset, None)
        return entries

    def read_rank(
        self, player_id: Id, mode: str | None, season: str | None
    ) -> ReadPlan[int | None]:
        key = yield from self._find_leaderboard_key(mode, season)
        yield from self.read_ratings([], must_be_complete=True)
        index, account_id = yield lambda pipeline: (
            pipeline.zrevrank(key, str(player_id)),
            pipeline.hget(self._keys.aliases, str(player_id)),
        )
        if account_id is not None:
            [index] = yield lambda pipeline: pipeline.zrevrank(key, account_id)
        return None if index is None else int(index) + 1

    def read_neighbours(
        self, player_id: Id, each_side: int, mode: str | None, season: str | None
    ) -> _PagePlan:
        if (rank := (yield from self.read_rank(player_id, mode, season))) is None:
            return []
        offset = max(rank - 1 - each_side, 0)
        return (yield from self.read_leaderboard(rank + each_side - offset, offset, mode, season))

    def _read_page(
        self, key: str, limit: int, offset: int, mode: str | None
    ) -> ReadPlan[tuple[Constants, list[LeaderboardEntry]]]:
        if limit < 1 or offset < 0:
            raise ValueError("`limit` must be at least 1, and `offset` at least 0")
        last_index = offset + limit - 1
        [page] = yield lambda pipeline: pipeline.zrevrange(key, offset, last_index, withscores=True)
        scores = {_decode_text(player_id): score for player_id, score in page}
        stored = yield from self.read_ratings(scores, must_be_complete=True)
        ratings = compute_current_ratings(stored, mode).items()
        return stored[0], [
            LeaderboardEntry(rank, id_, scores[id_], *_get_entry_fields(rating))
            for rank, (id_, rating) in enumerate(ratings, offset + 1)
        ]

    def _find_leaderboard_key(self, mode: str | None, season: str | None) -> ReadPlan[str]:
        if season is None:
            return self._keys.get_leaderboard_key(mode)
        constants, _ = yield from self.read_ratings([], must_be_complete=True)
        season_names = constants.list_season_names()
        if season not in season_names:
            raise ValueError(f"there is no leaderboard for a season named {season!r}")
        return self._keys.get_leaderboard_key(mode, None if season == season_names[-1] else season)


def _decode_text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
