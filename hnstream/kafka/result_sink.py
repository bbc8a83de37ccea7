"""Copy a pool's results to a Kafka topic, each exactly once.

The topic itself records how far the copy is. A new producer first fences the previous one, and then
reads the last committed sequence number from the topic. An occasional checkpoint in the journal
bounds that read. It needs no consumer group, whose offsets would expire.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec
from aiokafka.errors import MessageSizeTooLargeError, RecordListTooLargeError
from msgspec.structs import replace

from hnstream.errors import FatalError
from hnstream.kafka.compat import describe_error
from hnstream.kafka.config import SinkConfig
from hnstream.kafka.result_records import ResultRecord, encode_results
from hnstream.kafka.sink_connection import SinkConnection, open_connection
from hnstream.runtime.health import SinkHealth
from hnstream.runtime.result_log import ResultLog
from hnstream.storage.journal import Journal
from hnstream.storage.journal_format import MetadataKey

_CHECKPOINT_INTERVAL_SECONDS = 60.0
_CHECKPOINT_INTERVAL_RECORDS = 100_000
_RESULTS_PER_PAGE = 500
_MAX_TRANSACTION_BYTES = 2**23
_MAX_VALUE_BYTES = 1_000_000  # With its key and headers, it fits the default max.message.bytes.
_MIN_VALUE_BYTES = 256
_MAX_BATCH_BYTES = 2**18
_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.25, 5.0
_MIN_REPORTED_BACKOFF_SECONDS = 1.0
_STOP_TIMEOUT_SECONDS = 2.0

log = logging.getLogger(__name__)


class SinkCheckpoint(msgspec.Struct, frozen=True):
    log_id: str
    """Identifies one numbering of results. It changes when sequence numbers are used again."""
    sequence: int = 0
    """Every result up to this one is committed."""
    offsets: dict[int, int] = {}
    """By partition. No result after `sequence` is before these. Empty until the topic is found."""
    max_sequence: int | None = None
    """The journal's last result when the pool opened, until that is compared with the topic."""


