"""Turn fetched records into messages, and retry those on which a custom decoder fails transiently.

A retry seeks back to the record and pauses its partition. So the stored offset never passes that
record, and the other partitions continue. A record that keeps failing is deferred to a replay.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, Self

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from hnstream.history.ordering import RecordOrigin
from hnstream.kafka.config import NATIVE_FORMAT_HEADER
from hnstream.messages.custom_decoder import CustomDecoder, RetryableError, apply_decoder
from hnstream.messages.schema import BadMessage, Message
from hnstream.runtime.batching import decode_records
from hnstream.runtime.health import Dependency, PoolHealth
from hnstream.runtime.pipeline import IngestRequest
from hnstream.runtime.statistics import PoolStatistics
from hnstream.runtime.tasks import run_in_daemon_thread
from hnstream.storage.journal import Checkpoints

_MIN_RETRY_SECONDS = 0.1
_MAX_RETRY_SECONDS = 5.0
_BLOCKED_DECODER_SECONDS = 10.0
_DEFERRAL_SECONDS = 300.0

type _Outputs = list[list[Message | BadMessage]]

log = logging.getLogger(__name__)


class DecodedRecords(NamedTuple):
    messages: Sequence[Message | BadMessage]
    records: Sequence[ConsumerRecord]
    """For each message, the record that it came from."""

    def build_request(
        self, append_times: Sequence[float], checkpoints: Checkpoints, *, is_replayed: bool
    ) -> IngestRequest:
        """A timestamp that is later than its record's entry in `append_times` is not used."""
        records = self.records

        def get_origin(index: int) -> RecordOrigin:
            record = records[index]
            return RecordOrigin(record.topic, record.partition, record.offset, is_replayed)

        return IngestRequest(
            self.messages,
            [
                min(record.timestamp / 1000, append_time) if record.timestamp > 0 else append_time
                for record, append_time in zip(records, append_times, strict=True)
            ],
            lambda index: _describe_record(records[index]),
            checkpoints,
            get_origin=get_origin,
            append_times=append_times,
        )


class _Retry(NamedTuple):
    offset: int
    first_failure_time: float
    delay_seconds: float
    message: str
    timer: asyncio.TimerHandle


class RecordDecoder:
    """A context manager that serves one consumer, and reports its errors as `dependency`."""

    def __init__(
        self,
        consumer: AIOKafkaConsumer,
        decoder: CustomDecoder | None,
        health: PoolHealth,
        dependency: Dependency,
        statistics: PoolStatistics,
        defer_record: Callable[[ConsumerRecord], Awaitable[None]] | None = None,
    ) -> None:
        """`defer_record` must store the record's offset, because the consumer then passes it."""
        self._consumer, self._decoder, self._statistics = consumer, decoder, statistics
        self._health, self._dependency = health, dependency
        self._defer_record = defer_record
        self._retries: dict[int, _Retry] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for retry in self._retries.values():
            retry.timer.cancel()
        self._health.clear_error(self._dependency)

    async def decode_records(self, records: list[ConsumerRecord]) -> tuple[DecodedRecords, int]:
        """Decode a prefix of `records`, and also return its length. The rest is fetched again."""
        if self._decoder is None or not records:
            messages = await decode_records([record.value for record in records])
            return DecodedRecords(messages, records), len(records)
        outputs: _Outputs = []
        deferred_count = 0
        try:
            await self._run_decoder(self._decoder, records, outputs)
        except RetryableError as error:
            if self._defer_record and self._is_overdue(failed := records[len(outputs)]):
                await self._defer_record(failed)
                log.warning("%s; deferring %s to a replay", error, _describe_record(failed))
                outputs.append([])
                deferred_count = 1
            else:
                self._schedule_retry(records[len(outputs)], str(error))
            self._seek_to_first(records[len(outputs) :])
        for record in records[: len(outputs)] if self._retries else ():
            if (retry := self._retries.get(record.partition)) and record.offset >= retry.offset:
                del self._retries[record.partition]
        if self._retries:
            self._health.report_error(self._dependency, self._retries[min(self._retries)].message)
        elif self._health.clear_error(self._dependency) and not deferred_count:
            log.info("the decoder has recovered")
        self._statistics.skipped_count += outputs.count([]) - deferred_count
        origins = [record for record, output in zip(records, outputs, strict=False) for _ in output]
        return DecodedRecords([*output for output in outputs], origins), len(outputs)

    async def _run_decoder(
        self, decoder: CustomDecoder, records: list[ConsumerRecord], outputs: _Outputs
    ) -> None:
        """Append to `outputs` in a thread, because a decoder may block on a schema registry."""

        def decode_in_order() -> None:
            for record in records:
                function = bytes if NATIVE_FORMAT_HEADER in record.headers else decoder
                outputs.append(apply_decoder(function, record.value, can_retry=True))

        task, last_count = asyncio.create_task(run_in_daemon_thread(decode_in_order)), 0
        try:
            while not (await asyncio.wait([task], timeout=_BLOCKED_DECODER_SECONDS))[0]:
                if (count := len(outputs)) == last_count < len(records):
                    message = f"the decoder has not returned for {_describe_record(records[count])}"
                    if self._health.report_error(self._dependency, message):
                        log.warning("%s", message)
                last_count = count
            task.result()
        finally:
            task.cancel()

    def _find_retry(self, record: ConsumerRecord) -> _Retry | None:
        retry = self._retries.get(record.partition)
        return retry if retry and retry.offset == record.offset else None

    def _is_overdue(self, record: ConsumerRecord) -> bool:
        retry = self._find_retry(record)
        return retry is not None and time.monotonic() > retry.first_failure_time + _DEFERRAL_SECONDS

    def _seek_to_first(self, records: list[ConsumerRecord]) -> None:
        """Make the consumer fetch `records` again."""
        for record in {record.partition: record for record in reversed(records)}.values():
            self._consumer.seek(TopicPartition(record.topic, record.partition), record.offset)

    def _schedule_retry(self, failed: ConsumerRecord, cause: str) -> None:
        consumer, message = self._consumer, f"{cause}; retrying {_describe_record(failed)}"
        if previous := self._find_retry(failed):
            first_failure_time = previous.first_failure_time
            delay_seconds = min(2 * previous.delay_seconds, _MAX_RETRY_SECONDS)
        else:
            first_failure_time, delay_seconds = time.monotonic(), _MIN_RETRY_SECONDS
            log.warning("%s", message)
        consumer.pause(partition := TopicPartition(failed.topic, failed.partition))
        timer = asyncio.get_running_loop().call_later(delay_seconds, consumer.resume, partition)
        self._retries[failed.partition] = _Retry(
            failed.offset, first_failure_time, delay_seconds, message, timer
        )


def _describe_record(record: ConsumerRecord) -> str:
    return f"{record.topic}[{record.partition}]@{record.offset}"
