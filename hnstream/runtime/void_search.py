"""Find the games that a void would affect, and the points that it would change."""

from collections.abc import Mapping, Sequence
from itertools import batched

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.messages.schema import Id
from hnstream.model.solve import HistorySnapshot
from hnstream.rating.void_preview import PointsShift, PointsTotals
from hnstream.runtime.result_log import ResultLog
from hnstream.runtime.workers import run_in_worker
from hnstream.storage.pool_store import PoolStore

_GAMES_PER_READ = 20_000
_BYTES_PER_READ = 4 * 2**20
_IDS_PER_LOOKUP = 2_000  # Ingestion may wait for one lookup.
_GAMES_PER_PREVIEW = 5_000  # Each preview copies every player's points.


class VoidSearch:
    """Selects the games among `game_ids`, and those that `players` played at or after `since`.

    Each method blocks, so call it in a thread.
    """

    def __init__(self, game_ids: Sequence[Id], players: Sequence[int], since: float) -> None:
        self._game_ids, self._players, self._since = game_ids, players, since

    def find_active_indexes(self, snapshot: HistorySnapshot, numbers: Mapping[str, int]) -> Array:
        """Return the indexes of the selected games that are in memory and active."""
        is_selected = np.zeros(len(snapshot.active_mask), bool)
        is_selected[self._find_player_games(snapshot.history)] = True
        for game_id in self._game_ids:
            index = numbers.get(str(game_id), -1) - snapshot.prefix.game_count
            if 0 <= index < len(is_selected):
                is_selected[index] = True
        return np.flatnonzero(is_selected & snapshot.active_mask)

    def find_compacted_ids(self, store: PoolStore, compacted_count: int) -> list[str]:
        """Return the selected games that are in the priors."""
        if not compacted_count:
            return []
        found: dict[str, None] = {}
        for game_ids in batched(map(str, self._game_ids), _IDS_PER_LOOKUP, strict=False):
            games = store.archive.find_games(game_ids).items()
            found |= {game_id: None for game_id, game in games if game.active_number is not None}
        start = 0
        while self._players and start < compacted_count:
            count = min(_GAMES_PER_READ, compacted_count - start)
            page = store.journal.read_games(start, count, _BYTES_PER_READ)
            indexes = self._find_player_games(page.history).tolist()
            numbers = {page.game_ids[index]: start + index for index in indexes}
            games = store.archive.find_games(numbers).items()
            found |= {id_: None for id_, game in games if game.active_number == numbers[id_]}
            start += len(page.game_ids)
        return list(found)

    def _find_player_games(self, history: History) -> Array:
        indexes = history.find_games(self._players) if self._players else np.empty(0, np.int64)
        return indexes[history.games["time"][indexes] >= self._since]


async def preview_points_shifts(
    results: ResultLog, game_ids: Sequence[Id], keeps_gains: bool
) -> list[PointsShift]:
    """Return how voiding `game_ids`, which may have repeats, would change each player's points."""
    totals = PointsTotals()
    distinct_ids = await run_in_worker(lambda: {str(game_id): None for game_id in game_ids})
    for chunk in batched(distinct_ids, _GAMES_PER_PREVIEW, strict=False):
        await run_in_worker(totals.add_results, await results.preview_voids(chunk, keeps_gains))
    return await run_in_worker(totals.list_shifts)
