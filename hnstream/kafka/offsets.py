"""Track a pool's position in its topic, and detect deleted records and a recreated topic.

Offsets are stored in the pool's journal, and not in a consumer group. Reading a record twice is
safe, because a known game is a duplicate.
"""

import asyncio
import dataclasses
import time
import zlib
from collections.abc import Mapping
from typing import NoReturn

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from hnstream.kafka.config import StartPosition
from hnstream.kafka.consumers import (
    ConsumerFactory,
    Offsets,
    ReconnectError,
    find_start_offsets,
    list_partitions,
)
from hnstream.messages.schema import BadMessage
from hnstream.runtime.pipeline import IngestionPipeline, IngestRequest
from hnstream.storage.journal import Checkpoints, Journal, PartitionCheckpoint
from hnstream.storage.journal_format import MetadataKey

_MAX_CLOCK_SKEW_SECONDS = 60.0


class OffsetTracker:
    """Serves one consumer. Any method may raise ReconnectError."""

    def __init__(
        self,
        consumer: AIOKafkaConsumer,
        consumers: ConsumerFactory,
        journal: Journal,
        pipeline: IngestionPipeline,
    ) -> None:
        self._consumer, self._consumers, self._topic = consumer, consumers, consumers.topic
        self._journal, self._pipeline = journal, pipeline
        self._first_records_key = MetadataKey.FIRST_RECORDS.format(topic=self._topic)
        self._partitions: list[TopicPartition] = []
        self._checkpoints: dict[int, PartitionCheckpoint] = {}
        self.end_offsets: dict[int, int] = {}
        self.end_offsets_time = 0.0
        """When `end_offsets` were requested."""

    async def seek_to_checkpoints(self, start: StartPosition) -> None:
        """Assign every partition to the consumer. A pool with no checkpoints begins at `start`."""
        consumer = self._consumer
        start = await self._resolve_latest_position() if start == "latest" else start
        self._partitions = list_partitions(self._consumer, self._topic)
        self._checkpoints = await asyncio.to_thread(self._journal.read_checkpoints, self._topic)
        if not self._checkpoints:
            start_offsets = await find_start_offsets(consumer, self._partitions, start)
            await self._commit_offsets({p.partition: offset for p, offset in start_offsets.items()})
        await self._fetch_end_offsets()
        await self._check_topic_identity()
        beginning_offsets = await consumer.beginning_offsets(self._partitions)
        await self._skip_deleted_records(beginning_offsets)

        consumer.assign(self._partitions)
        for partition, beginning in beginning_offsets.items():
            checkpoint = self._checkpoints.setdefault(partition.partition, PartitionCheckpoint(0))
            # The last record is fetched again, to verify that this is still the same topic.
            last_offset = checkpoint.last_offset
            can_verify = last_offset is not None and last_offset >= beginning
            consumer.seek(partition, last_offset if can_verify else checkpoint.next_offset)

    async def select_new_records(
        self, fetched: Mapping[TopicPartition, list[ConsumerRecord]]
    ) -> list[ConsumerRecord]:
        """Verify and drop any record that was ingested before the consumer was created."""
        new_records = list[ConsumerRecord]()
        for (_, number), records in fetched.items():
            checkpoint = self._checkpoints[number]
            if records and (first := records[0]).offset < checkpoint.next_offset:
                expected = checkpoint.last_offset, checkpoint.last_checksum
                if (first.offset, _compute_checksum(first)) != expected:
                    await self._restart_topic(f"partition {number} has other records")
                records = records[1:]
            new_records += records
        return new_records

    async def build_checkpoints(self, records: list[ConsumerRecord]) -> Checkpoints:
        """Return the checkpoints to commit with `records`, which end at the consumer's position."""
        last_records, checkpoints = {record.partition: record for record in records}, {}
        for partition in self._partitions:
            checkpoint = self._checkpoints[partition.partition]
            if last := last_records.get(partition.partition):
                checkpoint = checkpoint._replace(
                    last_offset=last.offset, last_checksum=_compute_checksum(last)
                )
            # Transaction markers occupy offsets, so a position can advance with no record.
            if (position := await self._consumer.position(partition)) > checkpoint.next_offset:
                key = self._topic, partition.partition
                checkpoints[key] = checkpoint._replace(next_offset=position)
        return checkpoints

    def mark_committed(self, checkpoints: Checkpoints) -> None:
        self._checkpoints |= {number: value for (_, number), value in checkpoints.items()}

    def compute_lag(self) -> int:
        return sum(
            max(end_offset - self._checkpoints[number].next_offset, 0)
            for number, end_offset in self.end_offsets.items()
        )

    async def refresh_end_offsets(self) -> None:
        """This also raises ReconnectError if the topic's partitions have changed."""
        if list_partitions(self._consumer, self._topic) != self._partitions:
            raise ReconnectError
        await self._fetch_end_offsets()

    async def detect_topic_recreation(self) -> bool:
        """Detect a topic that was recreated and refilled between two fetches, without an error.

        The offset and timestamp of each partition's first record are stored for the next call. The
        evidence is another record at that offset. A lower first offset is no evidence, because
        each replica compacts and deletes its log independently.
        """
        found = await self._consumer.offsets_for_times(dict.fromkeys(self._partitions, 0))
        current = {
            p.partition: [first.offset, first.timestamp] for p, first in found.items() if first
        }
        stored = await asyncio.to_thread(self._journal.read_metadata, self._first_records_key) or {}
        for number in current.keys() & stored.keys():
            (offset, timestamp), (stored_offset, stored_timestamp) = current[number], stored[number]
            if offset < stored_offset:
                timestamp = await self._read_timestamp(number, stored_offset)
            if offset <= stored_offset and timestamp not in (stored_timestamp, None):
                return True
        if not current.items() <= stored.items():
            await self._write_metadata(self._first_records_key, stored | current)
        return False

    async def _read_timestamp(self, number: int, offset: int) -> int | None:
        """Return None if the partition has no record at `offset`."""
        async with self._consumers.open_consumer() as consumer:
            consumer.assign([partition := TopicPartition(self._topic, number)])
            consumer.seek(partition, offset)
            while await consumer.position(partition) == offset < self.end_offsets[number]:
                if fetched := await consumer.getmany(timeout_ms=100, max_records=1):
                    [record] = fetched[partition]
                    return int(record.timestamp) if record.offset == offset else None
        return None

    async def _fetch_end_offsets(self) -> None:
        request_time = time.time()
        end_offsets = await self._consumer.end_offsets(self._partitions)
        self.end_offsets_time = request_time
        self.end_offsets = {partition.partition: end for partition, end in end_offsets.items()}

    async def _resolve_latest_position(self) -> StartPosition:
        """If the topic was once missing, start from that time, so its first records are read."""
        key = MetadataKey.TOPIC_MISSING_SINCE.format(topic=self._topic)
        start_time: float | None = await asyncio.to_thread(self._journal.read_metadata, key)
        if not start_time and not self._consumer.partitions_for_topic(self._topic):
            await self._write_metadata(key, start_time := time.time() - _MAX_CLOCK_SKEW_SECONDS)
        return start_time or "latest"

    async def _check_topic_identity(self) -> None:
        for number, (next_offset, _, _) in self._checkpoints.items():
            if next_offset > self.end_offsets.get(number, 0):
                await self._restart_topic(f"partition {number} ends before offset {next_offset}")
        if await self.detect_topic_recreation():
            await self._restart_topic("its first records have changed")

    async def _skip_deleted_records(self, beginning_offsets: Offsets) -> None:
        for partition, beginning in beginning_offsets.items():
            next_offset = self._checkpoints.get(
                partition.partition, PartitionCheckpoint(0)
            ).next_offset
            if next_offset < beginning:
                reason = (
                    f"offsets {next_offset} to {beginning - 1} were deleted before they were read"
                )
                await self._commit_offsets({partition.partition: beginning}, reason)

    async def _restart_topic(self, evidence: str) -> NoReturn:
        reason = f"the topic was recreated or truncated ({evidence}), so it is read from its start"
        await self._commit_offsets(dict.fromkeys(self._checkpoints, 0), reason)
        await self._write_metadata(self._first_records_key, {})
        raise ReconnectError

    async def _commit_offsets(self, offsets: dict[int, int], gap_reason: str | None = None) -> None:
        """Commit new offsets with no games."""
        checkpoints = {
            (self._topic, n): PartitionCheckpoint(offset) for n, offset in offsets.items()
        }
        request = build_gap_request(self._topic, sorted(offsets), gap_reason)
        await self._pipeline.ingest_batch(dataclasses.replace(request, checkpoints=checkpoints))
        self.mark_committed(checkpoints)

    async def _write_metadata(self, key: str, value: object) -> None:
        await asyncio.to_thread(self._journal.write_metadata, key, value)


def build_gap_request(topic: str, partitions: list[int], reason: str | None) -> IngestRequest:
    """Return a request with no games, which stores any `reason` as a reject."""
    rejects = [BadMessage("gap", reason)] if reason else []
    return IngestRequest(rejects, [time.time()] * len(rejects), lambda _: f"{topic}{partitions}")


def _compute_checksum(record: ConsumerRecord) -> int:
    return zlib.crc32(record.value or b"", record.timestamp & 0xFFFFFFFF)