class ResultSink:
    def __init__(self, config: SinkConfig, journal: Journal, results: ResultLog) -> None:
        """Blocks. Call it before the pool ingests anything. Raises FatalError."""
        self._config, self._journal, self._results = config, journal, results
        self._topic = config.format_topic(journal.pool_name)
        self._checkpoint_key = MetadataKey.RESULTS_CHECKPOINT.format(topic=self._topic)
        stored = journal.read_metadata(self._checkpoint_key) or {"log_id": secrets.token_hex(8)}
        self._checkpoint = msgspec.convert(stored, SinkCheckpoint)
        if self._checkpoint.offsets and self._checkpoint.max_sequence is None:
            # Once a restored journal has grown past the topic, only this shows that they differ.
            self._write_checkpoint(replace(self._checkpoint, max_sequence=results.last_sequence))
        self.health = SinkHealth(self._topic, self._checkpoint.sequence, "not connected yet")
        self._max_value_bytes = _MAX_VALUE_BYTES
        self._backoff_seconds = 0.0
        self._write_lock = asyncio.Lock()

    async def run(self) -> None:
        """Never returns. It retries after any error, except for the journal's FatalError."""
        if conflict := self._config.find_conflict(self._journal.pool_name):
            self._report_error(conflict)
            await asyncio.Future()
        transactional_id = f"{self._topic}.{self._journal.pool_name}.{self._journal.id}"
        while True:
            batch_bytes = min(self._max_value_bytes, _MAX_BATCH_BYTES)
            try:
                async with open_connection(
                    self._config.broker, self._topic, transactional_id, batch_bytes
                ) as connection:
                    await self._recover_position(connection)
                    await self._send_forever(connection)
            except FatalError:
                raise
            except Exception as error:  # After an error, aiokafka's producer fails assertions.
                await self._handle_error(error)

    async def stop(self) -> None:
        """Finish the open transaction and store the position. The caller then cancels `run`."""
        with suppress(TimeoutError, FatalError):
            await asyncio.wait_for(self._write_lock.acquire(), _STOP_TIMEOUT_SECONDS)
            if not self.health.error:
                await self._save_checkpoint(
                    replace(self._checkpoint, sequence=self.health.sent_sequence)
                )

    async def _recover_position(self, connection: SinkConnection) -> None:
        log_id, sequence, offsets, max_sequence = msgspec.structs.astuple(self._checkpoint)
        end_offsets = await connection.fetch_end_offsets(may_create_topic=not offsets)
        if offsets:
            found_sequence = await connection.find_last_sequence(log_id, offsets, end_offsets)
            sequence = max(self.health.sent_sequence, found_sequence)
        if max_sequence is not None and sequence > max_sequence:
            log.warning(
                "the topic %s has results up to %d, but the journal was restored to %d. Later "
                "sequence numbers are sent again, with a new hnstream-log header",
                *(self._topic, sequence, max_sequence),
            )
            log_id, sequence = secrets.token_hex(8), max_sequence
        async with self._write_lock:
            await self._save_checkpoint(SinkCheckpoint(log_id, sequence, end_offsets))
            self.health.sent_sequence = sequence

    async def _send_forever(self, connection: SinkConnection) -> None:
        health, checkpoint_time = self.health, time.monotonic() + _CHECKPOINT_INTERVAL_SECONDS
        while True:
            end_offsets = None
            unsaved_count = health.sent_sequence - self._checkpoint.sequence
            if time.monotonic() >= checkpoint_time or unsaved_count >= _CHECKPOINT_INTERVAL_RECORDS:
                # The commit below proves that no other producer has written before these offsets.
                end_offsets = await connection.fetch_end_offsets()
                checkpoint_time = time.monotonic() + _CHECKPOINT_INTERVAL_SECONDS
            async with self._write_lock:
                if health.sent_sequence < self._results.last_sequence:
                    await self._send_transaction(connection)
                if end_offsets:
                    await self._advance_checkpoint(end_offsets)
            if health.error:
                log.info("sending results to the topic %s", self._topic)
            health.error, self._backoff_seconds = None, 0.0
            timeout_seconds = max(checkpoint_time - time.monotonic(), 0)
            await self._results.wait_for_results(health.sent_sequence, timeout_seconds)

    async def _send_transaction(self, connection: SinkConnection) -> None:
        sequence, truncated_count = self.health.sent_sequence, 0
        last_sequence = self._results.last_sequence

        async def read_pages() -> AsyncIterator[list[ResultRecord]]:
            nonlocal sequence, truncated_count
            byte_count = 0
            while sequence < last_sequence and byte_count < _MAX_TRANSACTION_BYTES:
                records = encode_results(
                    await self._results.read_results(sequence, _RESULTS_PER_PAGE),
                    self._journal.pool_name,
                    self._checkpoint.log_id,
                    self._max_value_bytes,
                )
                yield records
                sequence += len(records)
                byte_count += sum(len(record.value) for record in records)
                truncated_count += sum(record.is_truncated for record in records)

        await connection.commit_records(read_pages(), self._checkpoint.offsets)
        self.health.sent_sequence = sequence
        self.health.truncated_count += truncated_count

    async def _advance_checkpoint(self, end_offsets: dict[int, int]) -> None:
        """An idle pool writes one only to skip many records that others sent to its topic."""
        checkpoint, sequence = self._checkpoint, self.health.sent_sequence
        record_count = sum(end_offsets.values()) - sum(checkpoint.offsets.values())
        if sequence > checkpoint.sequence or record_count >= _CHECKPOINT_INTERVAL_RECORDS:
            await self._save_checkpoint(replace(checkpoint, sequence=sequence, offsets=end_offsets))

    async def _save_checkpoint(self, checkpoint: SinkCheckpoint) -> None:
        if checkpoint != self._checkpoint:
            await asyncio.to_thread(self._write_checkpoint, checkpoint)

    def _write_checkpoint(self, checkpoint: SinkCheckpoint) -> None:
        self._journal.write_metadata(self._checkpoint_key, checkpoint)
        self._checkpoint = checkpoint

    async def _handle_error(self, error: Exception) -> None:
        """The first retries are silent: they replace an expired producer, or await a new topic."""
        is_too_large = isinstance(error, MessageSizeTooLargeError | RecordListTooLargeError)
        if is_too_large and self._max_value_bytes > _MIN_VALUE_BYTES:
            self._max_value_bytes //= 2
            return
        if self._backoff_seconds >= _MIN_REPORTED_BACKOFF_SECONDS:
            self._report_error(describe_error(error) or type(error).__name__)
        await asyncio.sleep(self._backoff_seconds)
        backoff_seconds = max(2 * self._backoff_seconds, _MIN_BACKOFF_SECONDS)
        self._backoff_seconds = min(backoff_seconds, _MAX_BACKOFF_SECONDS)

    def _report_error(self, message: str) -> None:
        if message != self.health.error:
            log.warning("cannot send results to the topic %s: %s", self._topic, message)
        self.health.error = message
