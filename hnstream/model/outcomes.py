"""Convert a game's ranks and scores to the outcome and the margin of each row.

A team's outcome y is the fraction of the other teams that it beat, where a tie counts half.

A winning score difference D is compared with its mode's typical one, so scores need no unit:

    margin = 3 / (1 + 2 exp(-1.4 (ln D - mean(ln D)))) - 1

That is -1 for the narrowest win, 0 for a typical one, and approaches 2 for the widest.

A mode's games decide whether its winners have the higher score or, as in golf, the lower one. A win
that goes against the mode's direction, such as a forfeit by the leading team, is the narrowest win.
"""

import math
from typing import Any

import numpy as np

from hnstream.arrays import Array
from hnstream.jit import inline_kernel, kernel
from hnstream.messages import limits

MARGIN_STATISTICS = np.dtype(
    [
        ("mean_log_margin", "f8"),
        ("game_count", "f8"),
        ("pending_deviation", "f8"),  # Games of equal time accumulate here, then apply together.
        ("pending_count", "f8"),
        ("direction_votes", "f8"),  # Wins with the higher score, minus wins with the lower.
    ]
)

_PRIOR_LOG_MARGIN = math.log(3)
_PRIOR_GAME_COUNT = 2.0
_AVERAGING_WINDOW_GAMES = 300.0
_MAX_LOG_DEVIATION = 4.0
_MARGIN_STEEPNESS = 1.4
_LOWER_SCORE_WINS_VOTES = -2


def compute_outcomes(games: Array, teams: Array) -> Array:
    """Return the outcome y of each team."""
    outcomes = np.empty(len(teams), np.float32)
    ranks = np.where(np.isnan(teams["rank"]), -teams["score"], teams["rank"])
    if len(teams) == 2 * len(games):
        _compute_two_team_outcomes(ranks, outcomes)
        return outcomes
    team_counts = games["team_count"]
    # Complex numbers sort by their real part first, so one sort ranks the teams of every game.
    keys = np.repeat(np.arange(len(games)), team_counts) + 1j * ranks
    ordered = np.sort(keys)
    positions = (ordered.searchsorted(keys, "left") + ordered.searchsorted(keys, "right") - 1) / 2
    last_positions = np.repeat(team_counts.cumsum() - 1, team_counts)
    outcomes[:] = (last_positions - positions) / np.repeat(team_counts - 1, team_counts)
    return outcomes


@kernel
def _compute_two_team_outcomes(ranks: Array, outcomes: Array) -> None:
    for team in range(0, len(ranks), 2):
        outcomes[team] = (1 + np.sign(ranks[team + 1] - ranks[team])) / 2
        outcomes[team + 1] = 1 - outcomes[team]


def create_margin_statistics() -> Array:
    """Return the prior statistics for every possible mode."""
    statistics = np.zeros(limits.MAX_MODES + 1, MARGIN_STATISTICS)
    statistics["mean_log_margin"], statistics["game_count"] = _PRIOR_LOG_MARGIN, _PRIOR_GAME_COUNT
    return statistics


@inline_kernel
def compute_winner_lead(teams: Array, first_outcome: float) -> float:
    """Return the winner's score minus the loser's. It is 0 for a draw, and NaN without scores."""
    return float((teams[0].score - teams[1].score) * (2 * first_outcome - 1))


@inline_kernel
def count_score_direction(statistics: Any, teams: Array, first_outcome: float) -> None:
    winner_lead = compute_winner_lead(teams, first_outcome)
    statistics.direction_votes += int(winner_lead > 0) - int(winner_lead < 0)


@inline_kernel
def observe_margin(statistics: Any, winner_lead: float) -> float:
    """Return the margin of a win, and accumulate it for `update_margin_statistics`."""
    lower_score_wins = statistics.direction_votes <= _LOWER_SCORE_WINS_VOTES
    score_difference = -winner_lead if lower_score_wins else winner_lead
    if score_difference <= 0:
        return -1.0
    deviation = math.log(score_difference) - statistics.mean_log_margin
    statistics.pending_deviation += min(max(deviation, -_MAX_LOG_DEVIATION), _MAX_LOG_DEVIATION)
    statistics.pending_count += 1
    return 3 / (1 + 2 * math.exp(-_MARGIN_STEEPNESS * max(deviation, -30))) - 1


@inline_kernel
def update_margin_statistics(statistics: Any) -> None:
    if statistics.pending_count:
        retained_count = min(statistics.game_count, _AVERAGING_WINDOW_GAMES)
        statistics.game_count = retained_count + statistics.pending_count
        statistics.mean_log_margin += statistics.pending_deviation / statistics.game_count
        statistics.pending_deviation = statistics.pending_count = 0.0
