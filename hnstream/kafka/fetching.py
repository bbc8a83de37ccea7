"""Take one batch of records from a consumer, limited by size as well as by count."""

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from hnstream.runtime.batching import MAX_BATCH_BYTES
from hnstream.runtime.pipeline import MAX_BATCH_MESSAGES

# `getmany` decompresses records as it returns them, and has no limit on their size.
_RECORDS_PER_CALL = 25


async def fetch_records(
    consumer: AIOKafkaConsumer, timeout_seconds: float, max_count: int = MAX_BATCH_MESSAGES
) -> dict[TopicPartition, list[ConsumerRecord]]:
    """Like `getmany`: after an error the consumer has lost records, and must be recreated."""
    fetched: dict[TopicPartition, list[ConsumerRecord]] = {}
    record_count = byte_count = 0
    while record_count < max_count and byte_count < MAX_BATCH_BYTES:
        # The first call gets one record, and later ones as many of the mean size as still fit.
        fit_count = 1 + (MAX_BATCH_BYTES - byte_count) * record_count // max(byte_count, 1)
        chunk = await consumer.getmany(
            timeout_ms=0 if fetched else int(1000 * timeout_seconds),
            max_records=min(_RECORDS_PER_CALL, max_count - record_count, fit_count),
        )
        if not chunk:
            break
        for partition, records in chunk.items():
            fetched.setdefault(partition, []).extend(records)
            record_count += len(records)
            for record in records:
                byte_count += record.serialized_key_size + record.serialized_value_size
    return fetched
