"""A journal's rows in Kafka, written in transactions that only the latest owner can commit.

Every method blocks. Any thread may call them, but only one at a time. Any Kafka error raises
OwnershipLostError, because the changelog's contents are then unknown.
"""

import asyncio
from collections.abc import Coroutine, Iterable, Iterator, Mapping
from itertools import batched
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, TopicPartition
from aiokafka.errors import (
    KafkaError,
    OutOfOrderSequenceNumber,
    ProducerFenced,
    UnknownProducerId,
)

from hnstream.cluster.changelog_format import ChangedRow, RowAssembler, encode_row, read_header
from hnstream.cluster.config import GroupConfig
from hnstream.cluster.topics import ChangelogTopics
from hnstream.errors import OwnershipLostError
from hnstream.kafka.compat import describe_error
from hnstream.runtime.tasks import cancel_tasks

_OPERATION_TIMEOUT_SECONDS = 30.0
_REQUEST_TIMEOUT_MS = 8_000  # A dead connection leaves time to retry within one operation.
_TRANSACTION_TIMEOUT_MS = 900_000  # `hnstream join` writes a whole journal in one transaction.
_MAX_ROWS_IN_FLIGHT = 200
_FENCED_CAUSE = "another daemon has taken it over"
# aiokafka reports InvalidProducerIdMapping as a plain KafkaError, without its cause.
_EXPIRY_ERRORS = KafkaError, OutOfOrderSequenceNumber, UnknownProducerId


class ProducerExpiredError(OwnershipLostError):
    """The broker may have forgotten an idle producer, as it does by default after 7 days."""


class ChangelogPage(NamedTuple):
    topic: str
    rows: list[ChangedRow]
    """Those that the page's records complete. There may be none."""
    lineage: str
    """A random id, generated whenever a journal is first written to empty topics."""
    next_offset: int


