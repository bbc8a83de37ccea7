"""The paper's reference systems at its settings: Elo duelling and two-team TrueSkill.

Each is one compiled pass over the games. The paper's protocol trains each system ninety times,
which would take the `trueskill` package many minutes.

**Elo duelling.** Against an opponent whose rating is D points higher, a player's rating delta is
K (y - 1 / (1 + 10^(D / 400))), where y is the outcome. A game applies the mean over all opponents.

**TrueSkill.** Each player has a mean m and a variance v, to which a game first adds tau^2. Let a be
their fraction of a full weight, negated for the losing team. The performance difference has mean
sum(a m) and variance c^2 = sum(a^2 (v + beta^2)). The result truncates it to an interval. If that
shifts its standardised mean by V and reduces its standardised variance by W, then

    m += a v V / c
    v *= 1 - a^2 v W / c^2
"""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.jit import inline_kernel, kernel
from hnstream.model.graph import get_participant_range
from hnstream.model.participation import find_max_weight
from hnstream.model.solve import HistorySnapshot

_ELO_INITIAL_RATING = 1500.0
_ELO_K_FACTOR = 32.0

_TRUESKILL_INITIAL_MEAN = 25.0
_TRUESKILL_INITIAL_SIGMA = 25 / 3
_TRUESKILL_BETA = 12.5
_TRUESKILL_TAU = 0.25
# This corresponds to the package's default draw probability of 0.1.
_TRUESKILL_DRAW_MARGIN = _TRUESKILL_BETA * NormalDist().inv_cdf(0.55)
# The normal density underflows this far from the mean, so the bound is effectively infinite.
_UPPER_BOUND_SIGMAS = 40
_MIN_PROBABILITY = 1e-300


def compute_elo_ratings(snapshot: HistorySnapshot) -> Array:
    """Return each player's Elo duelling rating after the active games, all of two teams."""
    ratings = np.full(snapshot.player_count, _ELO_INITIAL_RATING)
    deltas = np.zeros(snapshot.player_count)
    _run_elo(snapshot.history, snapshot.outcomes, snapshot.sort_rated_games(), ratings, deltas)
    return ratings


def compute_trueskill_means(snapshot: HistorySnapshot) -> Array:
    """Return each player's TrueSkill mean after the active games, all of two teams."""
    means = np.full(snapshot.player_count, _TRUESKILL_INITIAL_MEAN)
    variances = np.full(snapshot.player_count, _TRUESKILL_INITIAL_SIGMA**2)
    game_indexes = snapshot.sort_rated_games()
    _run_trueskill(snapshot.history, snapshot.outcomes, game_indexes, means, variances)
    return means


@kernel
def _run_elo(
    history: History, outcomes: Array, game_indexes: Array, ratings: Array, deltas: Array
) -> None:
    """Update `ratings` in place. `deltas` is a workspace of one zero per player."""
    for game_index in game_indexes:
        game = history.games[game_index]
        start, stop = get_participant_range(history, game)
        second_team_start = history.teams[game.first_team + 1].first_participant
        for participant in history.participants[start:second_team_start]:
            for opponent in history.participants[second_team_start:stop]:
                difference = ratings[opponent.player] - ratings[participant.player]
                expected_outcome = 1 / (1 + 10 ** (difference / 400))
                delta = _ELO_K_FACTOR * (outcomes[game.first_team] - expected_outcome)
                deltas[participant.player] += delta / (stop - second_team_start)
                deltas[opponent.player] -= delta / (second_team_start - start)
        for participant in history.participants[start:stop]:
            ratings[participant.player] += deltas[participant.player] * (participant.weight > 0)
            deltas[participant.player] = 0


@kernel
def _run_trueskill(
    history: History, outcomes: Array, game_indexes: Array, means: Array, variances: Array
) -> None:
    """Update `means` and `variances` in place."""
    for game_index in game_indexes:
        game = history.games[game_index]
        start, stop = get_participant_range(history, game)
        second_team_start = history.teams[game.first_team + 1].first_participant
        outcome = outcomes[game.first_team]
        full_weight = max(find_max_weight(history.participants[start:stop]), 1.0)

        difference_mean = difference_variance = 0.0
        for index in range(start, stop):
            participant = history.participants[index]
            player, is_in_first_team = participant.player, index < second_team_start
            coefficient = _compute_coefficient(participant, full_weight, is_in_first_team, outcome)
            variances[player] += _TRUESKILL_TAU**2
            difference_mean += coefficient * means[player]
            difference_variance += coefficient**2 * (variances[player] + _TRUESKILL_BETA**2)

        sigma = math.sqrt(difference_variance)
        draw_margin = _TRUESKILL_DRAW_MARGIN * math.sqrt(stop - start)
        if outcome == 0.5:
            lower_bound, upper_bound = -draw_margin, draw_margin
        else:
            lower_bound, upper_bound = draw_margin, difference_mean + _UPPER_BOUND_SIGMAS * sigma
        mean_shift, variance_reduction = _compute_truncated_moments(
            (lower_bound - difference_mean) / sigma, (upper_bound - difference_mean) / sigma
        )

        for index in range(start, stop):
            participant = history.participants[index]
            player, is_in_first_team = participant.player, index < second_team_start
            coefficient = _compute_coefficient(participant, full_weight, is_in_first_team, outcome)
            means[player] += coefficient * variances[player] / sigma * mean_shift
            variance_fraction = coefficient**2 * variances[player] / difference_variance
            variances[player] *= 1 - variance_fraction * variance_reduction


@inline_kernel
def _compute_coefficient(
    participant: Any, full_weight: float, is_in_first_team: bool, first_team_outcome: float
) -> float:
    """Return a. In a draw, it is positive for the first team."""
    sign = 1 if is_in_first_team == (first_team_outcome > 0) else -1
    coefficient: float = participant.weight / full_weight * sign
    return coefficient


@inline_kernel
def _compute_truncated_moments(lower: float, upper: float) -> tuple[float, float]:
    """Return V and W: the mean, and 1 minus the variance, of a truncated standard normal."""
    # erfc is accurate only in its upper tail, so an interval in the lower tail is reflected.
    sign = 1.0 if lower + upper > 0 else -1.0
    lower_tail = math.erfc(sign * lower / math.sqrt(2))
    upper_tail = math.erfc(sign * upper / math.sqrt(2))
    probability = abs(lower_tail - upper_tail) / 2
    normaliser = max(probability, _MIN_PROBABILITY) * math.sqrt(2 * math.pi)
    lower_density = math.exp(-(lower**2) / 2) / normaliser
    upper_density = math.exp(-(upper**2) / 2) / normaliser
    mean = lower_density - upper_density
    return mean, mean**2 + upper * upper_density - lower * lower_density
