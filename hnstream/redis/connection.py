"""The daemon's connection to Redis."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import chain
from typing import Any

import hiredis
import redis.asyncio

from hnstream.errors import FatalError
from hnstream.matchmaking.redis_url import RedisUrl

_TIMEOUT_SECONDS = 10.0

Command = tuple[Any, ...]


def create_client(url: str) -> Any:
    """Return a client that has not connected yet. Raises FatalError if `url` is invalid."""
    timeouts = dict.fromkeys(["socket_timeout", "socket_connect_timeout"], _TIMEOUT_SECONDS)
    try:
        return RedisUrl(url).create_client(redis.asyncio, decode_responses=True, **timeouts)
    except ValueError, TypeError:  # The original message may contain the password.
        raise FatalError(
            "--redis must be a URL such as redis://HOST:PORT/0, rediss://HOST, "
            "redis+cluster://HOST:PORT,HOST:PORT or redis+sentinel://HOST:PORT,HOST:PORT/SERVICE"
        ) from None


@asynccontextmanager
async def connect_to_primary(url: str, key: str) -> AsyncIterator[redis.asyncio.Redis]:
    """Connect to the server that holds `key` now. After any error, connect again."""
    async with AsyncExitStack() as stack:
        stack.push_async_callback((client := create_client(url)).aclose)
        if (parsed_url := RedisUrl(url)).topology == "cluster":
            # A pool has one hash slot, and redis-py's cluster client starts a thread per command.
            node = (await client.initialize()).get_node_from_key(key)
            host = f"[{node.host}]" if ":" in node.host else node.host
            client = create_client(parsed_url.format_node_url(f"{host}:{node.port}"))
            stack.push_async_callback(client.aclose)
        elif parsed_url.topology == "sentinel":
            for sentinel in client.connection_pool.sentinel_manager.sentinels:
                stack.push_async_callback(sentinel.aclose)
        yield client


async def execute_commands(connection: redis.asyncio.Connection, *commands: Command) -> list[Any]:
    """Send `commands` in one round trip, and return the replies. After a RedisError, reconnect.

    A redis-py pipeline would inspect each argument in Python, at ten times the cost.
    """
    payload = b"".join(map(hiredis.pack_command, commands))
    # A health check could reconnect silently, which would discard the connection's WATCH.
    await connection.send_packed_command(payload, check_health=False)
    replies = [await connection.read_response() for _ in commands]
    for result in chain.from_iterable(reply for reply in replies if isinstance(reply, list)):
        if isinstance(result, Exception):  # A command failed inside a transaction.
            raise result
    return replies
