"""Delete the changelog of a pool that no member of the group is configured with."""

from contextlib import closing

from aiokafka.errors import UnknownTopicOrPartitionError, for_code
from msgspec import msgpack

from hnstream.cluster.changelog import Changelog
from hnstream.cluster.config import GroupConfig
from hnstream.cluster.topics import (
    ChangelogTopics,
    connect_admin,
    convert_kafka_errors,
    list_existing_topics,
)
from hnstream.runtime.tasks import run_in_daemon_thread
from hnstream.storage.journal_format import MetadataKey
from hnstream.storage.sqlite import strip_checksum


async def read_journal_id(group: GroupConfig, pool_name: str) -> str | None:
    """Return None if the pool has no changelog. Raises FatalError."""
    state_topic = ChangelogTopics.for_pool(group.name, pool_name).state

    def read_state_topic() -> str | None:
        with closing(Changelog(group, pool_name)) as changelog:
            for page in changelog.read_pages({}, [state_topic]):
                for table, primary_key, values in page.rows:
                    if (table, primary_key) == ("facts", [MetadataKey.JOURNAL_ID]) and values:
                        return str(msgpack.decode(strip_checksum(values[1])))
        return None

    with convert_kafka_errors(f"describe the topic {state_topic}"):
        async with connect_admin(group.broker) as admin:
            exists = await list_existing_topics(admin, [state_topic])
    return await run_in_daemon_thread(read_state_topic) if exists else None


async def delete_changelog(group: GroupConfig, pool_name: str) -> bool:
    """Return whether either topic existed. Raises FatalError."""
    topics = ChangelogTopics.for_pool(group.name, pool_name)
    with convert_kafka_errors(f"delete the topics {' and '.join(topics)}"):
        async with connect_admin(group.broker) as admin:
            error_codes = dict((await admin.delete_topics(list(topics))).topic_error_codes).values()
        for error_code in set(error_codes) - {0, UnknownTopicOrPartitionError.errno}:
            raise for_code(error_code)
    return 0 in error_codes
