"""Move a single daemon's pool into a group, for `hnstream join`."""

import asyncio
from contextlib import closing
from pathlib import Path

from hnstream.cluster.changelog import Changelog
from hnstream.cluster.config import GroupConfig
from hnstream.cluster.replica import ReplicatedJournal
from hnstream.cluster.topics import TopicProvisioner
from hnstream.storage.data_directory import delete_pool_files, list_pool_files


def move_pool_into_group(journal_path: Path, group: GroupConfig) -> None:
    """Upload the journal, and keep the pool's files as a replica. Blocks, and raises FatalError."""
    pool_name = journal_path.stem
    asyncio.run(TopicProvisioner(group, [pool_name]).prepare_topics(pool_name))
    with closing(ReplicatedJournal(journal_path, Changelog(group, pool_name))) as journal:
        journal.upload_journal()
    replica_directory = group.get_replica_directory(journal_path.parent)
    replica_directory.mkdir(exist_ok=True)
    delete_pool_files(replica_directory / journal_path.name)
    for path in list_pool_files(journal_path):
        path.move_into(replica_directory)
