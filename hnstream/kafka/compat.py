"""Patches to aiokafka, wrappers for its known bugs, and every use of its private API.

Importing this module applies the patches, to every aiokafka client in the process.
"""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

import aiokafka.admin.client
import aiokafka.client
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.consumer.fetcher import FetchResult, PartitionRecords
from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)
from aiokafka.errors import KafkaError, LeaderNotAvailableError, for_code
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest, OffsetResetStrategy
from aiokafka.structs import TopicPartition

from hnstream.runtime.tasks import cancel_tasks

__all__ = [
    "ConfigResource",
    "ConfigResourceType",
    "ConsumerProtocolMemberAssignment",
    "ConsumerProtocolMemberMetadata",
    "DefaultPartitioner",
    "describe_error",
    "fetch_high_watermarks",
    "request_topic_creation",
    "run_producer",
    "set_fetch_wait",
    "start_topic_creating_producer",
    "stop_consumer",
    "track_topic",
]

_USABLE_SESSION_FRACTION = 0.8
_DRAIN_CHECK_SECONDS = 0.5
_CLOSE_TIMEOUT_SECONDS = 1.0
_LARGE_RECORD_BYTES = 2**20

_last_log_message = ContextVar("last_log_message", default="")
_may_create_topics = ContextVar("may_create_topics", default=False)
_owning_producer = ContextVar[AIOKafkaProducer]("owning_producer")


def describe_error(error: Exception) -> str:
    """Return the cause of a Kafka `error`. Call it in the task that caught the error."""
    if isinstance(error, TimeoutError):
        return "the request to the broker timed out"
    return ("Unable to bootstrap" in str(error) and _last_log_message.get()) or str(error)


async def track_topic(consumer: AIOKafkaConsumer, topic: str) -> None:
    """Fetch the metadata of `topic`, and keep it current."""
    await consumer._client.set_topics([topic])


def set_fetch_wait(consumer: AIOKafkaConsumer, seconds: float) -> None:
    """Change `fetch_max_wait_ms` on a running consumer."""
    consumer._fetcher._fetch_max_wait_ms = int(1000 * seconds)


async def start_topic_creating_producer(producer: AIOKafkaProducer) -> None:
    """Start the only kind of client that lets a broker create a missing topic."""
    with _may_create_topics.set(True):  # The client's metadata task inherits this context.
        await producer.start()


@asynccontextmanager
async def run_producer(
    producer: AIOKafkaProducer, start_timeout_seconds: float
) -> AsyncIterator[None]:
    """Start `producer`, and drop its unsent records on exit. Its `stop` retries them for ever."""
    try:
        with _owning_producer.set(producer):  # Every task that the producer starts inherits this.
            async with asyncio.timeout(start_timeout_seconds):
                await producer.start()
        yield
    finally:
        producer._closed = True
        await cancel_tasks(
            task
            for task in asyncio.all_tasks()
            if task.get_context().get(_owning_producer) is producer
        )
        await _close_client(producer.client.close())


async def request_topic_creation(producer: AIOKafkaProducer, topic: str) -> None:
    """A broker with `auto.create.topics.enable` then creates `topic` soon, if it is missing."""
    request = MetadataRequest([topic], allow_auto_topic_creation=True)
    await producer.client.send(producer.client.get_random_node(), request)


async def fetch_high_watermarks(producer: AIOKafkaProducer, topic: str) -> dict[int, int]:
    """Return them by partition: none if `topic` is missing or not authorised. Raises KafkaError."""
    client, offsets = producer.client, {}
    await client.add_topic(topic)
    await client.force_metadata_update()
    queries: dict[int | None, list[tuple[int, int]]] = {}
    for number in client.cluster.partitions_for_topic(topic) or ():
        leader = client.cluster.leader_for_partition(TopicPartition(topic, number))
        queries.setdefault(leader, []).append((number, OffsetResetStrategy.LATEST))
    for leader, partitions in queries.items():
        if leader in (None, -1):
            raise LeaderNotAvailableError(topic)
        response = await client.send(leader, OffsetRequest(-1, 0, [(topic, partitions)]))
        for number, error_code, _, offset in response.topics[0][1]:
            if error_code:
                raise for_code(error_code)(topic)
            offsets[number] = offset
    return offsets


async def stop_consumer(consumer: AIOKafkaConsumer) -> None:
    await _close_client(consumer.stop())


