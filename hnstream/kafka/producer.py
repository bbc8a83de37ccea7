"""Write messages to a topic, for `hnstream send` and the demo."""

import hashlib
from collections.abc import Sequence
from typing import Self

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, MessageSizeTooLargeError

from hnstream.errors import FatalError
from hnstream.kafka.compat import describe_error, start_topic_creating_producer
from hnstream.kafka.config import NATIVE_FORMAT_HEADER, BrokerConfig
from hnstream.messages import limits

_MAX_BATCH_BYTES = 2**18


class TopicProducer:
    """An async context manager. Its methods raise FatalError."""

    def __init__(self, broker: BrokerConfig, topic: str) -> None:
        self._broker, self._topic = broker, topic
        self._batch_count, self._max_batch_bytes = 0, _MAX_BATCH_BYTES

    async def __aenter__(self) -> Self:
        await self._start_producer()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._producer.stop()

    async def send_records(self, records: Sequence[bytes], keep_order: bool = False) -> None:
        """Return once the broker has acknowledged `records`.

        Batches go to the partitions round-robin or, with `keep_order`, all to the first one.
        """
        try:
            partitions, index = sorted(await self._producer.partitions_for(self._topic)), 0
            while index < len(records):
                self._batch_count += 1
                partition = partitions[0 if keep_order else self._batch_count % len(partitions)]
                index += await self._send_batch(records, index, partition)
        except KafkaError as error:
            raise FatalError(f"cannot write to the topic {self._topic}: {error}") from None

    async def _start_producer(self) -> None:
        self._producer = AIOKafkaProducer(
            **self._broker.build_client_options(),
            enable_idempotence=True,
            max_batch_size=self._max_batch_bytes,
            max_request_size=2 * limits.MAX_MESSAGE_BYTES,
            compression_type="lz4",
        )
        try:
            await start_topic_creating_producer(self._producer)
        except KafkaError as error:
            await self._producer.stop()
            raise FatalError(f"cannot reach Kafka: {describe_error(error)}") from None

    async def _send_batch(self, records: Sequence[bytes], first_index: int, partition: int) -> int:
        """Return how many records were sent, which is 0 if the batch size had to be reduced."""
        batch = self._producer.create_batch()
        for record in map(records.__getitem__, range(first_index, len(records))):
            key, headers = _compute_key(record), [NATIVE_FORMAT_HEADER]
            if not batch.append(key=key, value=record, timestamp=None, headers=headers):
                break
        try:
            await (await self._producer.send_batch(batch, self._topic, partition=partition))
        except MessageSizeTooLargeError:
            if batch.record_count() == 1:
                raise FatalError(
                    f"a message of {len(records[first_index]):,} bytes exceeds the "
                    f"max.message.bytes of the topic {self._topic}"
                ) from None
            self._max_batch_bytes //= 2
            await self._producer.stop()  # The refused batch left a gap in its sequence numbers.
            await self._start_producer()
            return 0
        return int(batch.record_count())


def _compute_key(record: bytes) -> bytes:
    """A compacted topic needs a key. With this one, compaction removes only identical messages."""
    return hashlib.blake2b(record, digest_size=12).hexdigest().encode()
