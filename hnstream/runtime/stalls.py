"""Measure how long the event loop is unable to run a ready callback."""

import asyncio
import time
from collections.abc import Callable

from hnstream.runtime.statistics import Histogram

_INTERVAL_SECONDS = 0.05


class StallMonitor:
    """Records how late a periodic timer fires: a stall's length, less at most one interval."""

    def __init__(self) -> None:
        self.durations = Histogram()
        self.max_seconds = 0.0

    async def run(self, is_loaded: Callable[[], bool]) -> None:
        """Never returns. It ignores startup, when compiling the kernels may hold the GIL."""
        while True:
            due_time, was_loaded = time.monotonic() + _INTERVAL_SECONDS, is_loaded()
            await asyncio.sleep(_INTERVAL_SECONDS)
            if was_loaded:
                delay = max(time.monotonic() - due_time, 0.0)
                self.durations.observe(delay)
                self.max_seconds = max(self.max_seconds, delay)
