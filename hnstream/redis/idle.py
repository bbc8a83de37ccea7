"""Send the heartbeats of idle pools and watch their keys, over one connection per Redis server.

An idle pool's own session is paused and disconnected. Anything unexpected resumes that session,
which then diagnoses and repairs it as usual.
"""

import asyncio
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from hnstream.redis.connection import Command, connect_to_primary, execute_commands
from hnstream.redis.lease import HEARTBEAT_SECONDS, REDIS_ERRORS


@dataclass(eq=False)
class IdlePool:
    meta_key: str
    probes: list[Command]
    """Read commands, whose replies must remain `expected_replies`."""
    expected_replies: list[Any]
    is_unchanged: Callable[[], bool]
    """Whether the daemon still has nothing new to publish."""
    resume: Callable[[], None]


class IdleMonitor:
    def __init__(self) -> None:
        self._pools: dict[Hashable, set[IdlePool]] = {}
        self._tasks: dict[Hashable, asyncio.Task[None]] = {}

    @contextmanager
    def watch_pool(self, url: str, server: Hashable, pool: IdlePool) -> Iterator[None]:
        """`server` identifies the node of the Redis at `url` that holds the pool's keys."""
        pools = self._pools.setdefault(server, set())
        pools.add(pool)
        if server not in self._tasks or self._tasks[server].done():
            self._tasks[server] = asyncio.create_task(_monitor_pools(url, pool.meta_key, pools))
        try:
            yield
        finally:
            pools.remove(pool)


async def _monitor_pools(url: str, routing_key: str, pools: set[IdlePool]) -> None:
    """Return when `pools` is empty, or after an error."""
    try:
        with suppress(*REDIS_ERRORS):
            async with connect_to_primary(url, routing_key) as client:
                connection_pool: Any = client.connection_pool
                connection = await connection_pool.get_connection()
                # One timeout for each reply would cost more than parsing it.
                timeout_seconds, connection.socket_timeout = connection.socket_timeout, None
                while pools:
                    async with asyncio.timeout(timeout_seconds):
                        await _check_pools(connection, pools)
                    await asyncio.sleep(HEARTBEAT_SECONDS)
    finally:
        for pool in pools:
            pool.resume()


async def _check_pools(connection: Any, pools: set[IdlePool]) -> None:
    probed_pools, heartbeats = list(pools), list[Command]()
    replies = iter(await execute_commands(connection, *[*pool.probes for pool in probed_pools]))
    for pool in probed_pools:
        is_in_sync = list(islice(replies, len(pool.probes))) == pool.expected_replies
        if pool not in pools:
            continue
        if is_in_sync and pool.is_unchanged():
            # No WATCH guards this field, which affects no rating: a WATCH covers one hash slot.
            heartbeats.append(("HSET", pool.meta_key, "heartbeat", int(time.time())))
        else:
            pool.resume()
    if heartbeats:
        await execute_commands(connection, *heartbeats)
