"""The only path by which messages enter a running pool."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np

from hnstream.errors import FatalError
from hnstream.history.admission import AdmissionResult, BatchBuilder
from hnstream.history.batch import Batch, SeasonRecord
from hnstream.history.ordering import RecordOrigin
from hnstream.messages.schema import BadMessage, Message
from hnstream.rating.online_update import BatchUpdate
from hnstream.rating.pool import Pool
from hnstream.rating.scoring import PredictedGames
from hnstream.rating.season_start import SeasonStep, compute_season_step, find_due_season
from hnstream.results.block import ResultBlock
from hnstream.runtime.batching import BatchPlan, plan_batch
from hnstream.runtime.compactor import Compactor
from hnstream.runtime.convergence import ConvergenceTracker
from hnstream.runtime.erasure import WalTruncator, resolve_digests
from hnstream.runtime.health import PoolHealth
from hnstream.runtime.outbox import Outbox
from hnstream.runtime.result_log import ResultLog
from hnstream.runtime.statistics import PoolStatistics
from hnstream.runtime.tasks import wait_for_event
from hnstream.storage.journal import Checkpoints, Journal, Reject
from hnstream.storage.journal_format import MetadataKey
from hnstream.storage.points_store import write_season_points

MAX_BATCH_MESSAGES = 2_000
"""With the limits in `batching`, a batch holds the event loop for tens of milliseconds."""

_MAX_SEASON_WAIT_SECONDS = 60.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class IngestRequest:
    messages: Sequence[Message | BadMessage]
    arrival_times: Sequence[float]
    describe_source: Callable[[int], str]
    """Given a message's index, returns where it came from. It is called only for rejects."""
    checkpoints: Checkpoints = frozendict()
    """The Kafka offsets to commit atomically with the last batch of the messages."""
    get_origin: Callable[[int], RecordOrigin] | None = None
    """Given an operation's index, returns its Kafka record. Any thread may call it."""
    append_times: Sequence[float] | None = None
    """When each message reached Kafka, for the freshness metric. The default is `arrival_times`."""


class _Progress:
    """The part of a request that has been ingested, and its result."""

    def __init__(self, request: IngestRequest) -> None:
        self.request, self.next_index = request, 0
        self.result = AdmissionResult()

    @property
    def is_complete(self) -> bool:
        return self.next_index == len(self.request.messages)

    def add_result(self, result: AdmissionResult, message_count: int) -> None:
        total, offset = self.result, self.next_index
        total.accepted_count += result.accepted_count
        total.duplicate_count += result.duplicate_count
        total.ignored_fields += result.ignored_fields
        total.rejected += [(offset + index, error) for index, error in result.rejected]
        total.game_message_indexes += map(offset.__add__, result.game_message_indexes)
        self.next_index += message_count

    def list_rejects(self, now: float) -> list[Reject]:
        return [
            Reject(now, error.kind, error.reason, error.game_id, self.request.describe_source(i))
            for i, error in self.result.rejected
        ]


