"""A daemon's membership of its Kafka consumer group, and the assignment that the broker holds."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiokafka import AIOKafkaConsumer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from hnstream.cluster.assignment import (
    GroupAssignment,
    MemberSubscription,
    PoolAssignor,
    decode_assignment,
)
from hnstream.cluster.config import GroupConfig
from hnstream.cluster.topics import TopicProvisioner, connect_admin
from hnstream.kafka.compat import describe_error, stop_consumer
from hnstream.runtime.tasks import wait_for_event
from hnstream.storage.data_directory import find_journals

_SESSION_TIMEOUT_SECONDS = 10
_POLL_SECONDS = 0.5
_RETRY_SECONDS = 1.0
_FAILURE_EXPIRY_SECONDS = 600.0
_JOIN, _DESCRIBE = "join the group", "describe the group"

log = logging.getLogger(__name__)


class GroupMembership:
    def __init__(
        self,
        group: GroupConfig,
        daemon_id: str,
        pool_names: list[str],
        replica_directory: Path,
        topics: TopicProvisioner,
    ) -> None:
        self._group, self._daemon_id, self._topics = group, daemon_id, topics
        self._pool_names, self._replica_directory = pool_names, replica_directory
        self._assignor = PoolAssignor(self._build_subscription)
        self._errors: dict[str, str] = {}
        self._failure_times: dict[str, float] = {}
        self._announced_failures: list[str] = []
        self._must_rejoin = False
        self._assignment_changed = asyncio.Event()
        self.assignment = GroupAssignment()
        """The last stable one. It is kept during a rebalance, and while Kafka is unreachable."""

    def list_errors(self) -> list[str]:
        return list(self._errors.values())

    async def maintain_membership(self) -> None:
        """Never returns."""
        await self._retry_forever(_JOIN, self._join_and_poll)

    async def track_assignment(self) -> None:
        """Keep `assignment` current. Never returns."""
        await self._retry_forever(_DESCRIBE, self._poll_assignment)

    async def refresh_assignment(self) -> bool:
        """Ask the broker now, and return whether the group is stable. Raises KafkaError."""
        async with connect_admin(self._group.broker) as admin:
            return await self._refresh_assignment(admin)

    async def wait_for_new_assignment(self, timeout_seconds: float | None = None) -> None:
        await wait_for_event(self._assignment_changed, timeout_seconds)

    def report_failed_pool(self, pool_name: str) -> None:
        """Start a rebalance, unless the group knows of this failure already."""
        self._failure_times[pool_name] = time.monotonic()
        self._must_rejoin |= pool_name not in self._announced_failures

    async def _join_and_poll(self) -> None:
        group = self._group
        await self._topics.create_all_topics()
        topic = self._topics.select_subscription_topic()
        consumer = AIOKafkaConsumer(
            topic,
            **group.broker.build_client_options(),
            group_id=group.name,
            enable_auto_commit=False,
            partition_assignment_strategy=[self._assignor],
            session_timeout_ms=1000 * _SESSION_TIMEOUT_SECONDS,
            heartbeat_interval_ms=int(1000 * _POLL_SECONDS),
        )
        try:
            await consumer.start()
            self._errors.pop(_JOIN, None)
            while True:
                if self._must_rejoin:
                    self._must_rejoin = False
                    consumer.subscribe([topic])
                await consumer.getmany(timeout_ms=1000)
        finally:
            await stop_consumer(consumer)

    async def _poll_assignment(self) -> None:
        async with connect_admin(self._group.broker) as admin:
            while True:
                await self._refresh_assignment(admin)
                self._errors.pop(_DESCRIBE, None)
                await asyncio.sleep(_POLL_SECONDS)

    async def _refresh_assignment(self, admin: AIOKafkaAdminClient) -> bool:
        """Return False, and keep the last assignment, unless the group is stable."""
        [response] = await admin.describe_consumer_groups([self._group.name])
        [(_, _, state, _, protocol, members, *_)] = response.groups
        if is_stable := (state, protocol) == ("Stable", PoolAssignor.name):
            *_, member_assignment = members[0]
            if (assignment := decode_assignment(member_assignment)) != self.assignment:
                self.assignment = assignment
                self._assignment_changed.set()
                self._assignment_changed = asyncio.Event()
        return is_stable

    async def _retry_forever(self, action: str, attempt: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await attempt()
            except (KafkaError, OSError) as error:
                message = f"cannot {action}: {describe_error(error)}"
                if self._errors.get(action) != message:
                    log.warning("%s", message)
                    self._errors[action] = message
            await asyncio.sleep(_RETRY_SECONDS)

    def _build_subscription(self, last_assignment: GroupAssignment) -> MemberSubscription:
        url, replicas = self._group.advertised_url, list(find_journals(self._replica_directory))
        oldest_time = time.monotonic() - _FAILURE_EXPIRY_SECONDS
        failed_pools = [name for name, when in self._failure_times.items() if when > oldest_time]
        self._announced_failures = failed_pools
        return MemberSubscription(
            self._daemon_id, url, self._pool_names, replicas, last_assignment, failed_pools
        )
