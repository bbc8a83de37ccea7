"""Reads a results topic as a user's consumer would, with librdkafka."""

from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Consumer, IsolationLevel, KafkaError, TopicPartition
from confluent_kafka.admin import OffsetSpec

from harness.kafka_client import create_admin_client
from harness.polling import wait_until


class TopicRecord(NamedTuple):
    pool: str
    log_id: str
    sequence: int
    key: str
    value: bytes
    partition: int


class ResultsConsumer:
    """A `read_committed` consumer of an existing topic, from its beginning."""

    def __init__(self, kafka, topic):
        config = {"bootstrap.servers": kafka.address, "group.id": "unused", "log_level": 0}
        config |= {"enable.auto.commit": False, "enable.partition.eof": True}
        self._consumer = Consumer(config | {"fetch.wait.max.ms": 50})
        self._partitions = set(self._consumer.list_topics(topic, 30).topics[topic].partitions)
        self._consumer.assign(
            [TopicPartition(topic, number, OFFSET_BEGINNING) for number in self._partitions]
        )
        self._ended_partitions = set()

    @property
    def has_reached_end(self):
        """Whether each partition has been read to its end at some time."""
        return self._ended_partitions == self._partitions

    def poll_records(self, max_count=1_000):
        """Wait up to 0.1 s. librdkafka recovers from connection errors by itself."""
        records = []
        for message in self._consumer.consume(max_count, timeout=0.1):
            if not message.error():
                records.append(_parse_message(message))
            elif message.error().code() == KafkaError._PARTITION_EOF:
                self._ended_partitions.add(message.partition())
        return records

    def close(self):
        self._consumer.close()


def _parse_message(message):
    headers = {name: value.decode() for name, value in message.headers()}
    pool, log_id, sequence = (headers[f"hnstream-{name}"] for name in ("pool", "log", "sequence"))
    key = message.key().decode()
    return TopicRecord(pool, log_id, int(sequence), key, message.value(), message.partition())


def _has_open_transaction(kafka, topic):
    """A broker acknowledges a commit before it writes the markers that make it visible."""
    admin = create_admin_client(kafka)
    numbers = admin.list_topics(topic, 30).topics[topic].partitions
    query = {TopicPartition(topic, number): OffsetSpec.latest() for number in numbers}

    def sum_end_offsets(isolation_level):
        futures = admin.list_offsets(query, isolation_level=isolation_level)
        return sum(future.result().offset for future in futures.values())

    stable_sum = sum_end_offsets(IsolationLevel.READ_COMMITTED)
    return stable_sum < sum_end_offsets(IsolationLevel.READ_UNCOMMITTED)


def read_results_topic(kafka, topic):
    """Return every committed record of `topic`, in order of sequence number."""
    wait_until(lambda: not _has_open_transaction(kafka, topic), "the transaction markers")
    consumer, records = ResultsConsumer(kafka, topic), []
    while not consumer.has_reached_end:
        records += consumer.poll_records()
    consumer.close()
    return sorted(records, key=lambda record: record.sequence)
