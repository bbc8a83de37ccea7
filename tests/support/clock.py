"""A clock for components that accept an injected `Clock`."""

import asyncio
from bisect import insort
from collections import deque
from operator import itemgetter

from hnstream.runtime.clock import Clock


class SimulatedClock(Clock):
    """Starts at 0, and changes only through `advance_time` and `sleep`, which never blocks."""

    def __init__(self):
        self._time = 0.0
        self._callbacks = deque()

    def get_time(self):
        return self._time

    def advance_time(self, seconds):
        self._time += seconds

    def schedule_callback(self, due_time, callback):
        """Have the `sleep` that reaches `due_time` await `callback()`."""
        insort(self._callbacks, (due_time, callback), key=itemgetter(0))

    async def sleep(self, seconds):
        end_time = self._time + max(seconds, 0)
        while self._callbacks and self._callbacks[0][0] <= end_time:
            due_time, callback = self._callbacks.popleft()
            self._time = max(self._time, due_time)
            await callback()
        self._time = end_time
        await asyncio.sleep(0)
