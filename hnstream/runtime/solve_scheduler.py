"""Decide when a pool is compacted and solved: coarsely while games arrive, and exactly after."""

import time
from collections.abc import Callable
from typing import NamedTuple

from hnstream.history.ledger import Ledger
from hnstream.model.solve import COARSE_TOLERANCE_POINTS, EXACT_TOLERANCE_POINTS
from hnstream.runtime.clock import Clock
from hnstream.runtime.compactor import Compactor
from hnstream.runtime.convergence import ConvergenceTracker
from hnstream.runtime.health import PoolHealth
from hnstream.runtime.solve_runner import SolveRunner
from hnstream.runtime.solver_throttle import SolverThrottle

# While games arrive, the next solve waits for a multiple of the last one's duration. If few of the
# games are new, it waits longer, because it would add little to the online update.
_BUSY_COOLDOWN_RATIO = 4.0
_FEW_NEW_GAMES_COOLDOWN_RATIO = 9.0
_FEW_NEW_GAMES_FRACTION = 0.1
# The stream is idle after this long without a game. The ratio keeps a brief stall of the broker
# from starting a long solve.
_MIN_IDLE_SECONDS = 0.1
_IDLE_RATIO = 0.1
_REPUBLISH_TOLERANCES = {COARSE_TOLERANCE_POINTS: 5.0, EXACT_TOLERANCE_POINTS: 0.01}


class CompletedSolve(NamedTuple):
    next_game_number: int
    history_version: int
    """These two are the ledger's values when the solve started."""
    duration: float
    end_time: float

    def compute_cooldown_end(self, ledger: Ledger) -> float:
        new_game_count = ledger.next_game_number - self.next_game_number
        has_few_new_games = new_game_count < _FEW_NEW_GAMES_FRACTION * len(ledger.game_ids)
        ratio = _FEW_NEW_GAMES_COOLDOWN_RATIO if has_few_new_games else _BUSY_COOLDOWN_RATIO
        return self.end_time + ratio * self.duration


class SolveScheduler:
    def __init__(
        self,
        *,
        ledger: Ledger,
        runner: SolveRunner,
        compactor: Compactor,
        throttle: SolverThrottle,
        convergence: ConvergenceTracker,
        health: PoolHealth,
        clock: Clock,
        on_solved: Callable[[float], None],
    ) -> None:
        """After each solve, `on_solved` gets the change in points that is worth republishing."""
        self._ledger, self._runner, self._compactor = ledger, runner, compactor
        self._throttle, self._convergence, self._clock = throttle, convergence, clock
        self._health, self._on_solved = health, on_solved

    async def run(self) -> None:
        last_solve = CompletedSolve(0, 0, 0.0, self._clock.get_time())
        cycle_start_time = time.time()
        while True:
            timeout_seconds = self._compute_time_to_next_season(cycle_start_time)
            await self._convergence.wait_for_change(timeout_seconds)
            cycle_start_time = time.time()
            await self.wait_until_solve_is_due(last_solve)
            last_solve = await self._run_solve(COARSE_TOLERANCE_POINTS)
            if not await self._convergence.wait_for_change(_MIN_IDLE_SECONDS):
                await self._run_solve(EXACT_TOLERANCE_POINTS)
                await self._solve_seasons(EXACT_TOLERANCE_POINTS)
                self._convergence.mark_exact_solve_finished()
            else:
                await self._solve_seasons(COARSE_TOLERANCE_POINTS)

    async def wait_until_solve_is_due(self, last_solve: CompletedSolve) -> None:
        """Run any compaction that is due, and wait out the cooldown while games are arriving.

        A change to games that are already rated, such as a void, ends the wait unless Kafka has a
        backlog.
        """
        ledger, clock = self._ledger, self._clock
        idle_seconds = max(_MIN_IDLE_SECONDS, last_solve.duration * _IDLE_RATIO)
        seen_game_number = -1  # Assume that games are arriving until one interval has none.
        while True:
            is_streaming = ledger.next_game_number > seen_game_number
            has_history_changed = ledger.history_version != last_solve.history_version
            has_backlog = self._health.has_kafka_backlog
            is_busy = has_backlog or (is_streaming and not has_history_changed)
            if self._compactor.is_due:
                await self._compactor.compact_pool(self._throttle.reserve_without_cooldown())
                self._runner.request_snapshot_file()
            elif is_busy and clock.get_time() < last_solve.compute_cooldown_end(ledger):
                seen_game_number = ledger.next_game_number
                await clock.sleep(idle_seconds)
            else:
                return

    async def _run_solve(self, tolerance_points: float) -> CompletedSolve:
        game_number, history_version = self._ledger.next_game_number, self._ledger.history_version
        async with self._throttle.reserve_solver(wait_for_cooldown=True):
            self._health.raise_if_failed()
            if not self._compactor.is_due:  # Otherwise the next iteration must still compact.
                self._convergence.mark_solve_started()
            start_time = self._clock.get_time()
            await self._runner.run_solve(tolerance_points)
            self._on_solved(_REPUBLISH_TOLERANCES[tolerance_points])
            end_time = self._clock.get_time()
        return CompletedSolve(game_number, history_version, end_time - start_time, end_time)

    async def _solve_seasons(self, last_tolerance_points: float) -> None:
        """Solve outdated final leaderboards: at least one, and more until the pool changes.

        The solver is reserved for one season at a time, so that other pools are not delayed.
        """
        seasons, solved_count = self._runner.prepare_seasons(), 0
        while seasons and not (solved_count and await self._convergence.wait_for_change(0)):
            async with self._throttle.reserve_without_cooldown():
                if not await self._runner.solve_next_season(seasons):
                    break
            solved_count += 1
        if solved_count:
            self._on_solved(_REPUBLISH_TOLERANCES[last_tolerance_points])

    def _compute_time_to_next_season(self, after_time: float) -> float | None:
        """A season's start needs a solve, for the final leaderboard of the one that it ends."""
        now, start_times = time.time(), self._ledger.seasons.values()
        return min((start - now for start in start_times if start > after_time), default=None)
