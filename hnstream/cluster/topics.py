"""Create and verify the two topics that hold a pool's changelog."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import NamedTuple

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import (
    KafkaError,
    TopicAlreadyExistsError,
    UnknownTopicOrPartitionError,
    for_code,
)

from hnstream.cluster.config import GroupConfig
from hnstream.errors import OwnershipLostError
from hnstream.kafka.compat import ConfigResource, ConfigResourceType, describe_error
from hnstream.kafka.config import BrokerConfig

_MAX_REPLICATION_FACTOR = 3
_MAX_DESCRIBE_ATTEMPTS = 50
_MIN_MESSAGE_BYTES = 1_000_000  # One part of a row, with its key and headers.
_GAMES_SETTINGS = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
# A record that an erasure replaces leaves the broker's disk within a day.
_STATE_SETTINGS = {"cleanup.policy": "compact", "max.compaction.lag.ms": "86400000"}


class ChangelogTopics(NamedTuple):
    games: str
    """Append-only rows, which identify players by number."""
    state: str
    """Log-compacted rows: everything that can change, including player ids."""

    @classmethod
    def for_pool(cls, group_name: str, pool_name: str) -> ChangelogTopics:
        return cls(f"{group_name}.{pool_name}.games", f"{group_name}.{pool_name}.state")

    def list_settings(self) -> dict[str, dict[str, str]]:
        """Return the required settings, by topic."""
        return {self.games: _GAMES_SETTINGS, self.state: _STATE_SETTINGS}


@asynccontextmanager
async def connect_admin(broker: BrokerConfig) -> AsyncIterator[AIOKafkaAdminClient]:
    admin = AIOKafkaAdminClient(**broker.build_client_options(), request_timeout_ms=10_000)
    try:
        await admin.start()
        yield admin
    finally:
        await admin.close()


@contextmanager
def convert_kafka_errors(action: str) -> Iterator[None]:
    try:
        yield
    except (KafkaError, OSError) as error:
        raise OwnershipLostError(f"cannot {action}: {describe_error(error)}") from None


class TopicProvisioner:
    """Creates each pool's topics at most once, so that deleted ones are reported, not replaced."""

    def __init__(self, group: GroupConfig, pool_names: Iterable[str]) -> None:
        self._broker = group.broker
        self._topics = {name: ChangelogTopics.for_pool(group.name, name) for name in pool_names}
        self._uncreated_pools = set(self._topics)
        self._replication_factor = 0

    def select_subscription_topic(self) -> str:
        """A member must subscribe to some topic, and the group has permission to read these."""
        return self._topics[min(self._topics, key=self._uncreated_pools.__contains__)].games

    async def create_all_topics(self) -> None:
        """Raises KafkaError. One pool's error is left for `prepare_topics` to raise."""
        async with connect_admin(self._broker) as admin:
            await self._create_topics(admin, self._topics)

    async def prepare_topics(self, pool_name: str) -> None:
        """Raises OwnershipLostError if they are missing, or if a setting could lose records."""
        topics = self._topics[pool_name]
        with convert_kafka_errors(f"use the topics {' and '.join(topics)}"):
            async with connect_admin(self._broker) as admin:
                for error_code in (await self._create_topics(admin, [pool_name])).values():
                    raise for_code(error_code)("a topic could not be created")
                await _check_settings(admin, topics.list_settings())

    async def _create_topics(
        self, admin: AIOKafkaAdminClient, pool_names: Iterable[str]
    ) -> dict[str, int]:
        """Return the error code of each topic that could not be created."""
        names, error_codes = self._uncreated_pools.intersection(pool_names), {}
        settings = {**self._topics[name].list_settings() for name in names}
        if missing := sorted(settings.keys() - await list_existing_topics(admin, settings)):
            factor = self._replication_factor or min(
                await _count_brokers(admin), _MAX_REPLICATION_FACTOR
            )
            self._replication_factor = factor
            common = {
                "min.insync.replicas": str(max(factor - 1, 1)),
                "max.message.bytes": str(_MIN_MESSAGE_BYTES),
            }
            new = [NewTopic(t, 1, factor, topic_configs=settings[t] | common) for t in missing]
            for topic, error_code, *_ in (await admin.create_topics(new)).topic_errors:
                if error_code not in (0, TopicAlreadyExistsError.errno):
                    error_codes[topic] = error_code
        self._uncreated_pools -= {
            n for n in names if error_codes.keys().isdisjoint(self._topics[n])
        }
        return error_codes


async def list_existing_topics(admin: AIOKafkaAdminClient, names: Collection[str]) -> list[str]:
    descriptions = await admin.describe_topics(list(names)) if names else []
    return [topic["topic"] for topic in descriptions if topic["partitions"]]


async def _count_brokers(admin: AIOKafkaAdminClient) -> int:
    """The cluster lists only live brokers, so the replicas of other topics supply the rest."""
    live_brokers = [broker["node_id"] for broker in (await admin.describe_cluster())["brokers"]]
    partitions = [*topic["partitions"] for topic in await admin.describe_topics()]
    return len({*live_brokers, *[*partition["replicas"] for partition in partitions]})


async def _check_settings(admin: AIOKafkaAdminClient, required: dict[str, dict[str, str]]) -> None:
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in required]
    for _ in range(_MAX_DESCRIBE_ATTEMPTS):  # A new topic takes a moment to reach every broker.
        [response] = await admin.describe_configs(resources)
        if all(code != UnknownTopicOrPartitionError.errno for code, *_ in response.resources):
            break
        await asyncio.sleep(0.1)
    for error_code, _, _, topic, entries in response.resources:
        if error_code:
            raise for_code(error_code)(f"cannot read the settings of the topic {topic}")
        for setting, value, *_ in entries:
            expected = required[topic].get(setting, value)
            is_valid = expected == value
            if setting == "max.compaction.lag.ms":
                is_valid = int(value) <= int(expected)
            elif setting == "max.message.bytes":
                expected, is_valid = _MIN_MESSAGE_BYTES, int(value) >= _MIN_MESSAGE_BYTES
            if not is_valid:
                raise OwnershipLostError(
                    f"the topic {topic} holds a journal, so it needs {setting}={expected}"
                )
