"""Recompute the overall leaderboard after solves, at most once every few seconds."""

import asyncio
import time
from collections.abc import Callable

from hnstream.rating.leaderboards import EMPTY_LEADERBOARD, Leaderboard, LeaderboardBuilder
from hnstream.rating.options import PoolOptions
from hnstream.rating.overall_leaderboard import build_overall_leaderboard, select_weighted_modes
from hnstream.rating.queries import PoolQueries
from hnstream.runtime.scans import scan_rating_rows
from hnstream.runtime.solver_throttle import SolverThrottle
from hnstream.runtime.tasks import run_in_daemon_thread

_MIN_INTERVAL_SECONDS = 3.0


class OverallLeaderboardUpdater:
    def __init__(
        self,
        queries: PoolQueries,
        options: PoolOptions,
        throttle: SolverThrottle,
        on_updated: Callable[[], None],
    ) -> None:
        self._queries, self._options, self._throttle = queries, options, throttle
        self._on_updated = on_updated
        self._leaderboard: Leaderboard | None = None
        self._is_outdated = asyncio.Event()
        self._is_outdated.set()

    def get_leaderboard(self) -> Leaderboard | None:
        """Return the latest one without players hidden since, or None before the first."""
        return self._leaderboard and self._leaderboard.drop_hidden_players(
            self._queries.ledger.hidden_mask
        )

    def mark_outdated(self) -> None:
        self._is_outdated.set()

    async def run(self) -> None:
        while True:
            await self._is_outdated.wait()
            self._is_outdated.clear()
            async with self._throttle.reserve_solver():
                self._leaderboard = await self._build_leaderboard()
            self._on_updated()
            await asyncio.sleep(_MIN_INTERVAL_SECONDS)

    async def _build_leaderboard(self) -> Leaderboard:
        ledger, options = self._queries.ledger, self._options
        if not (weights := select_weighted_modes(ledger.modes.labels, options.mode_weights)):
            return EMPTY_LEADERBOARD
        rows = await scan_rating_rows(self._queries)
        builder = LeaderboardBuilder(ledger, options, time.time())
        return await run_in_daemon_thread(build_overall_leaderboard, builder, rows, weights)
