"""Load a pool, connect it to Kafka and Redis, and run its background tasks."""

import asyncio
import logging
import math
import time
import weakref
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from hnstream.cluster.ownership import OwnershipManager
from hnstream.daemon.config import DaemonConfig
from hnstream.daemon.descriptors import wait_for_free_descriptors
from hnstream.daemon.memory import schedule_collection
from hnstream.daemon.pool_worker import OpenPool
from hnstream.errors import FatalError
from hnstream.kafka.result_sink import ResultSink
from hnstream.kafka.source import KafkaSource
from hnstream.redis.config import PublisherConfig
from hnstream.redis.idle import IdleMonitor
from hnstream.redis.pool_keys import check_pool_keys
from hnstream.redis.publisher import Publisher
from hnstream.runtime.clock import Clock
from hnstream.runtime.health import PoolHealth
from hnstream.runtime.pool_runtime import BackgroundLoop, PoolRuntime
from hnstream.runtime.solver_throttle import SolverThrottle
from hnstream.runtime.tasks import cancel_tasks, run_in_daemon_thread
from hnstream.storage.data_directory import get_journal_path
from hnstream.storage.journal import Journal

_DESCRIPTOR_TIMEOUT_SECONDS = 10.0
_RECOVERY_TIMEOUT_SECONDS = 15.0
_RECOVERY_POLL_SECONDS = 0.1
# More than one, so that a pool that waits for Kafka or Redis does not delay the others.
_MAX_CONCURRENT_OPENINGS = 4

log = logging.getLogger(__name__)


class PoolOpener:
    def __init__(
        self,
        config: DaemonConfig,
        publisher_config: PublisherConfig | None,
        ownership: OwnershipManager | None,
        clock: Clock,
    ) -> None:
        self._config, self._publisher_config = config, publisher_config
        self._ownership, self._clock = ownership, clock
        self._throttle, self._idle_monitor = SolverThrottle(clock), IdleMonitor()
        self._opening_slots = asyncio.Semaphore(_MAX_CONCURRENT_OPENINGS)
        self._load_lock = asyncio.Lock()  # Loading takes as much memory as solving.

    @asynccontextmanager
    async def open_pool(self, name: str, *, is_retry: bool) -> AsyncIterator[OpenPool]:
        """The end of any task is reported to the pool's `health` as a failure."""
        deadline = time.monotonic() + (0 if is_retry else _DESCRIPTOR_TIMEOUT_SECONDS)
        async with self._opening_slots:
            await wait_for_free_descriptors(deadline)
            journal, runtime, load_seconds = await self._load_pool(name, is_retry)
        async with AsyncExitStack() as stack:
            stack.callback(schedule_collection, weakref.ref(runtime))
            stack.push_async_callback(runtime.close)
            sink = await self._create_sink(runtime, journal)
            source, publisher = self._create_source(runtime, journal), None
            if self._publisher_config and runtime.outbox:
                publisher = Publisher(
                    self._publisher_config, runtime, journal, self._idle_monitor, self._clock
                )
            loops: list[BackgroundLoop] = [_run_source(source, runtime)] if source else []
            loops += [publisher.run()] if publisher else []
            loops += [_run_sink(sink, runtime)] if sink else []
            loops += runtime.create_background_loops()
            tasks = [_start_task(loop, runtime.health) for loop in loops]
            stack.push_async_callback(cancel_tasks, tasks)
            if sink:
                stack.push_async_callback(self._stop_sink, sink, runtime.health)
            log.info("opened with %d games", runtime.queries.ledger.active_game_count)
            yield OpenPool(runtime, source, load_seconds)

    async def _load_pool(self, name: str, is_retry: bool) -> tuple[Journal, PoolRuntime, float]:
        if self._ownership:
            journal, options = await self._ownership.take_over_pool(name)
        else:
            path = get_journal_path(self._config.data_directory, name)
            journal, options = await run_in_daemon_thread(Journal, path), self._config.pool_options
        try:
            if is_retry and self._publisher_config:
                # Otherwise a pool with another writer's keys would open briefly at every retry.
                await check_pool_keys(self._publisher_config, name, journal.id)
            create_runtime = partial(PoolRuntime, has_publisher=bool(self._publisher_config))
            async with self._load_lock:
                start_time = self._clock.get_time()
                runtime = await run_in_daemon_thread(
                    create_runtime, journal, options, self._throttle, self._clock
                )
                return journal, runtime, self._clock.get_time() - start_time
        except Exception:
            await run_in_daemon_thread(journal.close)
            raise

    def _create_source(self, runtime: PoolRuntime, journal: Journal) -> KafkaSource | None:
        if not (config := self._config.source) or runtime.name not in config.topics:
            return None
        return KafkaSource(config, journal, runtime.pipeline, runtime.health, runtime.statistics)

    async def _create_sink(self, runtime: PoolRuntime, journal: Journal) -> ResultSink | None:
        if not (config := self._config.sink):
            return None
        sink = await run_in_daemon_thread(ResultSink, config, journal, runtime.results)
        runtime.health.sink = sink.health
        return sink

    async def _stop_sink(self, sink: ResultSink, health: PoolHealth) -> None:
        """In a group, the sink's last checkpoint would block until a broker answers."""
        if not (self._ownership and "kafka" in health.errors):
            await sink.stop()


async def _run_source(source: KafkaSource, runtime: PoolRuntime) -> None:
    """After a restore, let Redis supply its operations first: a game's labels may need a void."""
    await _wait_for_recovery(runtime, _RECOVERY_TIMEOUT_SECONDS)
    await source.run()


async def _run_sink(sink: ResultSink, runtime: PoolRuntime) -> None:
    """After a restore, send no id that a later erasure in Redis removes."""
    await _wait_for_recovery(runtime, math.inf)
    await sink.run()


async def _wait_for_recovery(runtime: PoolRuntime, timeout_seconds: float) -> None:
    deadline = time.monotonic() + timeout_seconds
    while runtime.pipeline.may_lack_erasures and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(_RECOVERY_POLL_SECONDS)


def _start_task(loop: BackgroundLoop, health: PoolHealth) -> asyncio.Task[None]:
    def report_end(task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if not isinstance(error, Exception):  # A library can raise a spurious CancelledError.
            error = FatalError("a background task ended unexpectedly")
        health.report_failure(error)

    task = asyncio.create_task(loop)
    task.add_done_callback(report_end)
    return task
