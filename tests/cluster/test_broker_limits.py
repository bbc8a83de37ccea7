"""A changelog on a broker that forgets idle producers quickly and allows only small records."""

import asyncio
import random
from contextlib import ExitStack

import pytest

from harness.kafka_server import KafkaServer
from harness.polling import wait_until
from hnstream.cluster.changelog import Changelog
from hnstream.cluster.config import GroupConfig
from hnstream.cluster.replica import ReplicatedJournal
from hnstream.cluster.topics import TopicProvisioner
from hnstream.errors import OwnershipLostError
from hnstream.kafka.config import BrokerConfig

pytestmark = pytest.mark.skipif(not KafkaServer.is_available(), reason="requires a real broker")

BROKER_PROPERTIES = {
    "message.max.bytes": 100_000,
    "transactional.id.expiration.ms": 1_000,
    "transaction.remove.expired.transaction.cleanup.interval.ms": 200,
    "producer.id.expiration.ms": 1_000,
    "producer.id.expiration.check.interval.ms": 200,
}


def wait_until_transactional_ids_expire(broker):
    """Only the coordinator's log shows this, as a tombstone: a record whose value length is -1."""
    [log_path] = broker.directory.glob("data/__transaction_state-0/*.log")
    # A record ends with its value's length and its header count, as zigzag varints.
    wait_until(lambda: log_path.read_bytes().endswith(b".games\x01\x00"), "the expiry")


def test_write_succeeds_after_expiry_unless_another_owner_has_written(tmp_path):
    with ExitStack() as stack:
        broker = stack.enter_context(KafkaServer(tmp_path / "kafka", properties=BROKER_PROPERTIES))
        group = GroupConfig("group", BrokerConfig(broker.address))
        asyncio.run(TopicProvisioner(group, ["pool"]).prepare_topics("pool"))

        def open_replica(directory_name):
            (directory := tmp_path / directory_name).mkdir()
            journal = ReplicatedJournal(directory / "pool.journal", Changelog(group, "pool"))
            stack.callback(journal.close)
            journal.replay_changelog()
            journal.start_replication()
            return journal

        first_owner, large_value = open_replica("first"), random.Random(0).randbytes(2_000_000)
        wait_until_transactional_ids_expire(broker)
        first_owner.write_metadata("key", "small")
        first_owner.write_metadata("key", large_value)

        second_owner = open_replica("second")
        assert second_owner.read_metadata("key") == large_value
        second_owner.write_metadata("key", "second")
        wait_until_transactional_ids_expire(broker)
        for _ in range(2):
            with pytest.raises(OwnershipLostError, match="another daemon has taken it over"):
                first_owner.write_metadata("key", "stale")
        assert open_replica("third").read_metadata("key") == "second"
