"""Broker faults, topic changes and producer features such as compression and transactions."""

import json
import signal
import time

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import NewPartitions, NewTopic

from harness.games import START_TIME, make_game, simulate_games
from harness.kafka_client import create_admin_client, produce_messages
from harness.kafka_server import KafkaServer
from harness.polling import wait_until
from harness.redis_client import read_published_ratings
from harness.settings import FIXED_OPTIONS
from tests.support.factories import make_rater
from tests.support.ratings import assert_same_ratings

GAMES = simulate_games(100, 900)


def get_gap_reasons(daemon):
    """Return the reason of each reject that reports missing offsets."""
    rejects = daemon.get("rejects")["rejects"]
    return [reject["reason"] for reject in rejects if reject["kind"] == "gap"]


def test_every_compression_codec_is_decoded(daemons, kafka, topic):
    for index, codec in enumerate(["none", "gzip", "snappy", "lz4", "zstd"]):
        config = {"compression.type": codec, "linger.ms": 200}
        produce_messages(kafka, topic, GAMES[100 * index :][:100], partition=0, config=config)
    assert daemons.start(kafka=kafka, topic=topic).wait_until_converged(500)["rejected"] == 0


def test_only_committed_transactions_are_ingested(daemons, real_kafka, topic):
    produce_messages(real_kafka, topic, GAMES[:10])
    daemon = daemons.start(kafka=real_kafka, topic=topic)
    producer = Producer({"bootstrap.servers": real_kafka.address, "transactional.id": topic})
    producer.init_transactions(60)
    abort, commit = producer.abort_transaction, producer.commit_transaction
    for first_id, end_transaction in (100, abort), (200, commit), (300, abort):
        producer.begin_transaction()
        for game in GAMES[first_id : first_id + 100]:
            producer.produce(topic, json.dumps(game))
        producer.flush()
        end_transaction(60)
    produce_messages(real_kafka, topic, GAMES[10:20])
    daemon.wait_until_converged(120)
    daemon.stop()

    status = daemon.start().wait_until_converged(120)
    assert (status["duplicates"], get_gap_reasons(daemon)) == (0, [])
    game_statuses = [daemon.get(f"games/{game_id}")["status"] for game_id in (100, 200, 300)]
    assert game_statuses == ["unseen", "rated", "unseen"]


@pytest.mark.parametrize("partitions", [(0, 1), (1, 0)], ids=["in_time_order", "reversed"])
def test_ratings_are_independent_of_partition_read_order(daemons, kafka, redis, topic, partitions):
    games = [make_game("b", "a", day=0), make_game("c", "a", day=1)]
    first, second = partitions
    produce_messages(kafka, topic, [games[first]], partition=first)
    daemon = daemons.start(*FIXED_OPTIONS, kafka=kafka, topic=topic, redis=redis)
    daemon.wait_until_converged(1)
    produce_messages(kafka, topic, [games[second]], partition=second)
    daemon.wait_until_converged(2)
    assert_same_ratings(read_published_ratings(redis, topic), make_rater(games), tolerance=0.05)


def test_added_partitions_are_consumed(daemons, real_kafka, topic):
    produce_messages(real_kafka, topic, GAMES[:100])
    daemon = daemons.start(kafka=real_kafka, topic=topic)
    admin = create_admin_client(real_kafka)
    admin.create_partitions([NewPartitions(topic, 6)])[topic].result()
    wait_until(lambda: len(admin.list_topics(topic).topics[topic].partitions) == 6, "6 partitions")
    produce_messages(real_kafka, topic, GAMES[100:200], partition=5)
    assert daemon.wait_until_converged(200)["duplicates"] == 0


@pytest.mark.usefixtures("real_kafka")
def test_broker_outage_is_reported_and_ingestion_resumes(daemons, topic, tmp_path):
    with KafkaServer(tmp_path / "dedicated-kafka") as broker:
        produce_messages(broker, topic, GAMES[:300])
        daemon = daemons.start(kafka=broker, topic=topic)
        group_member = daemons.start("--group=ladders", name="member", kafka=broker, topic=topic)
        daemon.wait_until_converged(300)
        group_member.wait_until_converged(300)
        assert daemon.get_metric("kafka_up") == 1

        broker.stop(signal.SIGKILL)
        wait_until(lambda: daemon.request("/readyz").status == 503, "status 503 from /readyz")
        assert "kafka" in daemon.request("/readyz").body
        assert (daemon.get_metric("kafka_up"), daemon.request("/healthz").status) == (0, 200)
        assert daemon.get("ratings?player=1")["ratings"]["1"]["games"] > 0

        broker.start()
        produce_messages(broker, topic, GAMES[300:])
        assert daemon.wait_until_converged(len(GAMES))["duplicates"] == 0
        assert get_gap_reasons(daemon) == []
        assert group_member.wait_until_converged(len(GAMES))["duplicates"] == 0

        broker.stop(signal.SIGKILL)
        assert daemon.stop(signal.SIGTERM) == group_member.stop(signal.SIGTERM) == 0


