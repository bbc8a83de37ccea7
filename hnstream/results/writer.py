"""Append results to the next commit, and keep the points that they lead to."""

from collections.abc import Callable, Sequence

import numpy as np

from hnstream.arrays import Array
from hnstream.jit import kernel
from hnstream.results.block import (
    ENTRY,
    POINTS_CHANGE,
    RESULT,
    RESULT_TEAM,
    ResultBlock,
    ResultKind,
)
from hnstream.results.store import MemoryResultStore, ResultStore
from hnstream.results.table import PointsTable, Tracks, ensure_track

_MAX_POINTS = 10**9


class ResultWriter:
    """The results of one commit. Reads see them as well as those in `store`."""

    def __init__(
        self, table: PointsTable, store: ResultStore, read_ratings: Callable[[Array], Array]
    ) -> None:
        """It changes `table`. `read_ratings` returns ratings that may predate the commit."""
        self.table, self._store, self._read_pool_ratings = table, store, read_ratings
        self._first_sequence, self._pending = table.next_sequence, MemoryResultStore()
        self._pending_ratings: dict[int, float] = {}
        """By player, the latest rating in the first `_indexed_block_count` pending blocks."""
        self._indexed_block_count = 0

    def read_ratings(self, players: Array) -> Array:
        """Return each player's rating as of the results that have been appended."""
        ratings = self._pending_ratings
        for block in self._pending.blocks[self._indexed_block_count :]:
            ratings.update(block.entries[["player", "rating"]].tolist())
        self._indexed_block_count = len(self._pending.blocks)
        pool_ratings = self._read_pool_ratings(players).tolist()
        return np.array(list(map(ratings.get, players.tolist(), pool_ratings, strict=True)))

    def read_result(self, sequence: int) -> ResultBlock:
        store = self._store if sequence < self._first_sequence else self._pending
        return store.read_results(sequence, 1)

    def find_latest_result(self, game_id: str, game_number: int) -> ResultBlock | None:
        sequence = self._pending.find_game_sequence(game_id, game_number)
        sequence = sequence or self._store.find_game_sequence(game_id, game_number)
        return self.read_result(sequence) if sequence else None

    def append_applied(self, block: ResultBlock) -> None:
        """Append results whose changes `table` already has."""
        block = block._replace(first_sequence=self.table.next_sequence)
        self._pending.append_block(block)
        self.table.next_sequence = block.next_sequence

    def append_changes(self, block: ResultBlock) -> None:
        """Append results that all have the same mode, and apply their changes.

        Each needs only its `change`. With `is_placement`, its `points` and `is_placed` first
        replace the player's. An entry with no `rating` gets the current one.
        """
        entries, table = block.entries, self.table
        is_missing = entries["rating"] == 0
        entries["rating"][is_missing] = self.read_ratings(entries["player"][is_missing])
        positions = np.arange(len(block.results)).repeat(block.count_entries())
        _apply_changes(
            table.reserve_tracks(entries["player"]),
            int(table.assign_modes(block.modes[:1])[0]),
            table.next_sequence + positions,
            block.results["is_seed"][positions],
            entries,
            block.main_changes,
            block.mode_changes,
        )
        self.append_applied(block)

    def build_block(self) -> ResultBlock:
        empty = [ResultBlock.create_empty(self._first_sequence)]
        return ResultBlock.join_blocks(self._pending.blocks or empty)


def create_operation_result(
    kind: ResultKind, time: float, players: Sequence[int] | Array, mode: str = "", subject: str = ""
) -> ResultBlock:
    """Return a result with no changes yet, whose one team, if any, has `players`."""
    results, teams = np.zeros(1, RESULT), np.zeros(min(len(players), 1), RESULT_TEAM)
    results["kind"], results["time"], results["team_count"] = kind, time, len(teams)
    teams["rank"], teams["entry_count"] = np.nan, len(players)
    entries = np.zeros(len(players), ENTRY)
    entries["player"] = players
    changes = np.zeros((2, len(players)), POINTS_CHANGE)
    return ResultBlock(0, [subject], [mode], results, teams, entries, *changes)


@kernel
def _apply_changes(
    tracks: Tracks,
    mode: int,
    sequences: Array,
    is_seed: Array,
    entries: Array,
    main_changes: Array,
    mode_changes: Array,
) -> None:
    for index in range(len(entries)):
        entry = entries[index]
        if entry.is_anonymous:
            continue
        main = tracks.records[ensure_track(tracks, entry.player, 0)]
        entry.previous_sequence, main.last_sequence = main.last_sequence, sequences[index]
        main.is_from_seed = is_seed[index] or (main.is_from_seed and not main_changes[index].change)
        for is_mode in range(2 if mode else 1):
            track = tracks.records[ensure_track(tracks, entry.player, mode * is_mode)]
            result = (mode_changes if is_mode else main_changes)[index]
            if result.is_placement:
                track.points, track.is_placed = result.points, result.is_placed
            points = min(max(track.points + result.change, -_MAX_POINTS), _MAX_POINTS)
            result.change, track.points = points - track.points, points
            result.points, result.is_placed = points, track.is_placed