class Changelog:
    def __init__(self, group: GroupConfig, pool_name: str) -> None:
        self.topics, self._group_name = ChangelogTopics.for_pool(group.name, pool_name), group.name
        self._client_options = group.broker.build_client_options()
        # A private event loop, which runs only inside a call, lets the journal stay blocking.
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(lambda *_: None)  # One error fails many futures at once.
        self._clients: list[Any] = []
        self._failure: OwnershipLostError | None = None

    def fence_other_writers(self) -> None:
        """Become the only writer. The previous writer's open transaction is aborted."""
        self._producer = self._start_client(
            AIOKafkaProducer,
            transactional_id=self.topics.games,
            transaction_timeout_ms=_TRANSACTION_TIMEOUT_MS,
            compression_type="zstd",  # aiokafka's LZ4 takes eight times as long, and saves less.
            retry_backoff_ms=10,
        )

    def renew_producer(self, next_offsets: Mapping[str, int]) -> None:
        """Recover from ProducerExpiredError, unless another writer has passed `next_offsets`."""
        self._loop.run_until_complete(self._stop_clients())
        self._failure = None
        try:
            self.fence_other_writers()
            if any(self.read_pages(next_offsets)):
                raise self._build_error(_FENCED_CAUSE)
        except OwnershipLostError as error:
            self._failure = error
            raise

    def read_pages(
        self, start_offsets: Mapping[str, int], topics: Iterable[str] = ()
    ) -> Iterator[ChangelogPage]:
        """Yield every committed row from `start_offsets`, which are by topic and default to 0."""
        consumer = self._start_client(
            AIOKafkaConsumer,
            isolation_level="read_committed",
            auto_offset_reset="none",
            fetch_max_wait_ms=10,
        )
        for topic in topics or self.topics:
            partition, assembler = TopicPartition(topic, 0), RowAssembler()
            end_offset = self._run_coroutine(
                self._seek_partition(consumer, partition, start_offsets.get(topic, 0))
            )
            while records := self._run_coroutine(_fetch_records(consumer, partition, end_offset)):
                rows = [row for record in records if (row := assembler.add_record(record))]
                lineage = read_header(records[-1], "lineage")
                yield ChangelogPage(topic, rows, lineage, records[-1].offset + 1)
        self._run_coroutine(self._clients.pop().stop())

    def append_rows(
        self,
        lineage: str,
        rows: Iterable[ChangedRow],
        source_offsets: Mapping[tuple[str, int], int],
    ) -> dict[str, int]:
        """Commit `rows` atomically, and return the next offset of each topic that was written.

        `source_offsets` are committed as the group's offsets, only so that lag monitors work.
        """
        self._run_coroutine(self._producer.begin_transaction())
        next_offsets: dict[str, int] = {}
        for chunk in batched(rows, _MAX_ROWS_IN_FLIGHT, strict=False):
            next_offsets |= self._run_coroutine(self._send_rows(lineage, chunk))
        if offsets := {TopicPartition(*key): offset for key, offset in source_offsets.items()}:
            self._run_coroutine(
                self._producer.send_offsets_to_transaction(offsets, self._group_name)
            )
        self._run_coroutine(self._producer.commit_transaction())
        return next_offsets

    def close(self) -> None:
        self._loop.run_until_complete(self._stop_clients())
        self._loop.close()

    async def _stop_clients(self) -> None:
        while self._clients:
            await asyncio.wait([asyncio.create_task(self._clients.pop().stop())], timeout=1)
        await cancel_tasks(asyncio.all_tasks() - {asyncio.current_task()})

    def _start_client(self, client_class: Any, **options: Any) -> Any:
        async def start() -> Any:
            client = client_class(
                **self._client_options, request_timeout_ms=_REQUEST_TIMEOUT_MS, **options
            )
            self._clients.append(client)
            await client.start()
            return client

        return self._run_coroutine(start())

    async def _send_rows(self, lineage: str, rows: Iterable[ChangedRow]) -> dict[str, int]:
        """Await each acknowledgement, because aiokafka commits a transaction that lost a record."""
        deliveries = []
        for row in rows:
            topic = self.topics.games if row.is_append_only else self.topics.state
            for key, value, headers in encode_row(row, lineage):
                deliveries.append(await self._producer.send(topic, value, key, 0, headers=headers))
        return {sent.topic: sent.offset + 1 for sent in await asyncio.gather(*deliveries)}

    async def _seek_partition(
        self, consumer: AIOKafkaConsumer, partition: TopicPartition, offset: int
    ) -> int:
        """Return the partition's end offset. Raises OwnershipLostError if records are missing."""
        consumer.assign([partition])
        consumer.seek(partition, offset)
        [beginning] = (await consumer.beginning_offsets([partition])).values()
        [end] = (await consumer.end_offsets([partition])).values()
        if offset > end or (offset < beginning and partition.topic == self.topics.games):
            raise OwnershipLostError(f"the topic {partition.topic} has lost part of its journal")
        consumer.seek(partition, max(offset, beginning))
        return int(end)

    def _run_coroutine[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        if self._failure:
            coroutine.close()
            raise self._failure
        try:
            with_timeout = asyncio.wait_for(coroutine, _OPERATION_TIMEOUT_SECONDS)
            return self._loop.run_until_complete(with_timeout)
        except OwnershipLostError:
            raise
        except Exception as error:  # After an error, aiokafka's producer also fails assertions.
            if isinstance(error, ProducerFenced):
                self._failure = self._build_error(_FENCED_CAUSE)
            elif type(error) in _EXPIRY_ERRORS:
                self._failure = self._build_error(describe_error(error), ProducerExpiredError)
            else:
                self._failure = self._build_error(describe_error(error))
            raise self._failure from None

    def _build_error(
        self, cause: str, error_type: type[OwnershipLostError] = OwnershipLostError
    ) -> OwnershipLostError:
        return error_type(f"cannot use the journal {self.topics.games}: {cause}")


async def _fetch_records(
    consumer: AIOKafkaConsumer, partition: TopicPartition, end_offset: int
) -> list[ConsumerRecord]:
    """Return an empty list only at `end_offset`."""
    while await consumer.position(partition) < end_offset:
        if fetched := await consumer.getmany(timeout_ms=20):
            return list(fetched[partition])
    return []
