"""End long polls when the server stops, which would otherwise wait for them."""

import asyncio
from collections.abc import Awaitable

from aiohttp import web

from hnstream.api.errors import ApiError

IS_STOPPING = web.AppKey("is_stopping", asyncio.Event)


async def run_until_shutdown[T](request: web.Request, *awaitables: Awaitable[T]) -> T:
    """Return the result of the first of `awaitables` to finish, and cancel the others.

    Raises ApiError if the server stops before that.
    """
    tasks = list(map(asyncio.ensure_future, awaitables))
    shutdown = asyncio.create_task(request.app[IS_STOPPING].wait())
    try:
        await asyncio.wait([*tasks, shutdown], return_when=asyncio.FIRST_COMPLETED)
        if finished := next((task for task in tasks if task.done()), None):
            return finished.result()
        raise ApiError(503, "the daemon is stopping; try again shortly")
    finally:
        for task in *tasks, shutdown:
            task.cancel()
