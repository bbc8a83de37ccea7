"""Standardise each participant's statistics within their own game.

For a statistic with the value x and a participant with share u, the **performance** is

    z = (x / u - m) / sqrt(s² + (m / 2)²)

where m and s² are the mean and variance of x / u over the game's participants, weighted by u. No
other game is involved, so the unit and the length of the game cancel, and an outlier affects one
game by a bounded amount. The term in m keeps a negligible difference small, even in a duel.

Statistic number 0 is the share itself, because a stronger player may be given more playing time.
"""

import math
from typing import Any

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.jit import inline_kernel
from hnstream.model.graph import get_participant_range, get_participant_slice, get_team_slice
from hnstream.model.participation import compute_full_weight, find_max_weight

OBSERVATION = np.dtype(
    [
        ("share", "f8"),  # u, or 0 for a participant who has no statistics.
        ("rate", "f8"),  # x / u for the current statistic, or NaN.
        ("has_value", "?"),
        ("node", "i4"),  # The rest is for `levels`.
        ("role_node", "i4"),
        ("precision", "f8"),
        ("role_precision", "f8"),
        ("previous_mean", "f8"),
        ("previous_variance", "f8"),
        ("skill_delta", "f8"),
    ],
    align=True,
)
"""One participant, while their game is processed."""

_MEAN_FRACTION = 0.5
_MAX_PERFORMANCE = 4.0
_MIN_SHARE = 1e-3
_COVERAGE_FACTOR = 3.0


@inline_kernel
def measure_performances(
    history: History, game: Any, weights: Array, observations: Array, performances: Array
) -> float:
    """Fill in each participant's `share` and their row of `performances`, from index 0.

    The first half of a row has z times the statistic's `lobby` weight, and the second half z times
    its `team` weight. A half is either one column for the sum, or one column for each statistic.
    Returns the game's **coverage**, which falls from 1 to 0 as it lacks the informative statistics.
    """
    start, stop = get_participant_range(history, game)
    count, width = stop - start, performances.shape[1] // 2
    game_full_weight, mask = max(find_max_weight(history.participants[start:stop]), 1.0), 0
    for team in history.teams[get_team_slice(game)]:
        mask |= team.statistic_mask
        participants = history.participants[get_participant_slice(team)]
        full_weight = compute_full_weight(participants, game_full_weight)
        for index in range(len(participants)):
            observation = observations[team.first_participant - start + index]
            observation.share = participants[index].weight / full_weight
            observation.has_value = False
    for index in range(count):
        for column in range(2 * width):
            performances[index, column] = 0

    present_variance = total_variance = 0.0
    for statistic in range(len(weights)):
        total_variance += abs(weights[statistic].explained_variance)
        if mask >> statistic & 1:
            present_variance += abs(weights[statistic].explained_variance)
            _load_rates(history, game, statistic, observations)
            _add_performances(
                observations[:count], weights[statistic], statistic % width, performances
            )
    is_uneven = False
    for observation in observations[:count]:
        observation.share *= observation.has_value
        observation.rate = observation.share or math.nan
        is_uneven |= 0 < observation.share < 1
    if is_uneven:
        present_variance += abs(weights[0].explained_variance)
        _add_performances(observations[:count], weights[0], 0, performances)
    return min(_COVERAGE_FACTOR * present_variance / total_variance, 1.0) if total_variance else 1.0


@inline_kernel
def _load_rates(history: History, game: Any, statistic: int, observations: Array) -> None:
    index = 0
    for team in history.teams[get_team_slice(game)]:
        is_present = team.statistic_mask >> statistic & 1
        earlier_count = _count_bits(team.statistic_mask & (1 << statistic) - 1)
        first_value = team.first_value + earlier_count * team.participant_count
        for position in range(first_value, first_value + team.participant_count):
            observation = observations[index]
            observation.rate = math.nan
            if is_present and observation.share >= _MIN_SHARE:
                observation.rate = history.values[position].value / observation.share
            index += 1


@inline_kernel
def _add_performances(observations: Array, weight: Any, column: int, performances: Array) -> None:
    total = total_square = total_share = 0.0
    count = 0
    for observation in observations:
        if not math.isnan(observation.rate):
            total += observation.share * observation.rate
            total_square += observation.share * observation.rate**2
            total_share, count = total_share + observation.share, count + 1
    if count < 2 or total_square == 0:
        return
    mean = total / total_share
    variance = max(total_square - mean * total, 0.0) / (count - 1)
    inverse_scale = 1 / math.sqrt(variance + (_MEAN_FRACTION * mean) ** 2)
    for index in range(len(observations)):
        observation = observations[index]
        if not math.isnan(observation.rate):
            performance = (observation.rate - mean) * inverse_scale
            if performance**2 * observation.share > _MAX_PERFORMANCE**2:
                limit = _MAX_PERFORMANCE / math.sqrt(observation.share)
                performance = math.copysign(limit, performance)
            observation.has_value = True
            performances[index, column] += weight.lobby * performance
            performances[index, performances.shape[1] // 2 + column] += weight.team * performance


@inline_kernel
def _count_bits(mask: int) -> int:
    count = 0
    while mask:
        mask, count = mask & mask - 1, count + 1
    return count
