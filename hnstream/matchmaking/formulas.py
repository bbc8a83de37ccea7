"""The formulas that the daemon and a matchmaker share.

They are plain Python over numbers and sequences, so the kernels compile this same code. For teams
with strengths s in logits, whose logit difference has variance V:

    p         = softmax(temperature s / sqrt(1 + pi V / 8))
    closeness = sqrt(sum(p (1 - p)) / 2)
    P(draw)   = draw_odds closeness / (1 + draw_odds closeness)
    P(win)    = p (1 - P(draw))
"""

import math
from typing import Any

BASE_RATING = 1500.0
"""The rating of a skill of 0 logits."""
POINTS_PER_LOGIT = 400 / math.log(10)
"""As in Elo, a difference of 400 points means odds of ten to one."""

_ACTIVITY_TIMESCALE_DAYS = 14.0


def compute_team_scale(team_size: float, mean_team_size: float) -> float:
    """Return the coefficient of each player's skill in a team's strength under the live model.

    Using the mean skill makes an extra player worth the same at any rating. The square root keeps
    the variance of a logit difference the same at any team size.
    """
    return math.sqrt(mean_team_size) / team_size


def decay_activity(activity: float, idle_days: float) -> float:
    return activity * math.exp(-idle_days / _ACTIVITY_TIMESCALE_DAYS)


def compute_inactivity(game_count: int, activity: float) -> float:
    """Return 0 if all of a player's games were just played, and near 1 once `activity` is 0."""
    return 1 / (1 + activity) - 1 / (1 + game_count)


def compute_drift_variance(
    daily_variance: float, idle_days: float, season_variance: float, season_count: int, cap: float
) -> float:
    """Return the variance that a skill gains between two games. Each term is at most `cap`."""
    return min(daily_variance * idle_days, cap) + min(season_variance * season_count, cap)


def compute_attenuation(variance: float) -> float:
    """Return the factor by which a logit's `variance` shrinks it (the probit approximation)."""
    return 1 / math.sqrt(1 + math.pi / 8 * variance)


def compute_win_probabilities(
    strengths: Any, team_count: int, slope: float, probabilities: Any
) -> float:
    """Fill `probabilities` with softmax(slope * strengths), and return the game's closeness."""
    max_strength = strengths[0]
    for team in range(team_count):
        max_strength = max(max_strength, strengths[team])
    total = 0.0
    for team in range(team_count):
        probabilities[team] = math.exp(max(slope * (strengths[team] - max_strength), -30.0))
        total += probabilities[team]
    variance = 0.0
    for team in range(team_count):
        probabilities[team] /= total
        variance += probabilities[team] * (1 - probabilities[team])
    return math.sqrt(variance / 2)


def compute_draw_probability(draw_odds: float, closeness: float) -> float:
    """Apply Davidson's model: the odds of a draw are proportional to the game's closeness."""
    return draw_odds * closeness / (1 + draw_odds * closeness)


def convert_strength_to_points(strength: float, mean_team_size: float, sums_skills: bool) -> float:
    """Express a team's strength as the rating of its average player."""
    divisor = mean_team_size if sums_skills else math.sqrt(mean_team_size)
    return BASE_RATING + POINTS_PER_LOGIT * strength / divisor
