"""The threads that do the heavy work of requests.

They are few, because each competes with the event loop for the GIL. They are separate from
asyncio's default executor, so that a journal commit never queues behind a query.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

_EXECUTOR = ThreadPoolExecutor(max_workers=2, thread_name_prefix="request")


async def run_in_worker[T, *Ts](
    function: Callable[[*Ts], T], *arguments: *Ts, is_small: bool = False
) -> T:
    """Call `function` in a worker or, if its input `is_small`, at once on the event loop."""
    if is_small:
        return function(*arguments)
    return await asyncio.get_running_loop().run_in_executor(_EXECUTOR, function, *arguments)
