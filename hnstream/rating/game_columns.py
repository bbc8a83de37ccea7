"""What a pool knows about each game in memory, beyond the game itself."""

from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array, GrowableArray
from hnstream.history.columns import History
from hnstream.jit import kernel
from hnstream.results.block import ResultBlock, ResultKind

RATING_DELTA = np.dtype(
    [
        ("delta", "f4"),  # From the result. This and the next two are 0 without an online update.
        ("stats_delta", "f4"),
        ("rating_after", "f4"),
        ("points_change", "i2"),  # Across modes.
        ("has_points_change", "?"),
    ]
)
"""What a game did to one participant."""
NO_RATING_DELTAS = np.empty(0, RATING_DELTA)

_RATED, _CORRECTED = ResultKind.RATED.value, ResultKind.CORRECTED.value
_LAST_GAME_KIND = ResultKind.UNVOIDED.value


class DerivedColumns(NamedTuple):
    """Arrays that run parallel to those of the ledger's history."""

    outcomes: GrowableArray
    """By team."""
    win_probabilities: GrowableArray
    """By team, as predicted. They are 0 for a game that was not predicted."""
    rating_deltas: GrowableArray
    """By participant."""

    @classmethod
    def create_empty(cls) -> DerivedColumns:
        return cls(
            GrowableArray(np.float32), GrowableArray(np.float32), GrowableArray(RATING_DELTA)
        )

    def copy_results(self, block: ResultBlock, history: History, first_game_number: int) -> None:
        """Take the values that `block` stores for any game of `history`."""
        columns = self.win_probabilities.values, self.rating_deltas.values
        arrays = block.results, block.teams, block.entries, block.main_changes
        _copy_results(*arrays, history, first_game_number, *columns)


@kernel
def _copy_results(
    results: Array,
    teams: Array,
    entries: Array,
    changes: Array,
    history: History,
    first_game_number: int,
    win_probabilities: Array,
    rating_deltas: Array,
) -> None:
    team_index = entry_index = 0
    for result in results:
        game_index = result.game_number - first_game_number
        is_in_memory = result.kind <= _LAST_GAME_KIND and game_index >= 0
        for position in range(result.team_count):
            team = teams[team_index]
            if is_in_memory and not (np.isnan(team.rank) or result.predates_results):
                game_team = history.games[game_index].first_team + position
                first_participant = history.teams[game_team].first_participant
                if result.kind == _RATED:
                    win_probabilities[game_team] = team.win
                for offset in range(team.entry_count):
                    entry, change = entries[entry_index + offset], changes[entry_index + offset]
                    target = rating_deltas[first_participant + offset]
                    if result.kind == _RATED and entry.weight:
                        target.delta = entry.rating_change - entry.stats_change
                        target.stats_delta, target.rating_after = entry.stats_change, entry.rating
                    # A void leaves the award as it is, so no value that a job reads changes.
                    award = change.earlier_change + change.change + change.withheld_change
                    if award or (change.is_placed and result.kind <= _CORRECTED):
                        target.points_change, target.has_points_change = award, True
            team_index += 1
            entry_index += team.entry_count
