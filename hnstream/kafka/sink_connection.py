"""One connection to a results topic: a transactional producer that has fenced every earlier one."""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from itertools import zip_longest
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition

from hnstream.kafka.compat import (
    DefaultPartitioner,
    fetch_high_watermarks,
    request_topic_creation,
    run_producer,
)
from hnstream.kafka.config import BrokerConfig
from hnstream.kafka.consumers import REQUEST_TIMEOUT_SECONDS, ConsumerFactory, ReconnectError
from hnstream.kafka.fetching import fetch_records
from hnstream.kafka.result_records import ResultRecord, find_last_sequence

_OPERATION_TIMEOUT_SECONDS = 15.0
# After a crash, an open transaction blocks the topic's consumers until it is fenced or times out.
_TRANSACTION_TIMEOUT_SECONDS = 30.0
_SCAN_STALL_TIMEOUT_SECONDS = 2 * _TRANSACTION_TIMEOUT_SECONDS
_SCAN_POLL_SECONDS = 0.1

type PartitionOffsets = Mapping[int, int]


class SinkConnection:
    """After any error, the outcome of the last transaction is unknown: open another connection."""

    def __init__(self, producer: AIOKafkaProducer, consumers: ConsumerFactory) -> None:
        self._producer, self._consumers, self._topic = producer, consumers, consumers.topic

    async def fetch_end_offsets(self, *, may_create_topic: bool = False) -> dict[int, int]:
        """Unlike those of a `read_committed` consumer, these are past any open transaction."""
        async with asyncio.timeout(_OPERATION_TIMEOUT_SECONDS):
            if offsets := await fetch_high_watermarks(self._producer, self._topic):
                return offsets
            if may_create_topic:
                await request_topic_creation(self._producer, self._topic)
        raise ReconnectError(f"the topic {self._topic} does not exist, or access is denied")

    async def find_last_sequence(
        self, log_id: str, start_offsets: PartitionOffsets, end_offsets: PartitionOffsets
    ) -> int:
        """Return the highest committed sequence number of `log_id` between the offsets, or 0."""
        ranges = {
            TopicPartition(self._topic, number): range(start_offsets.get(number, 0), end_offset)
            for number, end_offset in end_offsets.items()
        }
        if not (ranges := {partition: offsets for partition, offsets in ranges.items() if offsets}):
            return 0
        last_sequence, progress_time = 0, time.monotonic()
        async with self._consumers.open_consumer() as consumer:
            first_offsets = await consumer.beginning_offsets(list(ranges))
            consumer.assign(list(ranges))
            for partition, offsets in ranges.items():
                consumer.seek(partition, max(offsets.start, first_offsets[partition]))
            for partition, offsets in ranges.items():
                while await consumer.position(partition) < offsets.stop:
                    for records in (await fetch_records(consumer, _SCAN_POLL_SECONDS)).values():
                        last_sequence = max(last_sequence, find_last_sequence(records, log_id))
                        progress_time = time.monotonic()
                    if time.monotonic() > progress_time + _SCAN_STALL_TIMEOUT_SECONDS:
                        raise ReconnectError(
                            f"cannot read partition {partition.partition} up to offset "
                            f"{offsets.stop}: its broker is down, or a transaction is hanging"
                        )
                    await asyncio.sleep(0)  # A fetch from the consumer's buffer does not yield.
        return last_sequence

    async def commit_records(
        self, pages: AsyncIterable[list[ResultRecord]], min_offsets: PartitionOffsets
    ) -> None:
        """Commit `pages` in one transaction, unless a record lands before `min_offsets`."""
        async with asyncio.timeout(_OPERATION_TIMEOUT_SECONDS):
            await self._producer.begin_transaction()
            partitions, deliveries = sorted(await self._producer.partitions_for(self._topic)), []
            async for records in pages:
                for partition, batch in self._build_batches(records, partitions):
                    sent = await self._producer.send_batch(batch, self._topic, partition=partition)
                    deliveries.append(sent)
            # aiokafka would commit a transaction that has lost a batch.
            for delivery in await asyncio.gather(*deliveries):
                if delivery.offset < min_offsets.get(delivery.partition, 0):
                    raise ReconnectError(f"the topic {self._topic} was recreated")
            await self._producer.commit_transaction()

    def _build_batches(
        self, records: Iterable[ResultRecord], partitions: list[int]
    ) -> list[tuple[int, Any]]:
        """Return partitions and batches, interleaved so that one request carries several."""
        batches: dict[int, list[tuple[int, Any]]] = {}
        select_partition = DefaultPartitioner()  # The Java client's, so topics are co-partitioned.
        for key, value, headers, _ in records:
            partition = select_partition(key, partitions, partitions)
            queue = batches.setdefault(partition, [])
            while not (
                queue and queue[-1][1].append(timestamp=None, key=key, value=value, headers=headers)
            ):
                queue.append((partition, self._producer.create_batch()))
        return [*filter(None, row) for row in zip_longest(*batches.values())]


@asynccontextmanager
async def open_connection(
    broker: BrokerConfig, topic: str, transactional_id: str, max_batch_bytes: int
) -> AsyncIterator[SinkConnection]:
    """Any open transaction of `transactional_id` has ended when this yields."""
    producer = AIOKafkaProducer(
        **broker.build_client_options(),
        transactional_id=transactional_id,
        transaction_timeout_ms=int(1000 * _TRANSACTION_TIMEOUT_SECONDS),
        request_timeout_ms=int(1000 * REQUEST_TIMEOUT_SECONDS),
        max_batch_size=max_batch_bytes,
        compression_type="snappy",  # aiokafka's lz4 uses level 9, which is nine times slower.
    )
    async with run_producer(producer, _OPERATION_TIMEOUT_SECONDS):
        yield SinkConnection(producer, ConsumerFactory(broker, topic))
