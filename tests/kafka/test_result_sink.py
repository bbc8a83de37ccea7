"""The results sink in the test's own process, against a real broker."""

import asyncio
import json
import shutil
from contextlib import asynccontextmanager

import msgspec
import pytest
from confluent_kafka import Producer

from harness.games import make_game
from harness.kafka_client import create_topic, delete_topic
from harness.polling import wait_until
from harness.results_topic import read_results_topic
from hnstream.kafka import result_sink, sink_connection
from hnstream.kafka.config import BrokerConfig, SinkConfig
from hnstream.kafka.result_sink import ResultSink
from hnstream.runtime.clock import Clock
from hnstream.runtime.tasks import cancel_tasks
from hnstream.storage.backup import copy_journals
from hnstream.storage.journal import Journal
from hnstream.storage.journal_format import MetadataKey
from tests.support.runtime import create_runtime, ingest_messages


class SendingPool:
    def __init__(self, config, path):
        path.parent.mkdir(exist_ok=True)
        self.journal = Journal(path)
        self.runtime = create_runtime(self.journal, Clock())
        self.sink = ResultSink(config, self.journal, self.runtime.results)
        self.task = None

    def start_sink(self):
        self.task = asyncio.create_task(self.sink.run())

    async def add_games(self, game_count):
        await ingest_messages(self.runtime, [make_game("a", "b") for _ in range(game_count)])

    async def send_games(self, game_count):
        await self.add_games(game_count)
        await self.wait_until_sent()

    async def wait_until_sent(self):
        health, results = self.sink.health, self.runtime.results
        await self.wait_until(
            lambda: not health.error and health.sent_sequence == results.last_sequence
        )

    async def wait_until(self, condition):
        await asyncio.to_thread(wait_until, lambda: self.task.done() or condition(), "the sink")
        assert not self.task.done(), self.task.exception()

    async def read_values(self, after=0):
        return list(map(msgspec.json.encode, await self.runtime.results.read_results(after, 1_000)))


@pytest.fixture
def open_pool(real_kafka, topic, tmp_path):
    """Opens a pool that sends to `topic`. Like a crash, its exit stores no checkpoint."""

    @asynccontextmanager
    async def open_pool(directory="data", name="games", start_sink=True, reserved_topics=()):
        config = SinkConfig(BrokerConfig(real_kafka.address), topic, frozenset(reserved_topics))
        pool = SendingPool(config, tmp_path / directory / f"{name}.journal")
        if start_sink:
            pool.start_sink()
        try:
            yield pool
        finally:
            await cancel_tasks(filter(None, [pool.task]))
            await pool.runtime.close()

    return open_pool


@pytest.fixture
def read_topic(real_kafka, topic):
    return lambda: read_results_topic(real_kafka, topic)


def list_sequences(records):
    return [record.sequence for record in records]


def group_values_by_log(records):
    logs = {}
    for record in records:
        logs.setdefault(record.log_id, []).append(record.value)
    return list(logs.values())


async def test_records_have_the_json_keys_and_partitions_that_consumers_expect(
    open_pool, read_topic, real_kafka, topic
):
    async with open_pool() as pool:
        await pool.add_games(30)
        adjustment = {"op": "adjust", "id": "ticket", "player": "a", "points": 5}
        await ingest_messages(pool.runtime, [adjustment])
        await pool.wait_until_sent()
        expected_values = await pool.read_values()
    records = read_topic()
    assert [record.value for record in records] == expected_values
    game_ids = [json.loads(value)["game"] for value in expected_values[:30]]
    assert [record.key for record in records] == [*game_ids, "adjusted:31"]

    config = {"bootstrap.servers": real_kafka.address, "partitioner": "murmur2"}
    producer, java_partitions = Producer(config), {}

    def record_partition(_, message):
        java_partitions[message.key().decode()] = message.partition()

    for record in records:
        producer.produce(topic, key=record.key, on_delivery=record_partition)
    producer.flush(30)
    assert {record.key: record.partition for record in records} == java_partitions


