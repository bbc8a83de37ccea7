"""A matchmaker's queries on a running pool, in steps that keep the event loop responsive."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import nullcontext
from itertools import batched

import msgspec

from hnstream.matchmaking.balance import Match, balance_teams, validate_lobby_size
from hnstream.matchmaking.prediction import Lineups, Prediction, TeamBots, TeamRoles, predict_game
from hnstream.matchmaking.ratings import Rating, StoredRatings, compute_current_ratings
from hnstream.messages import limits
from hnstream.messages.schema import Id
from hnstream.rating.queries import PoolQueries
from hnstream.runtime.workers import run_in_worker

_PLAYERS_PER_CHUNK = 1_000
# Splitting this many into two teams takes about a millisecond, so it needs no worker.
_MAX_PLAYERS_BALANCED_ON_LOOP = 12


class LobbyQueries:
    """Each method raises ValueError for invalid input."""

    def __init__(self, queries: PoolQueries) -> None:
        self._queries = queries
        # Concurrent requests would otherwise each add a chunk to one iteration of the event loop,
        # and occupy every worker.
        self._read_lock, self._balance_lock = asyncio.Lock(), asyncio.Lock()

    async def encode_ratings(
        self, player_ids: Sequence[Id], mode: str | None
    ) -> dict[str, msgspec.Raw]:
        """Return each player's current rating as JSON."""
        return {
            player_id: msgspec.Raw(msgspec.json.encode(rating))
            async for stored in self._iterate_chunks(player_ids)
            for player_id, rating in compute_current_ratings(stored, mode).items()
        }

    async def predict_game(
        self,
        teams: Lineups,
        mode: str | None,
        sides: Sequence[str | None] | None,
        parties: Lineups,
        roles: TeamRoles | None,
        bots: TeamBots | None,
    ) -> Prediction:
        lists = teams, parties, [labels or () for labels in bots or ()]
        size = max(map(_validate_player_count, lists))
        stored = await self._read_ratings([*team for team in teams], mode)
        is_small = size <= _PLAYERS_PER_CHUNK
        return await run_in_worker(
            predict_game, *stored, teams, mode, sides, parties, roles, bots, is_small=is_small
        )

    async def balance_teams(
        self, players: Sequence[Id], team_count: int, parties: Lineups, mode: str | None
    ) -> Match:
        validate_lobby_size(len(players), team_count)
        _validate_player_count(parties)
        is_small = team_count == 2 and len(players) <= _MAX_PLAYERS_BALANCED_ON_LOOP
        async with nullcontext() if is_small else self._balance_lock:
            stored = await self._read_ratings(players, mode)
            return await run_in_worker(
                balance_teams, *stored, players, team_count, parties, mode, is_small=is_small
            )

    async def _read_ratings(self, player_ids: Sequence[Id], mode: str | None) -> StoredRatings:
        """Each rating keeps only `mode` of its modes."""
        constants, all_ratings = None, dict[str, Rating | None]()
        async for constants, ratings in self._iterate_chunks(player_ids):  # noqa: B007
            for rating in filter(None, ratings.values()):
                rating.modes = {mode: rating.modes[mode]} if mode and mode in rating.modes else {}
            all_ratings |= ratings
        return constants or self._queries.get_constants(), all_ratings

    async def _iterate_chunks(self, player_ids: Sequence[Id]) -> AsyncIterator[StoredRatings]:
        chunk_size = self._queries.limit_chunk_size(_PLAYERS_PER_CHUNK)
        is_small = len(player_ids) <= chunk_size // 4
        for chunk in batched(player_ids, chunk_size, strict=False):
            if not is_small:
                async with self._read_lock:
                    await asyncio.sleep(0)
            yield self._queries.read_stored_ratings(chunk)


def _validate_player_count(lineups: Lineups) -> int:
    """Return the count of players. Raises ValueError if a game cannot have that many."""
    limit = limits.MAX_PARTICIPANTS
    if len(lineups) > limit or (count := sum(map(len, lineups))) > limit:
        raise ValueError(f"a game has at most {limit:,} players")
    return count
