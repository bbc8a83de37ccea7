"""Monotonic time as an object, so that tests can substitute a simulated clock."""

import asyncio
import time


class Clock:
    def get_time(self) -> float:
        """Return seconds from an arbitrary origin."""
        return time.monotonic()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
