"""Find the games whose prediction could be informed by a copy of themselves.

A second listing of a game is predicted well by any settings that overreact to the first, so tuning
must not score it. It is still rated, because nothing distinguishes it from a real rematch.
"""

import math
from typing import Any

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.jit import inline_kernel, kernel
from hnstream.messages.times import SECONDS_PER_DAY
from hnstream.model.graph import get_participant_range, get_team_slice

# This covers a second export in another time zone.
_MAX_COPY_DELAY_SECONDS = SECONDS_PER_DAY


def find_repeated_games(history: History, game_indexes: Array, player_count: int) -> Array:
    """Return a mask over `game_indexes`, which are in time order.

    A game is a repeat if it has the same timestamp as an earlier game of one of its players, or if
    all of its players were last in one recent game, whose scores do not tell the two apart.
    """
    is_repeat = np.empty(len(game_indexes), bool)
    _fill_repeats(history, game_indexes, np.full(player_count, -1, np.int32), is_repeat)
    return is_repeat


@kernel
def _fill_repeats(
    history: History, game_indexes: Array, last_games: Array, is_repeat: Array
) -> None:
    for position in range(len(game_indexes)):
        game = history.games[game_indexes[position]]
        start, stop = get_participant_range(history, game)
        common_game = last_games[history.participants[start].player]
        is_simultaneous, is_rematch = False, True
        for participant in history.participants[start:stop]:
            last_game = last_games[participant.player]
            delay = game.time - history.games[last_game].time if last_game >= 0 else np.inf
            is_simultaneous |= game.has_time and delay == 0
            is_rematch &= last_game == common_game and delay < _MAX_COPY_DELAY_SECONDS
            last_games[participant.player] = game_indexes[position]
        if is_rematch:
            is_rematch = _sum_scores(history, game) == _sum_scores(
                history, history.games[common_game]
            )
        is_repeat[position] = is_simultaneous or is_rematch


@inline_kernel
def _sum_scores(history: History, game: Any) -> float:
    """Squaring makes equal sums rare for different scores. It is 0 for a game without any."""
    total = 0.0
    for team in history.teams[get_team_slice(game)]:
        total += 0.0 if math.isnan(team.score) else team.score**2
    return total
