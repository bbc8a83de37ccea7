"""The source and the producer in the test's own process, against a real broker."""

import asyncio
import json
import random
import threading
import time
from contextlib import asynccontextmanager

import confluent_kafka
import pytest
from aiokafka import TopicPartition
from aiokafka.protocol.metadata import MetadataRequest
from confluent_kafka import Producer
from confluent_kafka.admin import NewTopic

from harness.games import simulate_games
from harness.kafka_client import create_admin_client, produce_messages
from harness.polling import wait_until
from hnstream.errors import FatalError
from hnstream.kafka.config import BrokerConfig, SourceConfig
from hnstream.kafka.consumers import ConsumerFactory
from hnstream.kafka.offsets import OffsetTracker
from hnstream.kafka.producer import TopicProducer
from hnstream.kafka.source import KafkaSource
from hnstream.messages.schema import Unban
from hnstream.runtime.clock import Clock
from hnstream.runtime.pipeline import IngestRequest
from hnstream.runtime.tasks import cancel_tasks
from hnstream.storage.journal import Journal
from hnstream.storage.journal_format import MetadataKey
from tests.support.runtime import create_runtime

GAMES = simulate_games(20, 30)


@asynccontextmanager
async def run_source(kafka, topic, directory, decoder=None):
    journal = Journal(directory / "games.journal")
    runtime = create_runtime(journal, Clock())
    config = SourceConfig(BrokerConfig(kafka.address), {"games": topic}, decoder=decoder)
    source = KafkaSource(config, journal, runtime.pipeline, runtime.health, runtime.statistics)
    task = asyncio.create_task(source.run())
    try:
        yield runtime
    finally:
        await cancel_tasks([task])
        await runtime.close()


async def wait_for_games(runtime, game_count):
    def has_games():
        return runtime.statistics.game_count == game_count

    await asyncio.to_thread(wait_until, has_games, f"{game_count} games")


async def wait_for_error(runtime, dependency, text):
    def has_error():
        return text in runtime.health.errors.get(dependency, "")

    await asyncio.to_thread(wait_until, has_error, f"the {dependency} error {text!r}")


def produce_games(kafka, topic, games, timestamp_seconds):
    producer = Producer({"bootstrap.servers": kafka.address})
    for game in games:
        producer.produce(topic, json.dumps(game), partition=0, timestamp=1000 * timestamp_seconds)
    assert producer.flush(60) == 0


def test_metadata_requests_name_only_the_topic_and_never_create_it(
    real_kafka, topic, tmp_path, monkeypatch
):
    produce_messages(real_kafka, topic, GAMES)
    requests, build_request = [], MetadataRequest.build

    def record_request(request, request_class):
        requests.append(struct := build_request(request, request_class))
        return struct

    monkeypatch.setattr(MetadataRequest, "build", record_request)
    admin = create_admin_client(real_kafka)

    async def delete_topic_while_reading():
        async with run_source(real_kafka, topic, tmp_path) as runtime:
            await wait_for_games(runtime, len(GAMES))
            await asyncio.to_thread(admin.delete_topics([topic])[topic].result)
            await wait_for_error(runtime, "kafka", "does not exist")

    asyncio.run(delete_topic_while_reading())
    assert topic not in admin.list_topics().topics
    assert all(request.topics in ([], [topic]) for request in requests)
    assert {request.allow_auto_topic_creation for request in requests} == {False}


def test_lower_first_offset_is_a_recreation_only_if_the_record_differs(real_kafka, topic, tmp_path):
    produce_games(real_kafka, topic, GAMES, timestamp_seconds=1_000)
    journal = Journal(tmp_path / "games.journal")
    pipeline = create_runtime(journal, Clock()).pipeline
    consumers = ConsumerFactory(BrokerConfig(real_kafka.address), topic)

    async def detect_recreation(stored_first_record):
        """The previous leader had compacted the records before `stored_first_record`."""
        async with consumers.open_consumer() as consumer:
            tracker = OffsetTracker(consumer, consumers, journal, pipeline)
            journal.write_metadata(key := MetadataKey.FIRST_RECORDS.format(topic=topic), {})
            await tracker.seek_to_checkpoints("latest")
            journal.write_metadata(key, {0: stored_first_record})
            return await tracker.detect_topic_recreation()

    async def run_cases():
        return [await detect_recreation(record) for record in ([20, 1_000_000], [20, 7], [0, 7])]

    assert asyncio.run(run_cases()) == [False, True, True]


def test_freshness_is_independent_of_the_producer_clock(real_kafka, topic, tmp_path):
    start_time = time.time()
    produce_games(real_kafka, topic, GAMES[:10], timestamp_seconds=int(start_time) - 86_400)

    async def measure_freshness():
        async with run_source(real_kafka, topic, tmp_path) as runtime:
            await wait_for_games(runtime, 10)
            produce_games(real_kafka, topic, GAMES[10:], timestamp_seconds=int(start_time) - 600)
            await wait_for_games(runtime, len(GAMES))
            return runtime.statistics.recent_freshness.values

    delays = asyncio.run(measure_freshness())
    assert len(delays) == len(GAMES)
    assert delays.max() < time.time() - start_time


