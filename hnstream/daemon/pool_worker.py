"""Keep one pool open. An error closes that pool only, which is opened again after a backoff."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from hnstream.daemon.logs import current_pool_name
from hnstream.errors import FatalError, OwnershipLostError
from hnstream.kafka.source import KafkaSource
from hnstream.runtime.clock import Clock
from hnstream.runtime.pool_runtime import PoolRuntime
from hnstream.runtime.tasks import cancel_tasks, wait_for_event

_MIN_BACKOFF_SECONDS = 1.0
_MAX_BACKOFF_SECONDS = 15.0
# A large pool that keeps failing spends at most a third of its time loading.
_BACKOFF_TO_LOAD_RATIO = 2.0
_BACKOFF_RESET_SECONDS = 60.0

log = logging.getLogger(__name__)


class OpenPool(NamedTuple):
    runtime: PoolRuntime
    source: KafkaSource | None
    load_seconds: float


class PoolFailure(NamedTuple):
    """It holds no exception, whose traceback would keep the closed pool in memory."""

    message: str
    is_local: bool
    """Whether another member of a group might be able to serve the pool."""


class OpenPoolFunction(Protocol):
    def __call__(self, name: str, *, is_retry: bool) -> AbstractAsyncContextManager[OpenPool]: ...


class PoolWorker:
    def __init__(
        self,
        name: str,
        open_pool: OpenPoolFunction,
        on_failure: Callable[[PoolWorker, PoolFailure], None],
        clock: Clock,
    ) -> None:
        self.name = name
        self.pool: OpenPool | None = None
        """None while the pool is closed."""
        self.failure: PoolFailure | None = None
        """Why the pool is closed. It is kept until a retry succeeds."""
        self.failure_count = 0
        self._open_pool, self._on_failure, self._clock = open_pool, on_failure, clock
        self._task: asyncio.Task[None] | None = None
        self._has_attempted, self._must_stop = asyncio.Event(), asyncio.Event()
        self._is_opening = False

    def start(self) -> None:
        self._has_attempted.clear()
        self._must_stop.clear()
        with current_pool_name.set(self.name):  # The pool's tasks inherit this context.
            self._task = asyncio.create_task(self._run())

    async def wait_for_first_attempt(self) -> None:
        """Return once the pool has opened or failed to open."""
        await self._has_attempted.wait()

    async def stop(self, *, abandon_load: bool = False) -> None:
        """Close the pool. `abandon_load` leaves a loading thread running, for a process's exit."""
        if not (task := self._task):
            return
        self._must_stop.set()
        if self.pool:
            self.pool.runtime.health.report_failure(FatalError("the pool is closing"))
        if self._is_opening and abandon_load:
            await cancel_tasks([task])
        await asyncio.wait([task])
        self._task = self.failure = None
        self._has_attempted.set()

    async def _run(self) -> None:
        backoff_seconds = _MIN_BACKOFF_SECONDS
        while not self._must_stop.is_set():
            load_seconds, open_seconds = await self._serve_until_failure()
            if open_seconds > _BACKOFF_RESET_SECONDS:
                backoff_seconds, load_seconds = _MIN_BACKOFF_SECONDS, 0.0
            delay_seconds = max(backoff_seconds, _BACKOFF_TO_LOAD_RATIO * load_seconds)
            backoff_seconds = min(2 * backoff_seconds, _MAX_BACKOFF_SECONDS)
            await wait_for_event(self._must_stop, delay_seconds)

    async def _serve_until_failure(self) -> tuple[float, float]:
        """Return for how many seconds the pool was loading, and for how many it was open."""
        load_seconds = open_seconds = 0.0
        self._is_opening = True
        try:
            async with self._open_pool(self.name, is_retry=self.failure is not None) as pool:
                load_seconds, open_time = pool.load_seconds, self._clock.get_time()
                await self._serve_pool(pool)
                open_seconds = self._clock.get_time() - open_time
        except Exception as error:
            self._record_failure(error)
        self._is_opening = False
        return load_seconds, open_seconds

    async def _serve_pool(self, pool: OpenPool) -> None:
        self.pool, self.failure, self._is_opening = pool, None, False
        self._has_attempted.set()
        try:
            if not self._must_stop.is_set():
                await pool.runtime.health.watch_for_failure()
        except Exception as error:
            self._record_failure(error)  # Before the pool closes, which can take long.
        finally:
            self.pool = None

    def _record_failure(self, error: Exception) -> None:
        if self._must_stop.is_set():
            return
        # /readyz needs no token, and the text of an unexpected error might contain a player id.
        is_expected = isinstance(error, FatalError | OSError)
        message = str(error) if is_expected else f"internal error: {type(error).__name__}"
        if not self.failure or self.failure.message != message:
            exc_info = None if is_expected else error
            log.error("the pool is closed, and will be retried: %s", message, exc_info=exc_info)
        self.failure = PoolFailure(message, is_local=not isinstance(error, OwnershipLostError))
        self.failure_count += 1
        self._has_attempted.set()
        self._on_failure(self, self.failure)