class IngestionPipeline:
    def __init__(
        self,
        *,
        pool: Pool,
        journal: Journal,
        lock: asyncio.Lock,
        compactor: Compactor,
        wal_truncator: WalTruncator,
        convergence: ConvergenceTracker,
        outbox: Outbox | None,
        result_log: ResultLog,
        health: PoolHealth,
        statistics: PoolStatistics,
    ) -> None:
        """While `lock` is held no batch is in progress, so memory and the journal agree."""
        self._pool, self._journal, self._lock = pool, journal, lock
        self._compactor, self._wal_truncator = compactor, wal_truncator
        self._convergence, self._outbox = convergence, outbox
        self._health, self._statistics = health, statistics
        self._result_log, self._has_new_season = result_log, asyncio.Event()
        self._may_lack_erasures = bool(outbox and journal.read_metadata(MetadataKey.IS_FROM_BACKUP))

    @property
    def journal_id(self) -> str:
        return self._journal.id

    @property
    def may_lack_erasures(self) -> bool:
        """Whether the pool was restored from a backup, and `reapply_erasures` has yet to run."""
        return self._may_lack_erasures

    async def ingest_batch(self, request: IngestRequest) -> AdmissionResult:
        """Return once the accepted messages are durable and rated. Raises FatalError.

        A request that is too large for one batch is ingested as several.
        """
        progress = _Progress(request)
        while True:
            await self._run_exclusively(partial(self._process_batch, progress))
            if progress.is_complete:
                return progress.result

    async def reapply_erasures(self, id_hashes: Mapping[bytes, int | None]) -> None:
        """Erase the player with each digest in `id_hashes`, unless the journal has done so."""
        ledger = self._pool.ledger
        is_missing = ledger.players.find_numbers(list(id_hashes)) < 0
        missing_digests = dict(compress(id_hashes.items(), is_missing))

        async def erase_players() -> None:
            # The lock keeps the ledger constant while the thread reads it.
            erasures = await asyncio.to_thread(
                resolve_digests, missing_digests, ledger, self._journal
            )
            request = IngestRequest(erasures, [time.time()] * len(erasures), lambda _: "Redis")
            progress = _Progress(request)
            while not progress.is_complete:
                await self._process_batch(progress)

        if missing_digests:
            await self._run_exclusively(erase_players)
            log.warning("reapplied %d erasures that the journal lacked", len(missing_digests))
        if self._may_lack_erasures:
            await asyncio.to_thread(self._journal.write_metadata, MetadataKey.IS_FROM_BACKUP, False)
            self._may_lack_erasures = False

    async def run_season_timer(self) -> None:
        """Start each season on time, even if no message arrives."""
        while True:
            self._has_new_season.clear()
            now, start_times = time.time(), self._pool.ledger.seasons.values()
            next_start = min((start for start in start_times if start > now), default=math.inf)
            if find_due_season(self._pool, now) is not None:
                await self._run_exclusively(self._start_seasons)
            # The wall clock may be stepped, so a long wait is made in parts.
            timeout_seconds = min(next_start - time.time(), _MAX_SEASON_WAIT_SECONDS)
            await wait_for_event(self._has_new_season, max(timeout_seconds, 0))

    async def stop(self) -> None:
        """Wait for the batch in progress, and reject all later ones."""
        async with self._lock:
            self._health.report_failure(self._health.failure or FatalError("the pool is closing"))
            self._compactor.stop()

    async def _run_exclusively(self, process: Callable[[], Awaitable[None]]) -> None:
        """Cancellation does not interrupt `process`: memory would then lag behind the journal."""

        async def run_locked() -> None:
            async with self._lock:
                if failure := self._health.failure:
                    raise failure if isinstance(failure, FatalError) else FatalError(str(failure))
                await process()

        await self._compactor.wait_for_capacity()
        task = asyncio.create_task(run_locked())
        # Mark any exception as retrieved. If the caller was cancelled, `health` still has it.
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        await asyncio.wait([task])
        task.result()

    async def _process_batch(self, progress: _Progress) -> None:
        await self._start_seasons()
        pool, ledger, now = self._pool, self._pool.ledger, time.time()
        request, start = progress.request, progress.next_index
        plan = plan_batch(request.messages, start, MAX_BATCH_MESSAGES, pool)
        span = plan.span

        # The step numbers are those of docs/architecture.md.
        # 3. Admit. Nothing has changed yet, so a crash here loses nothing.
        result, batch = await self._admit_batch(request, plan, now)
        progress.add_result(result, span.stop - start)
        rejects = progress.list_rejects(now) if progress.is_complete else []
        checkpoints: Checkpoints = request.checkpoints if progress.is_complete else {}
        erased_players, known_player_count = batch.erased_players, len(ledger.players)
        erased_ids = ledger.players.get_ids(p for p in erased_players if p < known_player_count)
        await self._reserve_memory(batch)
        with self._report_failures():
            # 4. Update. Results are committed with their games, so this comes first, but it stays
            #    hidden because only durable games may be visible.
            update = BatchUpdate(pool, batch)
            update.rate_games(is_visible=False)

            # 5. Commit. The rejects and the offsets are in the request's last commit, so a crash
            #    neither skips a game nor stores a reject twice.
            start_time = time.perf_counter()
            results = await asyncio.to_thread(self._commit_batch, update, rejects, checkpoints)
            self._statistics.commit_durations.observe(time.perf_counter() - start_time)

            # 6. Install.
            update.install(results)
            self._result_log.announce_results()

        # 7. Enqueue for the publisher and the solver. A crash loses nothing here either, because
        #    startup always solves and reconciles.
        if result.accepted_count:
            self._convergence.mark_changed()
            message_times = (request.append_times or request.arrival_times)[span]
            arrival_times = np.array(message_times)[result.game_message_indexes]
            if self._outbox:
                players = np.concatenate([batch.list_affected_players(), results.entries["player"]])
                self._outbox.add_changes(players, erased_ids, arrival_times)
            else:
                self._statistics.record_freshness(arrival_times)
            await asyncio.sleep(0)  # Redis can process the write while the statistics are updated.

        predicted = PredictedGames.from_batch(pool, update.predictions)
        self._statistics.record_batch(predicted, result.duplicate_count, rejects)
        self._statistics.ignored_field_counts.update(result.ignored_fields)
        if rejects:
            self._log_rejects(rejects)
        if erased_players:
            await self._wal_truncator.truncate_wal()
        if any(type(record) is SeasonRecord for record in batch.operations):
            self._has_new_season.set()
            await self._start_seasons()

    async def _admit_batch(
        self, request: IngestRequest, plan: BatchPlan, now: float
    ) -> tuple[AdmissionResult, Batch]:
        """Disk reads and slow batches use a thread, while the lock keeps the ledger constant."""
        ledger, (span, needs_thread) = self._pool.ledger, plan
        builder, messages = BatchBuilder(ledger), request.messages[span]
        get_origin = request.get_origin
        get_batch_origin = (lambda index: get_origin(span.start + index)) if get_origin else None

        def admit_messages() -> tuple[AdmissionResult, Batch]:
            arrival_times = request.arrival_times[span]
            result = builder.admit_messages(messages, now, arrival_times, get_batch_origin)
            return result, builder.build_batch()

        if not needs_thread and ledger.prefix.game_count:
            needs_thread = await asyncio.to_thread(builder.look_up_compacted_games, messages)
        # With a thread for every batch, contention for the GIL costs a quarter of the throughput.
        return await asyncio.to_thread(admit_messages) if needs_thread else admit_messages()

    async def _reserve_memory(self, batch: Batch) -> None:
        """Grow the history in a thread, because copying a column would stall the event loop."""
        columns, end = (*self._pool.ledger.columns, *self._pool.columns), batch.history.end
        for column, count in zip(columns, (*end, end.team, end.team, end.participant), strict=True):
            if not column.has_capacity(size := len(column) + count):
                await asyncio.to_thread(column.reserve_capacity, size)

    def _commit_batch(
        self, update: BatchUpdate, rejects: list[Reject], checkpoints: Checkpoints
    ) -> ResultBlock:
        results = update.compute_results()
        self._journal.commit_batch(update.batch, rejects, checkpoints, results)
        return results

    async def _start_seasons(self) -> None:
        """Commit the results of each season that is due, before any further message."""
        while (name := find_due_season(self._pool, now := time.time())) is not None:
            with self._report_failures():
                step = await asyncio.to_thread(self._commit_season_step, name, now)
                step.install(self._pool)
            self._result_log.announce_results()
            self._convergence.mark_changed()
            if self._outbox:
                self._outbox.add_changes(step.results.entries["player"], [], np.empty(0))

    def _commit_season_step(self, name: str, now: float) -> SeasonStep:
        step = compute_season_step(self._pool, name, now)
        for ended_season in step.season_points:
            write_season_points(self._journal, ended_season, self._pool.points)
        self._journal.commit_batch(Batch(), [], {}, step.results)
        return step

    @contextmanager
    def _report_failures(self) -> Iterator[None]:
        """After an error, memory may differ from the journal, so the pool must be loaded again."""
        try:
            yield
        except Exception as error:
            self._health.report_failure(error)
            raise

    def _log_rejects(self, rejects: list[Reject]) -> None:
        log.warning(
            "rejected %d messages; the first, from %s: %r",
            len(rejects),
            rejects[0].source,
            rejects[0].reason,
            extra={"pool": self._journal.pool_name},
        )