def test_blocked_decoder_is_reported_until_it_returns(kafka, topic, tmp_path, monkeypatch):
    monkeypatch.setattr("hnstream.kafka.decoding._BLOCKED_DECODER_SECONDS", 0.1)
    produce_messages(kafka, topic, GAMES, partition=0)
    is_released = threading.Event()

    async def release_after_report():
        async with run_source(
            kafka, topic, tmp_path, lambda r: is_released.wait() and r
        ) as runtime:
            await wait_for_error(runtime, "decoder", f"has not returned for {topic}[0]@0")
            is_released.set()
            await wait_for_games(runtime, len(GAMES))
            return dict(runtime.health.errors)

    assert asyncio.run(release_after_report()) == {}


def test_producer_writes_to_a_compacted_topic_with_a_key_for_each_message(real_kafka, topic):
    admin = create_admin_client(real_kafka)
    admin.create_topics([NewTopic(topic, 1, config={"cleanup.policy": "compact"})])[topic].result()
    messages = [GAMES[0], {"op": "void", "id": 0}, {"op": "unvoid", "id": 0}]
    broker = BrokerConfig(real_kafka.address)

    async def send_and_read_keys():
        async with TopicProducer(broker, topic) as producer:
            await producer.send_records([json.dumps(message).encode() for message in messages])
        async with ConsumerFactory(broker, topic).open_consumer() as consumer:
            consumer.assign([partition := TopicPartition(topic, 0)])
            consumer.seek(partition, 0)
            return {(await consumer.getone()).key for _ in messages}

    assert len(asyncio.run(send_and_read_keys())) == len(messages)


def test_producer_reduces_its_batches_to_the_topics_size_limit(real_kafka, topic):
    new_topic = NewTopic(topic, 1, config={"max.message.bytes": "20000"})
    admin = create_admin_client(real_kafka)
    admin.create_topics([new_topic])[topic].result()
    rng, broker = random.Random(0), BrokerConfig(real_kafka.address)
    records = [rng.randbytes(1_000) for _ in range(300)]

    async def send_and_read_values():
        async with TopicProducer(broker, topic) as producer:
            await producer.send_records(records[:5])
            await producer.send_records(records[5:])
            with pytest.raises(FatalError, match="30,000 bytes exceeds the max"):
                await producer.send_records([rng.randbytes(30_000)])
        async with ConsumerFactory(broker, topic).open_consumer() as consumer:
            consumer.assign([partition := TopicPartition(topic, 0)])
            consumer.seek(partition, 0)
            return [(await consumer.getone()).value for _ in records]

    assert asyncio.run(send_and_read_values()) == records


def test_record_from_a_fast_clock_precedes_a_request_made_while_it_waited(
    real_kafka, topic, tmp_path
):
    is_released = threading.Event()

    def decode(record):
        if not is_released.is_set():
            raise ConnectionError
        return record

    ban = {"op": "ban", "player": "ann"}
    produce_messages(real_kafka, topic, [ban, GAMES[0]], partition=0, timestamp=time.time() + 600)

    async def unban_before_the_ban_is_read():
        async with run_source(real_kafka, topic, tmp_path, decode) as runtime:
            await wait_for_error(runtime, "decoder", "ConnectionError")
            request = IngestRequest([Unban(player="ann")], [time.time()], str)
            await runtime.pipeline.ingest_batch(request)
            is_released.set()
            await wait_for_games(runtime, 1)
            return runtime.queries.ledger.banned_players

    assert asyncio.run(unban_before_the_ban_is_read()) == set()


@pytest.mark.parametrize("is_deleted", [False, True], ids=["recovered", "deleted by retention"])
def test_record_that_keeps_failing_is_deferred_to_a_replay(
    real_kafka, topic, tmp_path, monkeypatch, is_deleted
):
    monkeypatch.setattr("hnstream.kafka.decoding._DEFERRAL_SECONDS", 0.2)
    produce_messages(real_kafka, topic, GAMES, partition=0)

    def decode(record):
        if json.loads(record) == GAMES[3]:
            raise ConnectionError
        return record

    async def read_with_failing_decoder():
        async with run_source(real_kafka, topic, tmp_path, decode) as runtime:
            await wait_for_games(runtime, len(GAMES) - 1)
            await wait_for_error(runtime, "replay", f"retrying {topic}[0]@3")
            assert (runtime.statistics.skipped_count, runtime.health.replay_lag) == (0, 1)

    async def read_after_restart():
        async with run_source(real_kafka, topic, tmp_path) as runtime:
            health = runtime.health
            await asyncio.to_thread(wait_until, lambda: not health.replay_lag, "the replay")
            rejects = await runtime.queries.read_rejects(10, None)
            return runtime.queries.ledger.active_game_count, [reject.kind for reject in rejects]

    asyncio.run(read_with_failing_decoder())
    if is_deleted:
        admin = create_admin_client(real_kafka)
        [deletion] = admin.delete_records([confluent_kafka.TopicPartition(topic, 0, 10)]).values()
        deletion.result()
    expected = (len(GAMES) - 1, ["gap"]) if is_deleted else (len(GAMES), [])
    assert asyncio.run(read_after_restart()) == expected
