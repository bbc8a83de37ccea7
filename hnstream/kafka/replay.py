"""Read part of a topic again, to recover the messages that the first read rejected.

A second consumer does this, so new games are not delayed. Its progress is stored in the journal's
metadata, so a replay continues after a restart or a failover.
"""

import asyncio
import logging
import time
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from hnstream.errors import FatalError
from hnstream.kafka.compat import describe_error
from hnstream.kafka.config import StartPosition
from hnstream.kafka.consumers import (
    CONNECTION_ERRORS,
    ConsumerFactory,
    find_start_offsets,
    list_partitions,
)
from hnstream.kafka.decoding import RecordDecoder
from hnstream.kafka.fetching import fetch_records
from hnstream.kafka.offsets import build_gap_request
from hnstream.messages.custom_decoder import CustomDecoder
from hnstream.runtime.health import PoolHealth
from hnstream.runtime.pipeline import IngestionPipeline
from hnstream.runtime.statistics import PoolStatistics
from hnstream.storage.journal import Journal
from hnstream.storage.journal_format import MetadataKey

# A duplicate costs four times as much as a new game, and new games wait for each batch.
_MAX_BATCH_RECORDS = 250
_POLL_SECONDS = 1.0
_SAVE_INTERVAL_SECONDS = 1.0

log = logging.getLogger(__name__)


class _OffsetRange(NamedTuple):
    next_offset: int
    end_offset: int


class TopicReplayer:
    def __init__(
        self,
        consumers: ConsumerFactory,
        decoder: CustomDecoder | None,
        journal: Journal,
        pipeline: IngestionPipeline,
        health: PoolHealth,
        statistics: PoolStatistics,
    ) -> None:
        self._consumers, self._topic, self._decoder = consumers, consumers.topic, decoder
        self._journal, self._pipeline = journal, pipeline
        self._health, self._statistics = health, statistics
        self._key = MetadataKey.REPLAY_RANGES.format(topic=self._topic)
        stored = journal.read_metadata(self._key) or {}
        # By partition. A request replaces this dict, which makes `run` start a new consumer.
        self._ranges = {number: _OffsetRange(*offsets) for number, offsets in stored.items()}
        self._save_lock, self._is_requested = asyncio.Lock(), asyncio.Event()
        self._report_lag()

    async def request_replay(self, start: StartPosition) -> int:
        """Store the request, and return how many offsets remain to be replayed.

        It extends any replay in progress. Raises FatalError.
        """
        try:
            async with self._consumers.open_consumer() as consumer:
                partitions = list_partitions(consumer, self._topic)
                start_offsets = await find_start_offsets(consumer, partitions, start)
        except CONNECTION_ERRORS as error:
            raise FatalError(f"cannot read Kafka: {describe_error(error)}") from None
        checkpoints = await asyncio.to_thread(self._journal.read_checkpoints, self._topic)
        await self._add_ranges(
            {
                number: _OffsetRange(offset, end)
                for (_, number), offset in start_offsets.items()
                if number in checkpoints and offset < (end := checkpoints[number].next_offset)
            }
        )
        log.info("replaying %d offsets of the topic %s", self._health.replay_lag, self._topic)
        return self._health.replay_lag

    async def defer_record(self, record: ConsumerRecord) -> None:
        await self._add_ranges({record.partition: _OffsetRange(record.offset, record.offset + 1)})

    async def run(self) -> None:
        """Never returns."""
        while True:
            self._is_requested.clear()
            while self._ranges:
                await self._consumers.run_consumer(self._read_ranges, self._health, "replay")
            await self._is_requested.wait()

    async def _add_ranges(self, added: dict[int, _OffsetRange]) -> None:
        async with self._save_lock:
            ranges = dict(self._ranges)
            for number, new in added.items():
                old = ranges.get(number, new)
                ranges[number] = _OffsetRange(
                    min(old.next_offset, new.next_offset), max(old.end_offset, new.end_offset)
                )
            await asyncio.to_thread(self._journal.write_metadata, self._key, ranges)
            self._ranges = ranges
        self._report_lag()
        self._is_requested.set()

    async def _read_ranges(self, consumer: AIOKafkaConsumer) -> None:
        ranges = self._ranges
        consumer.assign([TopicPartition(self._topic, number) for number in ranges])
        await self._seek_partitions(consumer, ranges)
        self._health.clear_error("replay")
        next_save_time = time.monotonic() + _SAVE_INTERVAL_SECONDS
        with RecordDecoder(
            consumer, self._decoder, self._health, "replay", self._statistics
        ) as decoder:
            while ranges and ranges is self._ranges:
                await self._ingest_next_batch(consumer, decoder, ranges)
                if time.monotonic() > next_save_time:
                    await self._save_progress()
                    next_save_time = time.monotonic() + _SAVE_INTERVAL_SECONDS
        await self._save_progress()
        if not self._ranges:
            log.info("the replay of the topic %s is complete", self._topic)

    async def _seek_partitions(
        self, consumer: AIOKafkaConsumer, ranges: dict[int, _OffsetRange]
    ) -> None:
        """Limit `ranges` to the offsets that the topic still has, and seek to them."""
        partitions = list_partitions(consumer, self._topic)
        beginning_offsets = await consumer.beginning_offsets(partitions)
        end_offsets = await consumer.end_offsets(partitions)
        for number, (next_offset, end_offset) in list(ranges.items()):
            partition = TopicPartition(self._topic, number)
            ranges[number] = _OffsetRange(
                max(next_offset, beginning_offsets.get(partition, 0)),
                min(end_offset, end_offsets.get(partition, 0)),
            )
            consumer.seek(partition, ranges[number].next_offset)
            if next_offset < (kept_offset := min(ranges[number].next_offset, end_offset)):
                reason = f"offsets {next_offset} to {kept_offset - 1} were deleted during a replay"
                await self._pipeline.ingest_batch(build_gap_request(self._topic, [number], reason))
        await self._advance_ranges(consumer, ranges)

    async def _ingest_next_batch(
        self, consumer: AIOKafkaConsumer, decoder: RecordDecoder, ranges: dict[int, _OffsetRange]
    ) -> None:
        if not (fetched := await fetch_records(consumer, _POLL_SECONDS, _MAX_BATCH_RECORDS)):
            # This raises if the broker or the topic is gone, which a fetch does not report.
            await consumer.end_offsets(list_partitions(consumer, self._topic))
        records = [
            record
            for (_, number), partition_records in fetched.items()
            for record in partition_records
            if number in ranges and record.offset < ranges[number].end_offset
        ]
        decoded, _ = await decoder.decode_records(records)
        if decoded.messages:
            append_times = [time.time()] * len(decoded.messages)
            request = decoded.build_request(append_times, {}, is_replayed=True)
            await self._pipeline.ingest_batch(request)
        await self._advance_ranges(consumer, ranges)

    async def _advance_ranges(
        self, consumer: AIOKafkaConsumer, ranges: dict[int, _OffsetRange]
    ) -> None:
        for number, (_, end_offset) in list(ranges.items()):
            partition = TopicPartition(self._topic, number)
            if (position := await consumer.position(partition)) < end_offset:
                ranges[number] = _OffsetRange(position, end_offset)
            else:
                del ranges[number]
                consumer.pause(partition)
        self._report_lag()

    async def _save_progress(self) -> None:
        async with self._save_lock:
            await asyncio.to_thread(self._journal.write_metadata, self._key, dict(self._ranges))

    def _report_lag(self) -> None:
        self._health.replay_lag = sum(end - start for start, end in self._ranges.values())
