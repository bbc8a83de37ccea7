"""Export a pool's ratings, its messages or one player, in chunks of bounded size."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence

import msgspec

from hnstream.matchmaking.ratings import Rating
from hnstream.rating.rating_rows import sort_players_by_rating
from hnstream.runtime.message_export import MESSAGES_PER_CHUNK, LedgerSnapshot
from hnstream.runtime.player_export import PlayerExport
from hnstream.runtime.queries import RuntimeQueries
from hnstream.runtime.result_log import ResultLog
from hnstream.runtime.scans import scan_rating_rows
from hnstream.runtime.workers import run_in_worker
from hnstream.storage.journal import Journal

_encode_lines = msgspec.json.Encoder().encode_lines


class PoolExporter:
    """Each export yields JSON Lines."""

    def __init__(
        self, queries: RuntimeQueries, journal: Journal, ingestion_lock: asyncio.Lock
    ) -> None:
        self._queries, self._journal, self._ingestion_lock = queries, journal, ingestion_lock
        # Concurrent exports build one chunk at a time, which bounds their memory.
        self._chunk_lock = asyncio.Lock()

    async def export_ratings(self) -> AsyncIterator[bytes]:
        """The order is that at the start, highest first. Each rating is current when it is read."""
        queries = self._queries
        async with queries.scan_lock:
            players = await run_in_worker(sort_players_by_rating, await scan_rating_rows(queries))
        chunk_size = queries.limit_chunk_size(MESSAGES_PER_CHUNK)
        for start in range(0, len(players), chunk_size):
            async with self._chunk_lock:
                ratings = queries.read_current_ratings(players[start : start + chunk_size])
                lines = await run_in_worker(_encode_ratings, ratings)
            yield lines

    async def export_messages(self, with_operations: bool) -> AsyncIterator[bytes]:
        """Yield the active games in order of arrival, each with the time that it was rated at.

        `with_operations` adds every other message that is needed to recreate the pool.
        """
        async with self._ingestion_lock:
            snapshot = await asyncio.to_thread(LedgerSnapshot, self._queries.ledger, self._journal)
        chunks = snapshot.iterate_messages() if with_operations else snapshot.iterate_games()
        async for lines in self._encode_chunks(chunks):
            yield lines

    async def export_player(self, player: int, results: ResultLog) -> AsyncIterator[bytes]:
        """Yield the account of `player`, and then its operations, results and games."""
        export = PlayerExport(player, self._queries, self._journal, results)
        async for lines in self._encode_chunks(export.iterate_account()):
            yield lines
        async for chunk in export.read_results():
            yield await run_in_worker(_encode_lines, chunk)
        async for lines in self._encode_chunks(export.iterate_games()):
            yield lines

    async def _encode_chunks(self, chunks: Iterator[Sequence[object]]) -> AsyncIterator[bytes]:
        while True:
            async with self._chunk_lock:
                lines = await run_in_worker(_encode_next_chunk, chunks)
            if lines is None:
                return
            yield lines


def _encode_ratings(ratings: dict[str, Rating]) -> bytes:
    return _encode_lines(
        [{"player": id_, **msgspec.to_builtins(rating)} for id_, rating in ratings.items()]
    )


def _encode_next_chunk(chunks: Iterator[Sequence[object]]) -> bytes | None:
    return None if (chunk := next(chunks, None)) is None else _encode_lines(chunk)