@pytest.mark.parametrize("checkpoint_interval", [3, 1_000])
async def test_crash_before_or_after_a_commit_repeats_no_result(
    open_pool, read_topic, monkeypatch, checkpoint_interval
):
    monkeypatch.setattr(result_sink, "_CHECKPOINT_INTERVAL_RECORDS", checkpoint_interval)
    commit_transaction = sink_connection.AIOKafkaProducer.commit_transaction
    for is_committed in False, True:
        has_crashed = asyncio.Event()

        async def crash(producer, is_committed=is_committed, has_crashed=has_crashed):
            if is_committed:
                await commit_transaction(producer)
            has_crashed.set()
            await asyncio.Future()

        async with open_pool() as pool:
            await pool.send_games(5)
            await pool.send_games(1)
            with monkeypatch.context() as patch:
                patch.setattr(sink_connection.AIOKafkaProducer, "commit_transaction", crash)
                await pool.add_games(4)
                await has_crashed.wait()
    async with open_pool() as pool:
        await pool.send_games(1)
        assert group_values_by_log(read_topic()) == [await pool.read_values()]


async def test_batches_write_no_checkpoint_and_a_clean_stop_survives_retention(
    open_pool, read_topic, real_kafka, topic, monkeypatch
):
    async with open_pool() as pool:
        await pool.wait_until_sent()
        with monkeypatch.context() as patch:
            patch.setattr(pool.journal, "write_metadata", None)
            for _ in range(3):
                await pool.send_games(1)
        await pool.sink.stop()
    delete_topic(real_kafka, topic)
    create_topic(real_kafka, topic)
    async with open_pool() as pool:
        await pool.send_games(2)
    assert list_sequences(read_topic()) == [4, 5]


async def test_idle_pool_writes_a_checkpoint_that_survives_retention(
    open_pool, read_topic, real_kafka, topic, monkeypatch
):
    monkeypatch.setattr(result_sink, "_CHECKPOINT_INTERVAL_SECONDS", 0.2)
    key = MetadataKey.RESULTS_CHECKPOINT.format(topic=topic)
    async with open_pool() as pool:
        await pool.send_games(3)
        await pool.wait_until(lambda: pool.journal.read_metadata(key)["sequence"] == 3)
    delete_topic(real_kafka, topic)
    create_topic(real_kafka, topic)
    async with open_pool() as pool:
        await pool.send_games(1)
    assert list_sequences(read_topic()) == [4]


async def test_zombie_that_fences_the_owner_repeats_no_result(open_pool, read_topic, tmp_path):
    async with open_pool("owner") as owner:
        await owner.send_games(2)
        await cancel_tasks([owner.task])
        await owner.add_games(3)
    shutil.copytree(tmp_path / "owner", tmp_path / "zombie")
    async with open_pool("owner") as owner, open_pool("zombie", start_sink=False) as zombie:
        await owner.wait_until_sent()
        zombie.start_sink()
        await zombie.wait_until_sent()
        await owner.send_games(2)
        assert group_values_by_log(read_topic()) == [await owner.read_values()]


async def test_recovery_reads_past_another_producers_open_transaction(
    open_pool, read_topic, real_kafka, topic
):
    create_topic(real_kafka, topic)
    other = Producer({"bootstrap.servers": real_kafka.address, "transactional.id": topic})
    other.init_transactions(30)
    other.begin_transaction()
    async with open_pool() as pool:
        await pool.wait_until_sent()
        for partition in range(4):
            other.produce(topic, b"", partition=partition)
        other.flush(30)
        await pool.send_games(5)
    async with open_pool() as pool:
        asyncio.get_running_loop().call_later(1, other.abort_transaction, 30)
        await pool.send_games(1)
    assert list_sequences(read_topic()) == [1, 2, 3, 4, 5, 6]


