"""Read a running pool's results. Every consumer is a cursor over this log."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from hnstream.history.batch import Batch, VoidRecord
from hnstream.rating.pool import Pool
from hnstream.results.block import ResultBlock
from hnstream.results.recorder import BatchRecorder
from hnstream.results.records import Result, format_results
from hnstream.results.table import PointsTable
from hnstream.results.writer import ResultWriter
from hnstream.storage.journal import Journal

# Reads that wait for one pool's journal must leave threads for the commits of other pools.
_MAX_CONCURRENT_READS = 2
_MAX_BYTES_PER_READ = 2**22
_MAX_ENTRIES_PER_READ = 100_000
_MAX_RESULTS_PER_GAME = 1_000


class ResultLog:
    """Each read returns fewer results than its limit if they name very many players."""

    def __init__(self, pool: Pool, journal: Journal, ingestion_lock: asyncio.Lock) -> None:
        self._pool, self._journal, self._ingestion_lock = pool, journal, ingestion_lock
        self._has_grown = asyncio.Event()
        self._read_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_READS)

    @property
    def last_sequence(self) -> int:
        return self._pool.points.next_sequence - 1

    def announce_results(self) -> None:
        self._has_grown.set()
        self._has_grown.clear()

    async def wait_for_results(self, after: int, timeout_seconds: float | None) -> None:
        """Return once there is a result after the sequence `after`, or at the timeout."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                while self.last_sequence <= after:
                    await self._has_grown.wait()

    async def read_results(self, after: int, limit: int) -> list[Result]:
        if (count := min(limit, self.last_sequence - after)) <= 0:
            return []

        def read_page() -> list[Result]:
            block = self._journal.read_results(after + 1, count, _MAX_BYTES_PER_READ)
            return self._format_block(block)

        return await self._run_read(read_page)

    async def read_game_results(self, game_id: str) -> list[Result]:
        """Return a game's latest results, oldest first."""
        ledger, last_sequence = self._pool.ledger, self.last_sequence

        def read_chain() -> list[Result]:
            compacted = ledger.find_compacted_games([game_id]).get(game_id)
            if (number := ledger.get_latest_number(game_id, compacted)) < 0:
                return []
            sequence = self._journal.find_game_sequence(game_id, number)
            while sequence > last_sequence:  # It was committed, but may not be installed yet.
                sequence = _get_previous_of_game(self._read_result(sequence))
            return self._follow_links(sequence, _MAX_RESULTS_PER_GAME, _get_previous_of_game)[::-1]

        return await self._run_read(read_chain)

    async def read_player_results(
        self, player: int, limit: int, before: int | None = None
    ) -> list[Result]:
        """Return the results that name `player`, latest first, or those before one of them.

        Raises ValueError if the result with the sequence `before` does not name them.
        """
        sequence = int(self._pool.points.read_tracks(np.array([player]))["last_sequence"][0])

        def get_previous(block: ResultBlock) -> int:
            entries = block.entries[~block.entries["is_anonymous"]]
            if not len(links := entries["previous_sequence"][entries["player"] == player]):
                raise ValueError(f"the result {before} does not name this player")
            return int(links[0])

        def read_chain() -> list[Result]:
            first = sequence if before is None else get_previous(self._read_result(before))
            return self._follow_links(first, limit, get_previous)

        return await self._run_read(read_chain)

    async def preview_voids(self, game_ids: Sequence[str], keeps_gains: bool) -> list[Result]:
        """Return the results that voiding these games would append, without ratings."""
        pool, ledger = self._pool, self._pool.ledger
        async with self._ingestion_lock:
            table = await asyncio.to_thread(PointsTable, pool.points)
        writer = ResultWriter(table, self._journal, np.zeros_like)

        def record_voids() -> list[Result]:
            batch = Batch(compacted_games=ledger.find_compacted_games(game_ids))
            recorder = BatchRecorder(writer, ledger, batch, 0)
            for game_id in game_ids:
                recorder.record_void(VoidRecord(game_id, True, 0.0, None, keeps_gains))
            return self._format_block(writer.build_block())

        return await self._run_read(record_voids)

    def _follow_links(
        self, sequence: int, limit: int, get_previous: Callable[[ResultBlock], int]
    ) -> list[Result]:
        results, entry_count = list[Result](), 0
        while sequence and len(results) < limit and entry_count < _MAX_ENTRIES_PER_READ:
            block = self._read_result(sequence)
            results += self._format_block(block)
            sequence = get_previous(block)
            entry_count += max(len(block.entries), len(block.teams))  # A team of bots has none.
        return results

    def _read_result(self, sequence: int) -> ResultBlock:
        return self._journal.read_results(sequence, 1)

    def _format_block(self, block: ResultBlock) -> list[Result]:
        return format_results(block, self._pool.ledger.players.stored_ids)

    async def _run_read(self, read: Callable[[], list[Result]]) -> list[Result]:
        async with self._read_semaphore:
            return await asyncio.to_thread(read)


def _get_previous_of_game(block: ResultBlock) -> int:
    return int(block.results["previous_sequence"][0])
