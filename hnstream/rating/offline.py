"""Run a pool without a daemon. Solves are scheduled by game count, so runs are repeatable."""

import time
from collections.abc import Iterator, Sequence

from hnstream.history.admission import AdmissionResult, BatchBuilder
from hnstream.history.batch import Batch
from hnstream.history.boundaries import find_batch_end
from hnstream.messages.schema import BadMessage, Game, Message
from hnstream.model.newton import ConvergenceResult
from hnstream.model.online import PredictionBatch
from hnstream.model.solve import COARSE_TOLERANCE_POINTS, EXACT_TOLERANCE_POINTS
from hnstream.rating.online_update import BatchUpdate
from hnstream.rating.options import PoolOptions
from hnstream.rating.pool import Pool
from hnstream.rating.season_start import compute_season_step, find_due_season
from hnstream.rating.solve_job import install_solution, prepare_solve
from hnstream.results.store import MemoryResultStore

BATCH_GAME_COUNT = 250
"""Small enough that the games' objects stay in cache, and are freed before a garbage collection."""

_FIRST_SOLVE_GAME_COUNT = 128
_FIRST_SEEDED_SOLVE_GAME_COUNT = 16


class OfflineRunner:
    def __init__(self, options: PoolOptions) -> None:
        self.results = MemoryResultStore()
        self.pool = Pool(options, self.results)
        """It lacks any buffered messages until `flush_buffer` or `synchronise_pool`."""
        self._next_solve_game_count = _FIRST_SOLVE_GAME_COUNT
        self._solved_history_version = 0
        self._buffer: BatchBuilder | None = None
        self._is_buffer_complete = False

    def ingest_messages(
        self, messages: Sequence[Message | BadMessage]
    ) -> Iterator[tuple[AdmissionResult, PredictionBatch]]:
        """Admit and rate `messages` in chunks. Rejects have their indexes in `messages`."""
        for result in self.buffer_messages(messages):
            yield result, self.flush_buffer()

    def buffer_messages(
        self, messages: Sequence[Message | BadMessage]
    ) -> Iterator[AdmissionResult]:
        """Like `ingest_messages`, but rate games only in full batches, so single games are cheap.

        A solve that becomes due runs just before the next message, so that the ratings read after
        a game always show that game's own delta.
        """
        ledger, start = self.pool.ledger, 0
        while start < len(messages):
            buffered_count = self._buffer.game_count if self._buffer else 0
            game_count = ledger.next_game_number + buffered_count
            # Seeds that precede the first game are admitted apart, and solved before it.
            operation_count = 0 if game_count else _count_leading_operations(messages, start)
            if game_count >= self._next_solve_game_count and not operation_count:
                self.solve_pool(COARSE_TOLERANCE_POINTS)
            elif buffered_count >= BATCH_GAME_COUNT or self._is_buffer_complete:
                self.flush_buffer()
            buffer = self._buffer = self._buffer or BatchBuilder(ledger)
            chunk_size = operation_count or self._next_solve_game_count - game_count
            if operation_count:
                self._next_solve_game_count = 0
            stop, self._is_buffer_complete = find_batch_end(messages, start, start + chunk_size)
            result = buffer.admit_messages(messages[start:stop], time.time())
            result.rejected = [(start + index, error) for index, error in result.rejected]
            yield result
            start = stop

    def flush_buffer(self) -> PredictionBatch:
        buffer, self._buffer = self._buffer or BatchBuilder(self.pool.ledger), None
        self._is_buffer_complete = False
        return apply_batch(self.pool, buffer.build_batch(), self.results)

    def solve_pool(self, tolerance_points: float = EXACT_TOLERANCE_POINTS) -> ConvergenceResult:
        self.flush_buffer()
        solution = prepare_solve(self.pool).run(tolerance_points)
        install_solution(self.pool, solution)
        game_count = self.pool.ledger.next_game_number
        # Solving more often than this adds under 0.5% to the gain in log loss over a coin toss.
        growth_factor = 1.1 if game_count < 50_000 else 1.5
        minimum = _FIRST_SOLVE_GAME_COUNT
        if len(self.pool.ledger.seeds):  # Only a solve learns how far to trust them.
            minimum = min(max(2 * game_count, _FIRST_SEEDED_SOLVE_GAME_COUNT), minimum)
        self._next_solve_game_count = max(int(game_count * growth_factor), minimum)
        self._solved_history_version = self.pool.ledger.history_version
        return solution.convergence

    def synchronise_pool(self) -> Pool:
        """Rate the buffered games, solve if the history has changed, and return the pool."""
        if self._buffer:
            self.flush_buffer()
        if self._solved_history_version != self.pool.ledger.history_version:
            self.solve_pool()
        return self.pool


def apply_batch(pool: Pool, batch: Batch, store: MemoryResultStore) -> PredictionBatch:
    """Take the daemon's steps, with nothing to commit."""
    _start_seasons(pool, store)
    update = BatchUpdate(pool, batch)
    update.rate_games(is_visible=True)
    store.append_block(results := update.compute_results())
    update.install(results)
    _start_seasons(pool, store)
    return update.predictions


def _start_seasons(pool: Pool, store: MemoryResultStore) -> None:
    while (name := find_due_season(pool, now := time.time())) is not None:
        step = compute_season_step(pool, name, now)
        store.append_block(step.results)
        step.install(pool)


def _count_leading_operations(messages: Sequence[Message | BadMessage], start: int) -> int:
    """Count the messages from `start` up to the next game."""
    game_indexes = (i for i in range(start, len(messages)) if isinstance(messages[i], Game))
    return next(game_indexes, len(messages)) - start
