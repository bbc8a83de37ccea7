"""Select one page of a leaderboard, with equal points in the order that Redis gives them.

That order is by descending id. Sorting ids is slow, so only the ties on the page are sorted.
"""

import heapq
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array, sort_unique
from hnstream.history.registries import StoredId, format_player_id
from hnstream.rating.leaderboards import Leaderboard

# A sort of strings holds the GIL throughout.
_IDS_PER_SORT = 20_000


class LeaderboardPage(NamedTuple):
    ranks: Array
    row_indexes: Array

    def slice_entries(self, start: int, stop: int) -> LeaderboardPage:
        return LeaderboardPage(self.ranks[start:stop], self.row_indexes[start:stop])


def select_page(
    leaderboard: Leaderboard,
    stored_ids: Sequence[StoredId],
    offset: int,
    limit: int,
    row_mask: Array | None = None,
) -> LeaderboardPage:
    """Page through all rows, or those in `row_mask`. Any thread may call this."""
    order = np.arange(len(leaderboard.rows))

    def select_positions() -> Array:
        positions = np.arange(len(order)) if row_mask is None else np.flatnonzero(row_mask[order])
        return positions[offset:][:limit]

    if leaderboard.scored_by == "points":
        keys, players = -leaderboard.scores, leaderboard.rows["player"]
        for key in sort_unique(keys[select_positions()]):
            tie = slice(keys.searchsorted(key, "left"), keys.searchsorted(key, "right"))
            order[tie] = tie.start + _argsort_by_id(players[tie], stored_ids)
    positions = select_positions()
    return LeaderboardPage(positions + 1, order[positions])


def _argsort_by_id(players: Array, stored_ids: Sequence[StoredId]) -> Array:
    """The order is descending. Code points compare as the UTF-8 bytes that Redis compares."""
    ids = [format_player_id(stored_ids, player) for player in players.tolist()]
    chunks = batched(range(len(ids)), _IDS_PER_SORT, strict=False)
    runs = [sorted(chunk, key=ids.__getitem__, reverse=True) for chunk in chunks]
    return np.fromiter(heapq.merge(*runs, key=ids.__getitem__, reverse=True), np.int64)
