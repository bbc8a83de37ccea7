"""Helpers for asyncio tasks, events and threads."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

_CANCEL_INTERVAL_SECONDS = 1.0


async def run_in_daemon_thread[T, *Ts](function: Callable[[*Ts], T], *arguments: *Ts) -> T:
    """Like `asyncio.to_thread`, but the process can exit without waiting for `function`."""
    future = Future[T]()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


async def wait_for_event(event: asyncio.Event, timeout_seconds: float | None) -> bool:
    """Return whether `event` is set within `timeout_seconds`."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout_seconds):
            await event.wait()
    return event.is_set()


async def cancel_tasks(tasks: Iterable[asyncio.Future[Any]]) -> None:
    """Cancel `tasks` repeatedly until all finish, because a library may suppress a cancellation."""
    all_finished = asyncio.gather(*(tasks := list(tasks)), return_exceptions=True)
    while tasks and not all_finished.done():
        for task in tasks:
            task.cancel()
        await asyncio.wait([all_finished], timeout=_CANCEL_INTERVAL_SECONDS)
