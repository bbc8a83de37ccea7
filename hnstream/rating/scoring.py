"""Score predictions game by game, for the metrics and for `hnstream evaluate`."""

import math
from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.jit import inline_kernel, kernel
from hnstream.model.online import PredictionBatch
from hnstream.rating.pool import Pool

SCORE = np.dtype(
    [
        ("accuracy", "f8"),  # The fraction of untied pairs of teams that were ordered correctly.
        ("log_loss", "f8"),  # This and the rest are conditional on no draw, and NaN for a draw.
        ("brier", "f8"),
        ("confidence", "f8"),  # The favourite's win probability.
        ("favourite_won", "f8"),
    ]
)

_MAX_SAMPLED_OPPONENTS = 100
_MIN_PROBABILITY = 1e-15
_RELATIVE_TOLERANCE = 1e-9


class PredictedGames(NamedTuple):
    history: History
    outcomes: Array
    """For every team of `history`."""
    game_indexes: Array
    win_probabilities: Array
    """For the teams of those games only, game after game."""

    @classmethod
    def from_batch(cls, pool: Pool, batch: PredictionBatch) -> PredictedGames:
        return cls(pool.ledger.history, pool.outcomes, batch.games["game"], batch.win_probabilities)

    @classmethod
    def from_pool(cls, pool: Pool) -> PredictedGames:
        """Return every game in memory. Those that were not predicted score NaN."""
        history, probabilities = pool.ledger.history, pool.win_probabilities.astype(float)
        return cls(history, pool.outcomes, np.arange(len(history.games)), probabilities)


def score_predictions(predicted: PredictedGames) -> Array:
    """Return a `SCORE` record for each game."""
    history, outcomes, game_indexes, probabilities = predicted
    scores = np.full(len(game_indexes), np.nan, SCORE)
    _fill_scores(history.games, outcomes, np.ascontiguousarray(game_indexes), probabilities, scores)
    return scores


def compute_mean_score(scores: Array, field: str) -> float:
    """Return the mean of `field`, ignoring NaN. It is NaN if there are no other values."""
    values = scores[field][~np.isnan(scores[field])]
    return float(values.mean()) if len(values) else math.nan


def compute_calibration_bins(scores: Array, bin_count: int = 10) -> list[tuple[float, float]]:
    """Return the favourites' mean probability and win rate, in bins of equal game count."""
    decided = scores[~np.isnan(scores["confidence"])]
    bins = np.array_split(decided[np.argsort(decided["confidence"], kind="stable")], bin_count)
    return [
        (compute_mean_score(games, "confidence"), compute_mean_score(games, "favourite_won"))
        for games in bins
        if len(games)
    ]


@kernel
def _fill_scores(
    games: Array, all_outcomes: Array, game_indexes: Array, all_probabilities: Array, scores: Array
) -> None:
    first_team = 0
    for position in range(len(game_indexes)):
        game, score = games[game_indexes[position]], scores[position]
        outcomes = all_outcomes[game.first_team : game.first_team + game.team_count]
        probabilities = all_probabilities[first_team : first_team + game.team_count]
        first_team += game.team_count
        total = sum_of_squares = highest = 0.0
        winner = -1
        for team in range(game.team_count):
            total += probabilities[team]
            sum_of_squares += probabilities[team] ** 2
            highest = max(highest, probabilities[team])
            winner = team if outcomes[team] == 1 else winner
        if not total > 0:
            continue
        score.accuracy = _compute_pairwise_accuracy(outcomes, probabilities)
        if winner >= 0:
            winner_probability, favourite_count = probabilities[winner] / total, 0
            for probability in probabilities:
                favourite_count += _compare_values(probability, highest) == 0
            score.log_loss = -math.log(max(winner_probability, _MIN_PROBABILITY))
            score.brier = (1 - 2 * winner_probability + sum_of_squares / total**2) / 2
            score.confidence = highest / total
            is_favourite = _compare_values(probabilities[winner], highest) == 0
            score.favourite_won = is_favourite / favourite_count


@inline_kernel
def _compute_pairwise_accuracy(outcomes: Array, probabilities: Array) -> float:
    team_count = len(probabilities)
    pair_count = agreement = 0
    for team in range(team_count):
        # With very many teams, sampling opponents at a fixed stride keeps the cost linear.
        for opponent in range(team + 1, team_count, 1 + team_count // _MAX_SAMPLED_OPPONENTS):
            actual_order = _compare_values(outcomes[team], outcomes[opponent])
            agreement += actual_order * _compare_values(
                probabilities[team], probabilities[opponent]
            )
            pair_count += abs(actual_order)
    return (1 + agreement / pair_count) / 2 if pair_count else math.nan


@inline_kernel
def _compare_values(left: float, right: float) -> int:
    """Return the sign of `left - right`, treating rounding error as equality."""
    margin = 1 + _RELATIVE_TOLERANCE
    return int(left > right * margin) - int(right > left * margin)
