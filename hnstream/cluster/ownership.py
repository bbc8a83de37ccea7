"""Start the pools that the group assigns to this daemon, and stop the others."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Protocol

from hnstream.cluster.changelog import Changelog
from hnstream.cluster.config import GroupConfig
from hnstream.cluster.membership import GroupMembership
from hnstream.cluster.replica import ReplicatedJournal
from hnstream.cluster.shared_options import MemberOptions, agree_on_options
from hnstream.cluster.topics import TopicProvisioner, convert_kafka_errors
from hnstream.errors import FatalError, OwnershipLostError
from hnstream.rating.options import PoolOptions
from hnstream.runtime.tasks import cancel_tasks, run_in_daemon_thread
from hnstream.storage.data_directory import delete_pool_files, find_journals, get_journal_path
from hnstream.storage.journal import Journal

_REBALANCE_POLL_SECONDS = 0.1
_REBALANCE_TIMEOUT_SECONDS = 30.0
_REPLICA_RETRY_SECONDS = 15.0

log = logging.getLogger(__name__)


class PoolHost(Protocol):
    def start_pool(self, name: str) -> None:
        """Keep the pool open from now on, through `OwnershipManager.take_over_pool`."""

    async def stop_pool(self, name: str) -> None: ...


class OwnershipManager:
    def __init__(
        self,
        group: GroupConfig,
        daemon_id: str,
        options_by_pool: Mapping[str, MemberOptions],
        data_directory: Path,
        host: PoolHost,
    ) -> None:
        """Raises FatalError if `data_directory` has a single daemon's journal."""
        if journal_path := next(iter(find_journals(data_directory).values()), None):
            raise FatalError(
                f"{journal_path} is a single daemon's journal: move it into the group first, "
                "with `hnstream join`"
            )
        self.group = group
        self.replica_directory = group.get_replica_directory(data_directory)
        self._daemon_id, self._options_by_pool, self._host = daemon_id, options_by_pool, host
        self._topics = TopicProvisioner(group, list(options_by_pool))
        self._membership = GroupMembership(
            group, daemon_id, list(options_by_pool), self.replica_directory, self._topics
        )
        self._replica_deletion_lock = asyncio.Lock()
        self._ignored_options: dict[str, list[str]] = {}

    async def run(self) -> None:
        """Never returns. Raises FatalError."""
        self.replica_directory.mkdir(exist_ok=True)
        pool_names = {*self._options_by_pool, *find_journals(self.replica_directory)}
        loops = (
            self._membership.maintain_membership(),
            self._membership.track_assignment(),
            *map(self._follow_assignment, sorted(pool_names)),
        )
        tasks = list(map(asyncio.create_task, loops))
        try:
            # `gather` would cancel the tasks a second time, while they are leaving the group.
            failed, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
            failed.pop().result()
        finally:
            await cancel_tasks(tasks)

    def list_group_pools(self) -> list[str]:
        return sorted({*self._options_by_pool, *self._membership.assignment.owners})

    def list_other_members(self) -> list[str]:
        """Return their URLs."""
        urls = self._membership.assignment.urls
        return [url for daemon_id, url in urls.items() if daemon_id != self._daemon_id]

    def is_owner(self, pool_name: str) -> bool:
        return self._membership.assignment.owners.get(pool_name) == self._daemon_id

    def find_remote_owner(self, pool_name: str) -> str | None:
        """Return the URL of the pool's owner, if that is another daemon."""
        assignment = self._membership.assignment
        owner = assignment.owners.get(pool_name, self._daemon_id)
        return None if owner == self._daemon_id else assignment.urls[owner]

    def get_ignored_options(self, pool_name: str) -> list[str]:
        """Return the options in which this member differs from the group, for an open pool."""
        return self._ignored_options.get(pool_name, [])

    def list_errors(self) -> list[str]:
        """Return the reasons why this daemon is not a working member."""
        return self._membership.list_errors() + ["not in the group yet"] * (not self._is_member())

    def release_pool(self, name: str) -> None:
        """Have the group move a pool that failed here to a member on which it has not failed."""
        self._membership.report_failed_pool(name)

    async def wait_for_stable_assignment(self) -> None:
        """Ask the broker, because the last assignment is stale if this process has been paused.

        Raises OwnershipLostError if Kafka is unreachable.
        """
        with convert_kafka_errors("read the group's assignment"):
            async with asyncio.timeout(_REBALANCE_TIMEOUT_SECONDS):
                while not await self._membership.refresh_assignment():  # noqa: ASYNC110
                    await asyncio.sleep(_REBALANCE_POLL_SECONDS)

    async def take_over_pool(self, name: str) -> tuple[Journal, PoolOptions]:
        """Return the pool's up-to-date journal, and the options to load it with."""
        await self._topics.prepare_topics(name)
        await self._confirm_ownership(name)
        journal = await run_in_daemon_thread(self._open_replica, name)
        try:
            await run_in_daemon_thread(journal.replay_changelog)
            # If this process was paused since the last check, it may just have fenced the real
            # owner. If it is paused after this check, the real owner will fence it.
            await self._confirm_ownership(name)
            await run_in_daemon_thread(journal.start_replication)
            options, self._ignored_options[name] = await run_in_daemon_thread(
                agree_on_options, journal, self._options_by_pool[name]
            )
        except Exception:
            await run_in_daemon_thread(journal.close)
            raise
        return journal, options

    def _is_member(self) -> bool:
        return self._daemon_id in self._membership.assignment.urls

    async def _confirm_ownership(self, name: str) -> None:
        await self.wait_for_stable_assignment()
        if not self.is_owner(name):
            raise OwnershipLostError("the group no longer assigns this pool to this daemon")

    async def _follow_assignment(self, name: str) -> None:
        membership, log_fields = self._membership, {"pool": name}
        replica_path, last_error = get_journal_path(self.replica_directory, name), None
        while True:
            if self.is_owner(name):
                self._host.start_pool(name)
                while not self.find_remote_owner(name):
                    await membership.wait_for_new_assignment()
                log.info("the group assigned this pool to another daemon", extra=log_fields)
                await self._host.stop_pool(name)
            elif self._is_member() and self.find_remote_owner(name) and replica_path.exists():
                try:
                    async with self._replica_deletion_lock:
                        await run_in_daemon_thread(self._delete_stale_replica, name)
                except Exception as error:
                    if last_error != (last_error := str(error)):
                        log.warning("keeping the local copy: %s", last_error, extra=log_fields)
                    if not self.is_owner(name):
                        await membership.wait_for_new_assignment(_REPLICA_RETRY_SECONDS)
            else:
                await membership.wait_for_new_assignment()

    def _delete_stale_replica(self, name: str) -> None:
        """A replica that receives no updates would keep ids that are erased later."""
        with closing(self._open_replica(name)) as replica:
            replica.verify_changelog()
        delete_pool_files(replica.path)

    def _open_replica(self, name: str) -> ReplicatedJournal:
        changelog = Changelog(self.group, name)
        try:
            return ReplicatedJournal(get_journal_path(self.replica_directory, name), changelog)
        except Exception:
            changelog.close()
            raise
