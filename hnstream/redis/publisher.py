"""Keep a pool published to Redis: start a new session after every error, and pause it when idle."""

import asyncio
import logging
from typing import Any

from hnstream.matchmaking.redis_keys import RedisKeys
from hnstream.redis.commands import CommandBuilder
from hnstream.redis.config import PublisherConfig
from hnstream.redis.connection import Command, connect_to_primary
from hnstream.redis.idle import IdleMonitor, IdlePool
from hnstream.redis.lease import REDIS_ERRORS, OutOfSyncError, RedisLease
from hnstream.redis.session import KeyMissingError, Phase, PublishSession
from hnstream.runtime.clock import Clock
from hnstream.runtime.pool_runtime import PoolRuntime
from hnstream.storage.journal import Journal

_RETRY_SECONDS = 1.0
# Each lasts one heartbeat. The session checks its keys after the first, which records their sizes.
_IDLE_ROUNDS_BEFORE_PAUSE = 3

log = logging.getLogger(__name__)


class Publisher:
    def __init__(
        self,
        config: PublisherConfig,
        runtime: PoolRuntime,
        journal: Journal,
        idle_monitor: IdleMonitor,
        clock: Clock,
    ) -> None:
        assert runtime.outbox
        self._config, self._runtime, self._outbox = config, runtime, runtime.outbox
        self._journal, self._idle_monitor, self._clock = journal, idle_monitor, clock
        self._keys = RedisKeys(runtime.name)
        self._must_refill = False
        runtime.health.report_error("redis", "not connected yet")

    async def run(self) -> None:
        """Never returns. Raises OwnershipLostError if the keys belong to another writer."""
        health = self._runtime.health
        while True:
            try:
                await self._run_session()
            except (*REDIS_ERRORS, OutOfSyncError) as error:
                self._must_refill |= isinstance(error, KeyMissingError)
                if health.report_error("redis", message := str(error) or type(error).__name__):
                    log.warning("Redis is out of date: %s", message)
                await asyncio.sleep(0 if isinstance(error, OutOfSyncError) else _RETRY_SECONDS)

    async def _run_session(self) -> None:
        async with connect_to_primary(self._config.url, self._keys.meta) as client:
            lease = RedisLease(client, self._keys, self._journal, self._config)
            session = PublishSession(
                client, lease, self._runtime, self._outbox, self._clock, self._must_refill
            )
            idle_round_count, health_state, key_sizes = 0, self._get_health_state(), list[Any]()

            async def pause_if_idle() -> None:
                nonlocal idle_round_count, health_state, key_sizes
                previous_state, health_state = health_state, self._get_health_state()
                is_idle = health_state == previous_state and self._is_up_to_date(session)
                idle_round_count = idle_round_count + 1 if is_idle else 0
                if idle_round_count == 1:
                    key_sizes = await lease.execute_reads(self._list_size_probes())
                elif idle_round_count == _IDLE_ROUNDS_BEFORE_PAUSE:
                    await self._pause_until_change(lease, health_state, key_sizes)
                    idle_round_count = 0

            try:
                await session.run(pause_if_idle)
            finally:
                self._must_refill &= session.phase is not Phase.STREAM

    async def _pause_until_change(
        self, lease: RedisLease, health_state: object, key_sizes: list[Any]
    ) -> None:
        lease_probe, lease_reply = lease.get_probe()
        pool = IdlePool(
            meta_key=self._keys.meta,
            probes=[lease_probe, *self._list_size_probes()],
            expected_replies=[lease_reply, *key_sizes],
            is_unchanged=lambda: self._get_health_state() == health_state,
            resume=self._outbox.has_changes.set,
        )
        await lease.disconnect()
        with self._idle_monitor.watch_pool(self._config.url, lease.server_address, pool):
            await self._outbox.has_changes.wait()
        await lease.reconnect()

    def _is_up_to_date(self, session: PublishSession) -> bool:
        is_converged = session.phase is Phase.STREAM and self._runtime.is_converged
        return is_converged and not self._outbox.has_changes.is_set()

    def _get_health_state(self) -> object:
        """Return the values that the published `state` depends on."""
        health = self._runtime.health
        return tuple(health.errors), health.total_lag

    def _list_size_probes(self) -> list[Command]:
        keys = self._keys
        leaderboard_keys = CommandBuilder(self._runtime.queries, keys).list_leaderboard_keys()
        other_keys = keys.aliases, keys.erased, keys.operations, keys.overall, *leaderboard_keys
        return [("HLEN", keys.ratings), ("EXISTS", *other_keys)]