async def test_pools_share_a_topic_and_a_recreated_pool_starts_again(open_pool, read_topic):
    pools = [("data", "eu", 3), ("data", "us", 1), ("data", "us", 1), ("recreated", "eu", 1)]
    for directory, name, game_count in pools:
        async with open_pool(directory, name) as pool:
            await pool.send_games(game_count)
    logs = {}
    for record in read_topic():
        logs.setdefault((record.pool, record.log_id), []).append(record.sequence)
    assert sorted((pool, sequences) for (pool, _), sequences in logs.items()) == [
        ("eu", [1]),
        ("eu", [1, 2, 3]),
        ("us", [1, 2]),
    ]


async def test_restored_pool_sends_reused_sequence_numbers_under_a_new_log_id(
    open_pool, read_topic, tmp_path
):
    async with open_pool() as pool:
        await pool.send_games(3)
        copy_journals(tmp_path / "data", tmp_path / "backup")
        await pool.send_games(2)
        original_values = await pool.read_values()
    copy_journals(tmp_path / "backup", tmp_path / "restored", is_restore=True)
    async with open_pool("restored", start_sink=False) as pool:
        await pool.add_games(4)  # The journal passes the topic before Kafka is reachable.
    async with open_pool("restored") as pool:
        await pool.wait_until_sent()
        assert group_values_by_log(read_topic()) == [original_values, await pool.read_values(3)]


@pytest.mark.parametrize(("max_message_bytes", "team_size"), [(1_048_588, 10_000), (20_000, 2_000)])
async def test_result_that_exceeds_the_record_size_is_sent_without_teams(
    open_pool, read_topic, real_kafka, topic, max_message_bytes, team_size
):
    create_topic(real_kafka, topic, {"max.message.bytes": str(max_message_bytes)})
    teams = [{"players": [f"{side}{index}" for index in range(team_size)]} for side in "xy"]
    async with open_pool() as pool:
        await ingest_messages(pool.runtime, [make_game(*teams)])
        await pool.send_games(1)
        [large_value, *_], [small_value] = await pool.read_values(), await pool.read_values(1)
    expected = [json.loads(large_value) | {"teams": [], "truncated": True}, json.loads(small_value)]
    assert [json.loads(record.value) for record in read_topic()] == expected
    assert pool.sink.health.truncated_count == 1


async def test_deleted_topic_is_reported_and_continued_once_it_is_recreated(
    open_pool, read_topic, real_kafka, topic, monkeypatch, caplog
):
    async with open_pool() as pool:
        await pool.send_games(3)
        monkeypatch.setattr(sink_connection, "_OPERATION_TIMEOUT_SECONDS", 1)
        delete_topic(real_kafka, topic)
        await pool.add_games(2)
        await pool.wait_until(lambda: "does not exist" in (pool.sink.health.error or ""))
        monkeypatch.undo()
        assert pool.sink.health.sent_sequence == 3
        create_topic(real_kafka, topic)
        await pool.wait_until_sent()
    assert list_sequences(read_topic()) == [4, 5]
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert not [record for record in caplog.records if record.exc_info]


async def test_topic_that_is_recreated_while_idle_gets_no_duplicate_after_a_crash(
    open_pool, read_topic, real_kafka, topic
):
    async with open_pool() as pool:
        await pool.send_games(40)
    async with open_pool() as pool:
        await pool.wait_until_sent()
        delete_topic(real_kafka, topic)
        create_topic(real_kafka, topic)
        await pool.send_games(2)
    async with open_pool() as pool:
        await pool.send_games(1)
    assert list_sequences(read_topic()) == [41, 42, 43]


async def test_pool_whose_results_topic_is_a_source_topic_reports_an_error(open_pool, topic):
    async with open_pool(reserved_topics=[topic]) as pool:
        await pool.wait_until(lambda: "the daemon reads the topic" in pool.sink.health.error)
        assert pool.sink.health.sent_sequence == 0
