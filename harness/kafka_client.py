"""Kafka client helpers. They use librdkafka, which shares no code with the daemon's client."""

import json

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from harness.kafka_server import DEFAULT_PARTITION_COUNT
from harness.polling import wait_until

ANY_PARTITION = -1


def produce_messages(
    kafka, topic, messages, partition=ANY_PARTITION, config=None, headers=None, timestamp=0
):
    """Send `messages` to `topic`, creating it if necessary, and block until all are delivered.

    `bytes` and `None` are sent unchanged, and other values as JSON. `config` overrides the
    librdkafka producer configuration. `timestamp` is in epoch seconds, and by default the present.
    """
    default_config = {
        "bootstrap.servers": kafka.address,
        "sticky.partitioning.linger.ms": 0,
        "enable.idempotence": True,
        "log_level": 0,
    }
    producer = Producer(default_config | (config or {}))
    producer.list_topics(topic, timeout=30)
    for message in messages:
        value = message if message is None or isinstance(message, bytes) else json.dumps(message)
        producer.produce(
            topic, value, partition=partition, headers=headers, timestamp=int(1000 * timestamp)
        )
    undelivered_count = producer.flush(60)
    assert undelivered_count == 0, f"{undelivered_count} messages were not delivered to {topic}"


def get_committed_offsets(kafka, group, topic, partition_count=DEFAULT_PARTITION_COUNT):
    """Return the offset that `group` committed for each partition: negative if there is none."""
    consumer = Consumer({"bootstrap.servers": kafka.address, "group.id": group, "log_level": 0})
    partitions = [TopicPartition(topic, index) for index in range(partition_count)]
    return [partition.offset for partition in consumer.committed(partitions, timeout=30)]


def create_topic(kafka, topic, config=None):
    """Create `topic` with the topic-level settings in `config`."""
    admin = create_admin_client(kafka)
    request = NewTopic(topic, DEFAULT_PARTITION_COUNT, config=config or {})
    admin.create_topics([request])[topic].result()
    wait_until(lambda: topic in admin.list_topics(timeout=30).topics, f"the topic {topic}")


def delete_topic(kafka, topic):
    admin = create_admin_client(kafka)
    admin.delete_topics([topic])[topic].result()
    wait_until(lambda: topic not in admin.list_topics(timeout=30).topics, f"deletion of {topic}")


def create_admin_client(kafka):
    return AdminClient({"bootstrap.servers": kafka.address, "log_level": 0})
