"""Wire together the components of one running pool."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Final

from hnstream.rating.options import PoolOptions
from hnstream.rating.queries import PoolQueries
from hnstream.rating.scoring import PredictedGames
from hnstream.runtime.clock import Clock
from hnstream.runtime.compactor import Compactor
from hnstream.runtime.convergence import ConvergenceTracker
from hnstream.runtime.erasure import WalTruncator
from hnstream.runtime.export import PoolExporter
from hnstream.runtime.health import PoolHealth
from hnstream.runtime.outbox import Outbox
from hnstream.runtime.overall_updater import OverallLeaderboardUpdater
from hnstream.runtime.pipeline import IngestionPipeline
from hnstream.runtime.queries import RuntimeQueries
from hnstream.runtime.result_log import ResultLog
from hnstream.runtime.solve_runner import SolveRunner
from hnstream.runtime.solve_scheduler import SolveScheduler
from hnstream.runtime.solver_throttle import SolverThrottle
from hnstream.runtime.statistics import PoolStatistics
from hnstream.storage.journal import Journal
from hnstream.storage.pool_store import PoolStore

type BackgroundLoop = Coroutine[Any, Any, None]


class PoolRuntime:
    """The `Pool` itself is private. Write through `pipeline`, and read through `queries`.

    No attribute is ever reassigned, so a consumer is given only the components that it needs.
    """

    def __init__(
        self,
        journal: Journal,
        options: PoolOptions,
        throttle: SolverThrottle,
        clock: Clock,
        *,
        has_publisher: bool,
    ) -> None:
        """Load the pool from its files. This blocks, so call it in a worker thread."""
        self._store = store = PoolStore(journal, options)
        pool, ingestion_lock = store.load_pool(), asyncio.Lock()
        self.name: Final = journal.pool_name
        self.health: Final = PoolHealth()
        self.outbox: Final = Outbox() if has_publisher else None
        self.statistics: Final = PoolStatistics()
        self.statistics.last_gap_time = journal.read_last_gap_time()
        self.statistics.baseline.add_games(PredictedGames.from_pool(pool))
        self.results: Final = ResultLog(pool, journal, ingestion_lock)

        compactor = Compactor(pool, store, options, ingestion_lock)
        self._convergence, self._wal_truncator = ConvergenceTracker(), WalTruncator(journal)
        self._overall_updater = OverallLeaderboardUpdater(
            PoolQueries(pool), options, throttle, self._wake_publisher
        )
        self.pipeline: Final = IngestionPipeline(
            pool=pool,
            journal=journal,
            lock=ingestion_lock,
            compactor=compactor,
            wal_truncator=self._wal_truncator,
            convergence=self._convergence,
            outbox=self.outbox,
            result_log=self.results,
            health=self.health,
            statistics=self.statistics,
        )
        self.queries: Final = RuntimeQueries(
            pool, store, self.results, self._overall_updater, throttle
        )
        self.exporter: Final = PoolExporter(self.queries, journal, ingestion_lock)
        self.scheduler: Final = SolveScheduler(
            ledger=pool.ledger,
            runner=SolveRunner(pool, store, ingestion_lock, self.statistics, clock),
            compactor=compactor,
            throttle=throttle,
            convergence=self._convergence,
            health=self.health,
            clock=clock,
            on_solved=self._announce_solve,
        )

    @property
    def is_converged(self) -> bool:
        """Whether the ratings are the exact solution, and Redis has them if it is in use."""
        return self._convergence.is_converged and (not self.outbox or self.outbox.is_reconciled)

    def create_background_loops(self) -> list[BackgroundLoop]:
        """Return coroutines to run as tasks. Each ends only by an error or by cancellation."""
        return [
            self.scheduler.run(),
            self._overall_updater.run(),
            self._wal_truncator.run(),
            self.pipeline.run_season_timer(),
        ]

    async def close(self) -> None:
        """Close the files. The caller must first cancel the background loops."""
        await self.pipeline.stop()
        await asyncio.to_thread(self._store.close)

    def _wake_publisher(self) -> None:
        if self.outbox:
            self.outbox.has_changes.set()

    def _announce_solve(self, republish_tolerance_points: float) -> None:
        self._overall_updater.mark_outdated()
        if self.outbox:
            self.outbox.request_reconciliation(republish_tolerance_points)
