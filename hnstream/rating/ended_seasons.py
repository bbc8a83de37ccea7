"""Join an ended season's final leaderboard with the points that its players had at the end."""

from operator import is_
from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.history.merges import MergeTable
from hnstream.rating.leaderboards import ENTRY_ROW, LEADERBOARD_ROW
from hnstream.rating.options import LeaderboardScore


class EndedSeason(NamedTuple):
    """A snapshot, which any thread may use."""

    final_rows: Array
    points: Array | None
    """It is None if nobody had points, as in a season that ended under version 0.1.0."""
    merges: MergeTable
    leaderboard_by: LeaderboardScore

    @property
    def scored_by(self) -> LeaderboardScore:
        return "rating" if self.points is None else self.leaderboard_by

    def has_same_inputs(self, other: EndedSeason) -> bool:
        return all(map(is_, self, other, strict=True))

    def build_entry_rows(self) -> Array:
        """Return the unranked rows of all modes, including those of hidden players."""
        final_rows = self._resolve_aliases(self.final_rows)
        rows = np.zeros(len(final_rows), ENTRY_ROW)
        rows[list(LEADERBOARD_ROW.names or ())] = final_rows
        if self.points is not None:
            points = self._resolve_aliases(self.points)
            _, row_indexes, points_indexes = np.intersect1d(
                _compute_keys(rows), _compute_keys(points), assume_unique=True, return_indices=True
            )
            rows["points"][row_indexes] = points["points"][points_indexes]
            rows["is_placed"][row_indexes] = True
        return rows[rows["is_placed"]] if self.scored_by == "points" else rows

    def _resolve_aliases(self, records: Array) -> Array:
        """Give an account the record of its first alias, in each mode in which it has none.

        Points are those from before a later merge, and so are the rows of a compacted season.
        """
        accounts = self.merges.resolve_players(records["player"])
        if not (is_alias := accounts != records["player"]).any():
            return records
        resolved = records.copy()
        resolved["player"] = accounts
        order = np.argsort(is_alias, kind="stable")
        _, first_indexes = np.unique(_compute_keys(resolved)[order], return_index=True)
        return resolved[np.sort(order[first_indexes])]


def _compute_keys(records: Array) -> Array:
    keys: Array = records["player"].astype(np.int64) << 32 | records["mode"]
    return keys
