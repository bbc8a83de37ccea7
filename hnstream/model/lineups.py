"""Who played with and against whom, as compact arrays for the passes that need nothing else."""

from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.jit import kernel
from hnstream.model.graph import get_participant_slice


class Lineups(NamedTuple):
    players: Array
    """The participants of positive weight, team after team and game after game."""
    game_starts: Array
    """By game, its first index in `players`. One more element ends the last game."""
    team_starts: Array
    """The same by team."""
    team_games: Array
    """By team, the index of its game in `game_starts`."""
    outcomes: Array
    """By team."""


def list_lineups(history: History, outcomes: Array, game_indexes: Array) -> Lineups:
    """Return the lineups of the games at `game_indexes`, in that order."""
    team_count = int(history.games["team_count"][game_indexes].sum())
    lineups = Lineups(
        players=np.empty(len(history.participants), np.int32),
        game_starts=np.zeros(len(game_indexes) + 1, np.int32),
        team_starts=np.zeros(team_count + 1, np.int32),
        team_games=np.empty(team_count, np.int32),
        outcomes=np.empty(team_count, np.float32),
    )
    _fill_lineups(history, outcomes, game_indexes, lineups)
    return lineups._replace(players=lineups.players[: lineups.game_starts[-1]])


@kernel
def _fill_lineups(history: History, outcomes: Array, game_indexes: Array, lineups: Lineups) -> None:
    player_count = team_count = 0
    for position in range(len(game_indexes)):
        game = history.games[game_indexes[position]]
        for team in range(game.first_team, game.first_team + game.team_count):
            for participant in history.participants[get_participant_slice(history.teams[team])]:
                if participant.weight > 0:
                    lineups.players[player_count] = participant.player
                    player_count += 1
            lineups.team_games[team_count], lineups.outcomes[team_count] = position, outcomes[team]
            team_count += 1
            lineups.team_starts[team_count] = player_count
        lineups.game_starts[position + 1] = player_count
