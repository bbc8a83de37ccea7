"""Run one whole-history solve in a worker thread, and store and install its result."""

import asyncio
import logging
from collections.abc import Iterator

from hnstream.model.merging import count_pending_merges
from hnstream.model.solve import EXACT_TOLERANCE_POINTS, Solution
from hnstream.rating.final_leaderboard_job import SolvedSeason, prepare_final_leaderboards
from hnstream.rating.pool import Pool
from hnstream.rating.solve_job import SolveJob, install_solution, prepare_solve, replay_missed_games
from hnstream.runtime.batching import compute_participant_limit
from hnstream.runtime.clock import Clock
from hnstream.runtime.statistics import PoolStatistics
from hnstream.runtime.tasks import run_in_daemon_thread
from hnstream.storage.pool_store import PoolStore
from hnstream.storage.snapshot import SnapshotWriter

_SNAPSHOT_INTERVAL_SECONDS = 60.0

log = logging.getLogger(__name__)


class SolveRunner:
    def __init__(
        self,
        pool: Pool,
        store: PoolStore,
        ingestion_lock: asyncio.Lock,
        statistics: PoolStatistics,
        clock: Clock,
    ) -> None:
        self._pool, self._store, self._ingestion_lock = pool, store, ingestion_lock
        self._statistics, self._clock = statistics, clock
        self._next_snapshot_time = clock.get_time() + _SNAPSHOT_INTERVAL_SECONDS

    def request_snapshot_file(self) -> None:
        """Write the snapshot file after the next solve, even if it is a coarse one."""
        self._next_snapshot_time = self._clock.get_time()

    async def run_solve(self, tolerance_points: float) -> None:
        pool, start_time = self._pool, self._clock.get_time()
        job = prepare_solve(pool)

        solution = await run_in_daemon_thread(job.run, tolerance_points)
        self._statistics.solve_durations.observe(self._clock.get_time() - start_time)
        self._statistics.solve_iteration_count += solution.convergence.iterations
        if not solution.convergence.converged:
            log.warning("a solve reached its step limit: %s", solution.convergence)
        await self._store_settings(solution)
        if tolerance_points == EXACT_TOLERANCE_POINTS:
            self.request_snapshot_file()
        await self._write_snapshot_if_due(job, solution)
        await self._install_solution(solution)
        if pool.priors:
            pending = count_pending_merges, pool.priors, job.snapshot.merges
            pool.pending_merge_count = await asyncio.to_thread(*pending)

    def prepare_seasons(self) -> Iterator[SolvedSeason] | None:
        """Return the argument for `solve_next_season`, or None if no season can be outdated."""
        pool = self._pool
        if not pool.ledger.seasons:
            return None
        job = prepare_final_leaderboards(
            pool, pool.options.eligibility, pool.create_history_snapshot()
        )
        return job.iterate_leaderboards()

    async def solve_next_season(self, seasons: Iterator[SolvedSeason]) -> bool:
        """Solve and store one outdated final leaderboard. Return False if none remains."""
        if solved := await run_in_daemon_thread(lambda: next(seasons, None)):
            await asyncio.to_thread(self._store.journal.write_final_leaderboards, dict([solved]))
            self._pool.final_leaderboards.update([solved])
        return solved is not None

    async def _store_settings(self, solution: Solution) -> None:
        pool, settings, transition = self._pool, solution.skills.settings, solution.transition
        if transition or settings != pool.settings:
            game_count = pool.last_refit_game_count
            await asyncio.to_thread(self._store.write_fitted_settings, settings, game_count)
        if transition and transition.new != transition.old:
            self._statistics.refit_count += 1
            log.info("adopting new settings: %s", transition.new.to_dict())

    async def _write_snapshot_if_due(self, job: SolveJob, solution: Solution) -> None:
        if (now := self._clock.get_time()) >= self._next_snapshot_time:
            self._next_snapshot_time = now + _SNAPSHOT_INTERVAL_SECONDS
            writer = SnapshotWriter(self._pool, job.snapshot, solution)
            await run_in_daemon_thread(self._store.write_snapshot, writer)

    async def _install_solution(self, solution: Solution) -> None:
        """Replay most of the games that arrived meanwhile in a thread, and the rest on the loop."""
        pool, skills = self._pool, solution.skills
        while _count_participants(pool, skills.game_count) > compute_participant_limit(pool):
            snapshot, calibration = pool.create_history_snapshot(), pool.calibration.copy()
            await asyncio.to_thread(replay_missed_games, skills, snapshot, calibration)
        async with self._ingestion_lock:  # A batch that is being committed has the old skills.
            install_solution(pool, solution)


def _count_participants(pool: Pool, first_game_index: int) -> int:
    history = pool.ledger.history
    return len(history.participants) - history.locate_game(first_game_index).participant
