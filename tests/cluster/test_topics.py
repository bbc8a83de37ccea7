"""The creation of changelog topics."""

import asyncio
import signal

import pytest
from confluent_kafka.admin import NewTopic

from harness.kafka_client import create_admin_client
from harness.kafka_server import KafkaServer
from harness.polling import wait_until
from harness.server import find_free_port
from hnstream.cluster.config import GroupConfig
from hnstream.cluster.topics import ChangelogTopics, TopicProvisioner
from hnstream.kafka.config import BrokerConfig


def fetch_metadata(kafka):
    return create_admin_client(kafka).list_topics(timeout=10)


@pytest.mark.skipif(not KafkaServer.is_available(), reason="requires a real Kafka broker")
def test_replication_factor_includes_an_offline_broker(tmp_path):
    topics = ChangelogTopics.for_pool("group", "pool")
    with KafkaServer(tmp_path / "first") as first_broker:
        listener = f"PLAINTEXT://127.0.0.1:{find_free_port()}"
        properties = {
            "node.id": 2,
            "process.roles": "broker",
            "controller.quorum.voters": f"1@{first_broker.controller_address}",
            "listeners": listener,
            "advertised.listeners": listener,
        }
        admin = create_admin_client(first_broker)
        with KafkaServer(tmp_path / "second", properties=properties) as second_broker:
            admin.create_topics([NewTopic("games", 1, replication_factor=2)])["games"].result()
            second_broker.stop(signal.SIGTERM)
        wait_until(lambda: len(fetch_metadata(first_broker).brokers) == 1, "one live broker")
        group = GroupConfig("group", BrokerConfig(first_broker.address))
        asyncio.run(TopicProvisioner(group, ["pool"]).prepare_topics("pool"))
        topic_metadata = fetch_metadata(first_broker).topics
        assert [len(topic_metadata[name].partitions[0].replicas) for name in topics] == [2, 2]
