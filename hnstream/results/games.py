"""The results of a batch's games, as if each were new and counted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.results.block import ENTRY, POINTS_CHANGE, RESULT, RESULT_TEAM, ResultBlock


class RatedGames(NamedTuple):
    """Consecutive games, and what the online update made of them."""

    first_game_number: int
    game_ids: list[str]
    history: History
    """With accounts in place of aliases. Its offsets start at 0."""
    outcomes: Array
    win_probabilities: Array
    updates: Array
    """By participant, the `RATING_UPDATE`. That of a revision is only a preview."""
    is_anonymous: Array
    """By participant."""


def create_game_results(rated: RatedGames, mode_labels: Sequence[str]) -> ResultBlock:
    """Return a block whose `first_sequence` is 0, and whose changes in points are not filled in."""
    games, game_teams, participants, *_ = rated.history
    results, teams = np.zeros(len(games), RESULT), np.zeros(len(game_teams), RESULT_TEAM)
    for field in "time", "revision", "team_count":
        results[field] = games[field]
    results["game_number"] = rated.first_game_number + np.arange(len(games))

    teams["rank"] = _compute_ranks(rated.history, rated.outcomes)
    teams["win"], teams["outcome"] = rated.win_probabilities, rated.outcomes
    teams["entry_count"] = game_teams["participant_count"]

    entries, updates = np.zeros(len(participants), ENTRY), rated.updates
    entries["player"], entries["has_quit"] = participants["player"], participants["has_quit"]
    entries["rating"] = updates["main"]["rating_after"]
    entries["rating_change"] = updates["delta"] + updates["stats_delta"]
    entries["stats_change"] = updates["stats_delta"]
    entries["weight"], entries["is_anonymous"] = updates["weight"], rated.is_anonymous
    modes = list(map(mode_labels.__getitem__, games["mode"].tolist()))
    changes = np.zeros((2, len(participants)), POINTS_CHANGE)
    return ResultBlock(0, rated.game_ids, modes, results, teams, entries, *changes)


def _compute_ranks(history: History, outcomes: Array) -> Array:
    """Return the ranks as they were sent or, from scores, 1 plus the number of better teams."""
    ranks, games = history.teams["rank"], history.games
    if not (is_missing := np.isnan(ranks)).any():
        return ranks
    first_teams = games["first_team"].repeat(games["team_count"])
    keys = first_teams - outcomes.astype(float)  # Games have at least two teams, so none overlap.
    return np.where(is_missing, np.sort(keys).searchsorted(keys) - first_teams + 1, ranks)
