"""Read every player of a running pool in chunks, yielding to the event loop between them.

Only the event loop may read the nodes, which ingestion modifies in place. The result is a private
copy, which a worker thread can then process. Each chunk is from a single instant.
"""

import asyncio
from collections.abc import AsyncIterator

import numpy as np

from hnstream.arrays import Array
from hnstream.rating.leaderboards import ENTRY_ROW, LeaderboardBuilder
from hnstream.rating.queries import PoolQueries
from hnstream.rating.rating_rows import RATING_ROW

_NODES_PER_CHUNK = 50_000


async def scan_rating_rows(queries: PoolQueries) -> Array:
    """Return a rating row for each player node, in node order."""
    nodes = queries.player_nodes
    rows = np.empty(len(nodes), RATING_ROW)
    async for chunk in _iterate_chunks(len(nodes)):
        node_range = nodes[chunk]
        queries.fill_rating_rows(np.arange(node_range.start, node_range.stop), rows[chunk])
    return rows


async def scan_leaderboard_rows(
    queries: PoolQueries, builder: LeaderboardBuilder, mode: str | None
) -> Array:
    """Return the listed rows of one mode. `builder` must know every player of the pool."""
    nodes, mode_number = queries.player_nodes, builder.mode_numbers.get(mode or "")
    selected = [np.empty(0, ENTRY_ROW)]
    async for chunk in _iterate_chunks(len(nodes)):
        node_range = nodes[chunk]
        rows = np.empty(len(node_range), RATING_ROW)
        queries.fill_rating_rows(np.arange(node_range.start, node_range.stop), rows)
        selected.append(builder.select_listed_rows(rows.compress(rows["mode"] == mode_number)))
    return np.concatenate([rows.view(np.uint8) for rows in selected]).view(ENTRY_ROW)


async def count_players(queries: PoolQueries) -> int:
    """Count the players who have a rating, and are neither erased nor merged."""
    nodes = queries.player_nodes
    chunks = _iterate_chunks(len(nodes))
    return sum([queries.count_rated_players(nodes[chunk]) async for chunk in chunks])


async def _iterate_chunks(node_count: int) -> AsyncIterator[slice]:
    for start in range(0, node_count, _NODES_PER_CHUNK):
        if start:
            await asyncio.sleep(0)
        yield slice(start, start + _NODES_PER_CHUNK)
