"""A daemon's exclusive right to write a pool's keys in Redis. Every write goes through it.

The pool's meta hash records the journal that the ratings came from, the daemon that owns the keys
and the sequence number of its last write. That prevents overwriting another pool or another daemon,
and detects a Redis that has lost writes.
"""

import asyncio
import time
from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

from redis.asyncio import Connection, Redis
from redis.exceptions import RedisClusterException, RedisError

from hnstream.errors import OwnershipLostError
from hnstream.matchmaking.redis_keys import SCHEMA_VERSION, RedisKeys
from hnstream.redis.config import PublisherConfig
from hnstream.redis.connection import Command, execute_commands
from hnstream.storage.journal import Journal
from hnstream.storage.journal_format import MetadataKey

REDIS_ERRORS = RedisError, RedisClusterException, OSError
HEARTBEAT_SECONDS = 1.0
_MISSED_HEARTBEATS_FOR_TAKEOVER = 4


class OutOfSyncError(Exception):
    """Redis no longer holds what this daemon last wrote."""


class LeaseState(NamedTuple):
    """Fields of the meta hash, which are None if absent."""

    journal_id: Any
    published_game_count: Any
    owner: Any
    sequence: Any
    heartbeat: Any


class LeaseClaim(NamedTuple):
    published_game_count: int
    """How many of this journal's games Redis reflects, or -1 if that is unknown."""
    replaces_other_journal: bool


class RedisLease:
    _connection: Connection

    def __init__(
        self, client: Redis, keys: RedisKeys, journal: Journal, config: PublisherConfig
    ) -> None:
        self._client, self._keys, self._journal, self._config = client, keys, journal, config
        self._sequence = 0
        self._is_in_sync = False
        self._watch_commands = ("WATCH", keys.meta), ("HMGET", keys.meta, "owner", "sequence")

    @property
    def server_address(self) -> tuple[object, object]:
        """It differs between the nodes of a Redis Cluster."""
        options = self._client.connection_pool.connection_kwargs
        return options.get("host"), options.get("port")

    async def acquire(self, player_count: int) -> LeaseClaim:
        """Raises OwnershipLostError if the keys belong to a live daemon or to another journal."""
        client, keys, config, journal = self._client, self._keys, self._config, self._journal
        journal_id, published_game_count, owner, sequence, _ = state = await read_lease(
            client, keys
        )
        is_own_journal = journal_id == journal.id
        if config.is_group_member:
            # Only the pool's owner can write to its changelog, so this write proves ownership.
            await asyncio.to_thread(
                journal.write_metadata, MetadataKey.REDIS_OWNER, config.daemon_id
            )
        await check_lease_available(client, keys, config, state, journal.id, player_count)

        connection_pool: Any = self._client.connection_pool
        self._connection = await connection_pool.get_connection()
        _, last_write = await execute_commands(self._connection, *self._watch_commands)
        self._is_in_sync, self._sequence = last_write == [owner, sequence], int(sequence or 0)
        return LeaseClaim(
            int(published_game_count) if published_game_count and is_own_journal else -1,
            replaces_other_journal=bool(journal_id) and not is_own_journal,
        )

    async def write_transaction(self, commands: Iterable[Command], **meta_fields: Any) -> None:
        """Run `commands` and set `meta_fields` atomically. Raises OutOfSyncError or RedisError.

        This takes one round trip, because each write ends by setting the WATCH for the next.
        """
        meta_key, daemon_id = self._keys.meta, self._config.daemon_id
        self._check_connected()
        if self._is_in_sync:
            self._sequence += 1
            fields = {"schema": SCHEMA_VERSION, "journal": self._journal.id, "owner": daemon_id}
            fields |= meta_fields | {"sequence": self._sequence, "heartbeat": int(time.time())}
            set_meta = "HSET", meta_key, *chain.from_iterable(fields.items())
            *_, results, _, last_write = await execute_commands(
                self._connection, ("MULTI",), *commands, set_meta, ("EXEC",), *self._watch_commands
            )
            self._is_in_sync = last_write == self.get_probe()[1]
            if results:
                return
        raise OutOfSyncError(
            f"{meta_key} was flushed, restored from a dump, or written by another daemon"
        )

    def get_probe(self) -> tuple[Command, list[str]]:
        """Return a read command, and its reply for as long as Redis holds the last write."""
        return self._watch_commands[1], [self._config.daemon_id, str(self._sequence)]

    async def execute_reads(self, commands: list[Command]) -> list[Any]:
        self._check_connected()
        return await execute_commands(self._connection, *commands)

    async def disconnect(self) -> None:
        """Close all of the client's connections. Call `reconnect` before the next write."""
        connection_pool: Any = self._client.connection_pool
        await connection_pool.disconnect()
        if manager := getattr(connection_pool, "sentinel_manager", None):
            for sentinel in manager.sentinels:
                await sentinel.connection_pool.disconnect()

    async def reconnect(self) -> None:
        await self._connection.connect()  # type: ignore[no-untyped-call]
        _, last_write = await execute_commands(self._connection, *self._watch_commands)
        self._is_in_sync &= last_write == self.get_probe()[1]

    def _check_connected(self) -> None:
        if not self._connection.is_connected:
            message = f"Redis connection closed; WATCH on {self._keys.meta} is no longer active"
            raise OutOfSyncError(message)


async def read_lease(client: Redis, keys: RedisKeys) -> LeaseState:
    fields = "journal", "shown", "owner", "sequence", "heartbeat"
    return LeaseState._make(await client.hmget(keys.meta, fields))


async def is_lease_renewed(client: Redis, keys: RedisKeys, state: LeaseState) -> bool:
    """Wait for a few heartbeats, and return whether any writer changes `state`."""
    for _ in range(_MISSED_HEARTBEATS_FOR_TAKEOVER):
        await asyncio.sleep(HEARTBEAT_SECONDS)
        if await read_lease(client, keys) != state:
            return True
    return False


async def check_lease_available(
    client: Redis,
    keys: RedisKeys,
    config: PublisherConfig,
    state: LeaseState,
    journal_id: str | None,
    player_count: int,
) -> None:
    """Raise OwnershipLostError if the keys belong to a live daemon or to another journal."""
    is_own_journal = journal_id is not None and state.journal_id == journal_id
    is_group_takeover = config.is_group_member and is_own_journal
    has_other_owner = state.owner not in (None, config.daemon_id) and not is_group_takeover
    if has_other_owner and await is_lease_renewed(client, keys, state):
        raise OwnershipLostError(f"another daemon is publishing to {keys.meta} in Redis")
    if is_own_journal or config.replace_foreign_ratings:
        return
    # If the meta hash was evicted, only the count of ratings can show whose they are.
    if await client.hlen(keys.ratings) > (0 if state.journal_id else player_count):
        raise OwnershipLostError(
            f"{keys.ratings} in Redis holds a ladder that did not come from this data "
            "directory. Set --data-dir to that ladder's directory, restore its backup, or give "
            "this pool another name. To discard the ladder in Redis, start once with "
            "--replace-redis"
        )