async def _close_client(closing: Awaitable[None]) -> None:
    """Suppress the errors that `closing` raises if the broker is down, even `CancelledError`.

    It finishes in the background if it is slow: a TLS shutdown can wait 30 s for the broker.
    """
    finished = asyncio.gather(closing, return_exceptions=True)
    await asyncio.wait([finished], timeout=_CLOSE_TIMEOUT_SECONDS)


def _capture_log() -> None:
    """For a closed port, an untrusted certificate and a wrong password, aiokafka raises the same
    error and only logs the cause. Its log also repeats several times a second in an outage."""

    class _LastMessageHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            _last_log_message.set(record.getMessage())

    logging.getLogger("aiokafka").addHandler(_LastMessageHandler(logging.WARNING))
    logging.getLogger("aiokafka").propagate = False


def _ignore_unretrieved_errors() -> None:
    """One error fails many of a producer's futures, and asyncio logs each that nobody awaited."""

    def is_relevant(record: logging.LogRecord) -> bool:
        is_kafka_error = record.exc_info and isinstance(record.exc_info[1], KafkaError)
        return not (is_kafka_error and "exception was never retrieved" in record.getMessage())

    logging.getLogger("asyncio").addFilter(is_relevant)


def _accept_empty_control_batches() -> None:
    """Log compaction leaves them, and aiokafka raises on them."""
    original = PartitionRecords._contains_abort_marker

    def contains_abort_marker(records: Any, batch: Any) -> bool:
        return any(original(records, iter([marker])) for marker in batch)

    PartitionRecords._contains_abort_marker = contains_abort_marker


def _end_reads_at_large_records() -> None:
    """`getmany` limits only the count of the records that it decompresses in one step."""

    def read_records(result: Any, max_records: int | None = None) -> list[Any]:
        if not (result.check_assignment(result._topic_partition) and result.has_more()):
            return []
        records, has_more = [], False
        for record in result._partition_records:
            records.append(record)
            is_large = record.serialized_value_size > _LARGE_RECORD_BYTES
            if has_more := is_large or len(records) == max_records:
                break
        result._update_position()
        if not has_more:
            result._partition_records = None
        return records

    FetchResult.getall = read_records


def _restrict_metadata_requests() -> None:
    """aiokafka lets the broker create any topic that it names. A client that names none requests
    every topic, which takes 100 ms to parse at 20,000 partitions."""

    def build_request(topics: list[str] | None) -> MetadataRequest:
        return MetadataRequest(topics, allow_auto_topic_creation=_may_create_topics.get())

    aiokafka.client.MetadataRequest = lambda topics: build_request(topics or [])
    aiokafka.admin.client.MetadataRequest = build_request


def _replace_expiring_connections() -> None:
    """aiokafka cannot reauthenticate, so a broker fails the first request after a SASL session
    has expired. Open a new connection before that."""
    original_handshake = AIOKafkaConnection._do_sasl_handshake
    original_get_connection = AIOKafkaClient._get_conn

    async def record_session_lifetime(connection: Any) -> None:
        start_time, send_request = time.monotonic(), connection.send

        async def inspect_response(pending: Awaitable[Any]) -> Any:
            if lifetime_ms := getattr(response := await pending, "session_lifetime_ms", 0):
                usable_seconds = _USABLE_SESSION_FRACTION * lifetime_ms / 1000
                connection.replacement_time = start_time + usable_seconds
            return response

        connection.send = lambda request: inspect_response(send_request(request))
        try:
            await original_handshake(connection)
        finally:
            del connection.send

    async def get_connection(
        client: Any, node_id: Any, *, group: Any = ConnectionGroup.DEFAULT, **options: Any
    ) -> Any:
        connection = client._conns.get((node_id, group))
        if time.monotonic() > getattr(connection, "replacement_time", math.inf):
            _close_when_drained(client._conns.pop((node_id, group)))
        return await original_get_connection(client, node_id, group=group, **options)

    AIOKafkaConnection._do_sasl_handshake = record_session_lifetime
    AIOKafkaClient._get_conn = get_connection


def _close_when_drained(connection: AIOKafkaConnection) -> None:
    if all(response.done() for _, _, response in connection._requests):
        connection.close(CloseReason.IDLE_DROP)
    else:
        asyncio.get_running_loop().call_later(_DRAIN_CHECK_SECONDS, _close_when_drained, connection)


_capture_log()
_ignore_unretrieved_errors()
_accept_empty_control_batches()
_end_reads_at_large_records()
_restrict_metadata_requests()
_replace_expiring_connections()
