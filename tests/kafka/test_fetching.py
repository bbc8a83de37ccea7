"""Fetching from a real broker whose compressed records are far larger than one batch."""

import asyncio

import pytest
from aiokafka import TopicPartition

from harness.kafka_client import produce_messages
from hnstream.kafka.config import BrokerConfig
from hnstream.kafka.consumers import ConsumerFactory
from hnstream.kafka.fetching import fetch_records
from hnstream.runtime.batching import MAX_BATCH_BYTES


@pytest.mark.parametrize("sizes", [[100_000] * 500, [1, *[2**21] * 25]], ids=["even", "uneven"])
def test_large_records_are_fetched_in_order_in_batches_of_bounded_size(real_kafka, topic, sizes):
    values = [b"%d" % index + b" " * size for index, size in enumerate(sizes)]
    config = {"compression.type": "zstd", "message.max.bytes": 10**8, "batch.size": 10**8}
    produce_messages(real_kafka, topic, values, partition=0, config=config | {"linger.ms": 200})

    async def fetch_batches():
        batches, partition = [], TopicPartition(topic, 0)
        async with ConsumerFactory(
            BrokerConfig(real_kafka.address), topic
        ).open_consumer() as consumer:
            consumer.assign([partition])
            consumer.seek(partition, 0)
            while sum(map(len, batches)) < len(values):
                fetched = await fetch_records(consumer, timeout_seconds=1)
                batches.append([record.value for record in fetched.get(partition, [])])
        return batches

    batches = asyncio.run(fetch_batches())
    assert [*batch for batch in batches] == values
    assert max(sum(map(len, batch)) for batch in batches) < MAX_BATCH_BYTES + 2 * max(sizes)
