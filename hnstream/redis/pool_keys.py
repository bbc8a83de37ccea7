"""Check or delete the Redis keys of a pool that is not open."""

import sys
from contextlib import suppress

from hnstream.errors import FatalError
from hnstream.matchmaking.redis_keys import RedisKeys
from hnstream.redis.config import PublisherConfig
from hnstream.redis.connection import connect_to_primary
from hnstream.redis.lease import REDIS_ERRORS, check_lease_available, is_lease_renewed, read_lease

_KEYS_PER_SCAN = 1_000


async def check_pool_keys(config: PublisherConfig, pool_name: str, journal_id: str | None) -> None:
    """Raise OwnershipLostError if they are another writer's. `journal_id` is None for a new pool.

    An unreachable Redis passes, because a pool accepts games during a Redis outage.
    """
    keys = RedisKeys(pool_name)
    with suppress(*REDIS_ERRORS):
        async with connect_to_primary(config.url, keys.meta) as client:
            state, player_count = await read_lease(client, keys), sys.maxsize if journal_id else 0
            await check_lease_available(client, keys, config, state, journal_id, player_count)


async def delete_pool_keys(config: PublisherConfig, pool_name: str, journal_id: str | None) -> None:
    """Delete the keys if this daemon wrote them, or if they hold `journal_id` and have no live
    writer. Raises FatalError."""
    keys = RedisKeys(pool_name)
    try:
        async with connect_to_primary(config.url, keys.meta) as client:
            state = await read_lease(client, keys)
            if state.owner != config.daemon_id:
                if not journal_id or state.journal_id != journal_id:
                    return
                if await is_lease_renewed(client, keys, state):
                    return
            # The meta hash goes last, because a retry needs it to recognise the keys.
            async for key in client.scan_iter(f"{keys.prefix}*", _KEYS_PER_SCAN):
                if key != keys.meta:
                    await client.unlink(key)
            await client.unlink(keys.meta)
    except REDIS_ERRORS as error:
        raise FatalError(f"cannot delete the keys {keys.prefix}* in Redis: {error}") from None
