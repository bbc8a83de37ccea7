"""Share the solver between a daemon's pools."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hnstream.runtime.clock import Clock


class SolverThrottle:
    """Runs one job of a solve's size at a time, which bounds memory.

    Each job is followed by a cooldown of its own duration, so solves use at most half a core.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = asyncio.Lock()
        self._cooldown_end = 0.0

    @asynccontextmanager
    async def reserve_solver(self, *, wait_for_cooldown: bool = False) -> AsyncIterator[None]:
        """Solves wait for the cooldown. Other jobs start at once, and may extend it."""
        clock = self._clock
        async with self._lock:
            if wait_for_cooldown:
                await clock.sleep(self._cooldown_end - clock.get_time())
            start_time = clock.get_time()
            yield
            end_time = clock.get_time()
            # Cooldowns overlap. Their sum would let a series of queries suspend every solve.
            self._cooldown_end = max(self._cooldown_end, end_time + (end_time - start_time))

    def reserve_without_cooldown(self) -> asyncio.Lock:
        """For a compaction, which ingestion may be waiting for, and for one ended season of many,
        whose cooldowns would delay other pools."""
        return self._lock
