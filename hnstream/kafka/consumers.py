"""Create the consumers that read a pool's topic, and report their errors."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from hnstream.kafka.compat import describe_error, stop_consumer, track_topic
from hnstream.kafka.config import BrokerConfig, StartPosition
from hnstream.runtime.health import Dependency, PoolHealth

REQUEST_TIMEOUT_SECONDS = 10.0
STARTUP_TIMEOUT_SECONDS = 30.0
BUSY_FETCH_WAIT_SECONDS = 0.1
"""A fetch that waits on idle partitions delays the other partitions by this long."""
CONNECTION_ERRORS = KafkaError, OSError

_METADATA_MAX_AGE_SECONDS = 5.0
_RETRY_SECONDS = 1.0

type Offsets = Mapping[TopicPartition, int]

log = logging.getLogger(__name__)


class ReconnectError(ConnectionError):
    """The consumer must be recreated. A message, if there is one, is reported as an error."""


class ConsumerFactory:
    def __init__(self, broker: BrokerConfig, topic: str) -> None:
        """Raises FatalError if `broker` is invalid."""
        self.topic = topic
        self._client_options: dict[str, Any] = broker.build_client_options()

    @asynccontextmanager
    async def open_consumer(self) -> AsyncIterator[AIOKafkaConsumer]:
        """Yield a consumer with no assignment. Raises `CONNECTION_ERRORS`."""
        consumer = AIOKafkaConsumer(
            **self._client_options,
            enable_auto_commit=False,
            auto_offset_reset="none",
            consumer_timeout_ms=int(1000 * _METADATA_MAX_AGE_SECONDS),
            fetch_max_wait_ms=int(1000 * BUSY_FETCH_WAIT_SECONDS),
            isolation_level="read_committed",
            metadata_max_age_ms=int(1000 * _METADATA_MAX_AGE_SECONDS),
            request_timeout_ms=int(1000 * REQUEST_TIMEOUT_SECONDS),
        )
        try:
            async with asyncio.timeout(STARTUP_TIMEOUT_SECONDS):
                await consumer.start()
                await track_topic(consumer, self.topic)
            yield consumer
        finally:
            await stop_consumer(consumer)

    async def run_consumer(
        self,
        consume: Callable[[AIOKafkaConsumer], Awaitable[None]],
        health: PoolHealth,
        dependency: Dependency,
    ) -> None:
        """Call `consume` with a new consumer. After an error, report it and wait before returning.

        A consumer is never reused after an error, because it may have dropped fetched records.
        """
        async with AsyncExitStack() as stack:  # Report first, because stopping can be slow.
            try:
                await consume(await stack.enter_async_context(self.open_consumer()))
                return
            except CONNECTION_ERRORS as error:
                if (message := describe_error(error)) and health.report_error(dependency, message):
                    log.warning("cannot read Kafka: %s", message)
        await asyncio.sleep(_RETRY_SECONDS if dependency in health.errors else 0)


def list_partitions(consumer: AIOKafkaConsumer, topic: str) -> list[TopicPartition]:
    """Raises ReconnectError if there are none."""
    if not (numbers := consumer.partitions_for_topic(topic)):
        raise ReconnectError(f"the topic {topic} does not exist, or access is denied")
    return [TopicPartition(topic, number) for number in sorted(numbers)]


async def find_start_offsets(
    consumer: AIOKafkaConsumer, partitions: Iterable[TopicPartition], start: StartPosition
) -> Offsets:
    """A partition with no record at or after the time `start` starts at its end."""
    partitions = list(partitions)
    find_bounds = consumer.beginning_offsets if start == "earliest" else consumer.end_offsets
    offsets: dict[TopicPartition, int] = await find_bounds(partitions)
    if not isinstance(start, str):
        timestamps = dict.fromkeys(partitions, max(int(1000 * start), 0))
        found = await consumer.offsets_for_times(timestamps)
        offsets |= {partition: record.offset for partition, record in found.items() if record}
    return offsets
