"""Compact a running pool while ingestion continues, and apply backpressure if it falls behind."""

import asyncio

from hnstream.rating.compaction_job import (
    install_compaction,
    is_compaction_due,
    is_compaction_overdue,
    prepare_compaction,
)
from hnstream.rating.options import PoolOptions
from hnstream.rating.pool import Pool
from hnstream.runtime.tasks import run_in_daemon_thread
from hnstream.storage.points_store import PointsCheckpoint, write_checkpoint
from hnstream.storage.pool_store import PoolStore

_IDS_RELEASED_PER_STEP = 10_000


class Compactor:
    def __init__(
        self, pool: Pool, store: PoolStore, options: PoolOptions, ingestion_lock: asyncio.Lock
    ) -> None:
        self._pool, self._store, self._options = pool, store, options
        self._ingestion_lock = ingestion_lock
        self._has_compacted = asyncio.Event()
        self._is_stopped = False

    @property
    def is_due(self) -> bool:
        return is_compaction_due(self._pool, self._options.window)

    async def compact_pool(self, solver_lock: asyncio.Lock) -> None:
        """Compact the oldest games once. No solve of this pool may be running.

        `solver_lock` is released after each solve, so that other pools can run theirs.
        """
        async with solver_lock:
            job = prepare_compaction(self._pool, self._options)
            result = await run_in_daemon_thread(job.compact_games)
        seasons = job.iterate_final_leaderboards(result)
        while True:
            async with solver_lock:
                if not (solved := await run_in_daemon_thread(lambda: next(seasons, None))):
                    break
            result.final_leaderboards.update([solved])
        await run_in_daemon_thread(self._store.write_compaction, result)
        async with self._ingestion_lock:
            install_compaction(self._pool, result)
            checkpoint = await asyncio.to_thread(PointsCheckpoint.from_pool, self._pool)
        self._has_compacted.set()
        # The next load then needs no result of a compacted game.
        await run_in_daemon_thread(write_checkpoint, self._store.journal, checkpoint)
        ledger = self._pool.ledger
        for start in range(0, len(result.game_ids), _IDS_RELEASED_PER_STEP):
            ledger.release_game_ids(result.game_ids[start : start + _IDS_RELEASED_PER_STEP])
            await asyncio.sleep(0)

    async def wait_for_capacity(self) -> None:
        """Wait until the pool has memory for another batch, or until `stop`."""
        while is_compaction_overdue(self._pool, self._options.window) and not self._is_stopped:
            self._has_compacted.clear()
            await self._has_compacted.wait()

    def stop(self) -> None:
        self._is_stopped = True
        self._has_compacted.set()
