"""Let concurrent requests for the same report share one computation."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Any
from weakref import WeakValueDictionary

from aiohttp import web


class RequestCoalescer:
    """Runs one computation at a time for each key. Callers that arrive meanwhile share the next,
    so no result is older than the call that it answers."""

    def __init__(self) -> None:
        self._queued_tasks: dict[Hashable, asyncio.Task[Any]] = {}
        self._locks = WeakValueDictionary[Hashable, asyncio.Lock]()

    async def share_result[T](self, key: Hashable, compute: Callable[[], Awaitable[T]]) -> T:
        async def run_exclusively() -> T:
            async with self._locks.setdefault(key, asyncio.Lock()):
                del self._queued_tasks[key]
                return await compute()

        if key not in self._queued_tasks:
            self._queued_tasks[key] = asyncio.create_task(run_exclusively())
        result: T = await asyncio.shield(self._queued_tasks[key])
        return result


COALESCER = web.AppKey("coalescer", RequestCoalescer)
