"""Track whether the solves have caught up with ingestion."""

import asyncio

from hnstream.runtime.tasks import wait_for_event


class ConvergenceTracker:
    def __init__(self) -> None:
        self.is_converged = False
        """Whether the ratings are the exact solution for everything ingested."""
        self._needs_solve = asyncio.Event()
        self._needs_solve.set()

    def mark_changed(self) -> None:
        self.is_converged = False
        self._needs_solve.set()

    def mark_solve_started(self) -> None:
        self._needs_solve.clear()

    def mark_exact_solve_finished(self) -> None:
        self.is_converged = not self._needs_solve.is_set()

    async def wait_for_change(self, timeout_seconds: float | None) -> bool:
        """Return whether there is a change that no solve has started on, waiting if necessary."""
        return await wait_for_event(self._needs_solve, timeout_seconds)
