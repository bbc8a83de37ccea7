"""Find the players whose published values are stale, after a solve or a new connection."""

import asyncio

import numpy as np
from msgspec import UNSET

from hnstream.arrays import Array, drop_duplicates
from hnstream.rating.leaderboards import LeaderboardBuilder
from hnstream.redis.published_state import PublishedState
from hnstream.runtime.outbox import NO_PLAYERS, Outbox
from hnstream.runtime.queries import RuntimeQueries
from hnstream.runtime.scans import scan_rating_rows

# The paper model also publishes `skill`, which needs a finer tolerance than `rating`.
_PAPER_SKILL_TOLERANCE_POINTS = 0.002
_REPUBLISH_ALL = -1.0
"""A tolerance that every difference exceeds."""


class Reconciler:
    """A queue of stale players. It is refilled in the background when the outbox requests it."""

    def __init__(self, queries: RuntimeQueries, published: PublishedState, outbox: Outbox) -> None:
        self._queries, self._published, self._outbox = queries, published, outbox
        self._stale_players: Array = NO_PLAYERS
        self._search: asyncio.Task[Array] | None = None
        self._published_centre: float | None = None

    @property
    def stale_count(self) -> int:
        return len(self._stale_players)

    @property
    def is_searching(self) -> bool:
        return self._search is not None

    async def enqueue_all_stale(self) -> None:
        self._stale_players = await self._find_stale_players(0)

    def poll_requests(self) -> None:
        """Collect a finished search, and start a requested one once the queue is empty."""
        if self._search and self._search.done():
            self._stale_players, self._search = self._search.result(), None
        if self.is_searching or self.stale_count:
            return
        if (tolerance := self._outbox.pop_reconciliation_request()) is not None:
            self._search = asyncio.create_task(self._find_stale_players(tolerance))
            self._search.add_done_callback(lambda _: self._outbox.has_changes.set())

    def pop_players(self, max_count: int) -> Array:
        players, self._stale_players = np.split(self._stale_players, [max_count])
        return players

    def cancel_search(self) -> None:
        if self._search:
            self._search.cancel()

    async def _find_stale_players(self, tolerance_points: float) -> Array:
        """A game that arrives during the scan does no harm, because the outbox has its players."""
        queries, is_exact = self._queries, tolerance_points < 1
        centre = queries.get_constants().newcomer.skill
        if centre is not UNSET and is_exact:
            # Every `skill` includes the centre, although no `rating` does.
            tolerance_points, centre = _PAPER_SKILL_TOLERANCE_POINTS, round(centre, 6)
            if centre != self._published_centre:
                tolerance_points, self._published_centre = _REPUBLISH_ALL, centre
        rows = await scan_rating_rows(queries)
        return await asyncio.to_thread(
            _select_stale_players,
            rows,
            self._published.copy_nodes(queries.player_nodes[: len(rows)]),
            queries.create_leaderboard_builder(),
            queries.ledger.prefix.game_count,
            tolerance_points,
        )


def _select_stale_players(
    rows: Array,
    published: Array,
    builder: LeaderboardBuilder,
    first_game_number: int,
    tolerance_points: float,
) -> Array:
    """Return the players whose `rows` differ from `published`, most recently active first."""
    is_stale = published["is_listed"] != builder.compute_listed_mask(rows)
    is_stale |= published["is_rated"] != rows["is_rated"]
    is_stale |= published["game_count"] != rows["game_count"]
    # Redis may keep a `last_game` that has since been compacted, so those all compare as equal.
    published_last_games, last_games = (
        np.maximum(records["last_game_number"], first_game_number - 1)
        for records in (published, rows)
    )
    is_rated = rows["is_rated"]
    is_stale |= is_rated & (published_last_games != last_games)
    for field in "is_placed", "points", "last_points_change":
        is_stale |= is_rated & (published[field] != rows[field])
    for field in "rating", "sigma":
        is_stale |= is_rated & (np.abs(published[field] - rows[field]) > tolerance_points)
    players = rows["player"][is_stale][np.argsort(-rows["last_played"][is_stale])]
    return drop_duplicates(players).astype(np.int64)