def test_offsets_deleted_by_retention_are_reported(daemons, real_kafka, topic):
    produce_messages(real_kafka, topic, GAMES[:100], partition=0)
    daemon = daemons.start(kafka=real_kafka, topic=topic)
    daemon.wait_until_converged(100)
    daemon.stop()
    produce_messages(real_kafka, topic, GAMES[100:300], partition=0)
    admin = create_admin_client(real_kafka)
    [deletion] = admin.delete_records([TopicPartition(topic, 0, 250)]).values()
    deletion.result()

    daemon.start().wait_until_converged(150)
    assert get_gap_reasons(daemon) == ["offsets 100 to 249 were deleted before they were read"]
    assert daemon.get_metric("rejected_total", reason="gap") == 1
    gap_timestamp = daemon.get_metric("kafka_gap_timestamp_seconds")
    daemon.stop()
    assert daemon.start().get_metric("kafka_gap_timestamp_seconds") == gap_timestamp > 0
    assert "offsets 100 to 249" in daemon.read_log()


@pytest.mark.parametrize("daemon_state", ["running", "paused", "stopped"])
@pytest.mark.parametrize("record_count", [50, 500], ids=["shorter", "longer"])
def test_recreated_topic_is_reported_and_consumed_from_beginning(
    daemons, real_kafka, topic, record_count, daemon_state
):
    produce_messages(real_kafka, topic, GAMES[:100], partition=0)
    daemon = daemons.start(kafka=real_kafka, topic=topic)
    admin = create_admin_client(real_kafka)
    daemon.wait_until_converged(100)
    if daemon_state == "stopped":
        daemon.stop()
    elif daemon_state == "paused":
        # No fetch observes the topic while it is missing or only partly rewritten.
        daemon.process.send_signal(signal.SIGSTOP)
    admin.delete_topics([topic])[topic].result()
    admin.create_topics([NewTopic(topic, 4)])[topic].result()
    produce_messages(real_kafka, topic, GAMES[100:][:record_count], partition=0)
    if daemon_state == "stopped":
        daemon.start()
    daemon.process.send_signal(signal.SIGCONT)
    daemon.wait_until_converged(100 + record_count)
    [gap_reason] = get_gap_reasons(daemon)
    assert "the topic was recreated" in gap_reason


def test_daemon_waits_for_missing_topic_without_creating_it(daemons, real_kafka, topic):
    daemon = daemons.create(kafka=real_kafka, topic=topic)
    admin = create_admin_client(real_kafka)
    daemon.spawn()
    for game_count in 10, 20:
        daemon.wait_for_readiness_error("does not exist")
        time.sleep(1.5)
        assert topic not in admin.list_topics().topics
        produce_messages(real_kafka, topic, GAMES[:game_count])
        daemon.wait_until_converged(game_count)
        admin.delete_topics([topic])[topic].result()


@pytest.mark.parametrize(("start", "expected_count"), [("latest", 1), (START_TIME + 50, 3)])
def test_start_option_applies_only_to_new_pool(daemons, real_kafka, topic, start, expected_count):
    producer = Producer({"bootstrap.servers": real_kafka.address})
    for elapsed_seconds in 0, 50, 99:
        timestamp_ms = 1000 * (START_TIME + elapsed_seconds)
        producer.produce(topic, json.dumps(make_game("a", "b")), timestamp=timestamp_ms)
    producer.flush()
    daemon = daemons.start(f"--start={start}", kafka=real_kafka, topic=topic)
    daemon.stop()
    produce_messages(real_kafka, topic, [make_game("a", "b")])
    assert daemon.start().wait_until_converged(expected_count)["rejected"] == 0


def test_start_latest_consumes_all_of_topic_created_later(daemons, real_kafka, topic):
    daemon = daemons.create("--start=latest", kafka=real_kafka, topic=topic)
    daemon.spawn()
    daemon.wait_for_readiness_error("does not exist")
    daemon.stop()
    produce_messages(real_kafka, topic, [make_game("a", "b") for _ in range(20)])
    assert daemon.start().wait_until_converged(20)["rejected"] == 0
