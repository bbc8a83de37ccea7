"""Calibrate win and draw probabilities online, from each prediction and its result.

Win probabilities are softmax(exp(t) s) for attenuated strengths s. exp(t) is an inverse
temperature, which the Redis constants call `temperature`. t is the pool's value plus the mode's,
and each is tracked by a scalar Kalman filter on the log loss of whether the favourite won. The full
log loss would make favourites overconfident in a large field where anyone may fail to finish.

The odds of a draw are r c, for a game of closeness c. r is the count of draws divided by the total
closeness of decided games, both with exponential forgetting. A mode's r is shrunk to the pool's.
"""

import math
from typing import Any

import numpy as np

from hnstream.arrays import Array
from hnstream.jit import inline_kernel, kernel
from hnstream.messages import limits
from hnstream.model.settings import KernelParameters

_STATE = np.dtype(
    [
        ("log_temperature", "f8"),
        ("variance", "f8"),
        ("max_step", "f8"),  # It bounds the effect of one upset on every prediction.
        ("draw_count", "f8"),
        ("total_closeness", "f8"),
    ]
)
_MODE_PRIOR_VARIANCE = 0.02
_PROCESS_VARIANCE = 2e-6
_MIN_LOG_TEMPERATURE, _MAX_LOG_TEMPERATURE = -7.0, 3.0
_FORGETTING_FACTOR = 1 - 1 / 3_000
_PRIOR_DRAW_ODDS = 0.02
_POOL_PRIOR_WEIGHT, _MODE_PRIOR_WEIGHT = 2.0, 10.0


def create_calibration(parameters: KernelParameters) -> Array:
    """Return the prior states, indexed by [has more than two teams, mode]. Mode 0 is the pool."""
    calibration = np.zeros((2, limits.MAX_MODES + 1), _STATE)
    calibration["variance"] = _MODE_PRIOR_VARIANCE
    calibration["variance"][:, 0] = parameters.temperature_prior_variance
    calibration["max_step"] = parameters.temperature_prior_variance / 2
    return calibration


@kernel
def get_calibration(states: Array, mode: int) -> tuple[float, float]:
    """Return exp(t) and r for `mode`."""
    pool_state, mode_state = states[0], states[mode]
    odds = _estimate_draw_odds(pool_state, _PRIOR_DRAW_ODDS, _POOL_PRIOR_WEIGHT)
    if not mode:
        return math.exp(pool_state.log_temperature), odds
    odds = _estimate_draw_odds(mode_state, odds, _MODE_PRIOR_WEIGHT)
    return math.exp(pool_state.log_temperature + mode_state.log_temperature), odds


@inline_kernel
def update_calibration(
    states: Array, mode: int, probabilities: Array, winner: int, closeness: float
) -> None:
    """`probabilities` are conditional on no draw, and `winner` is -1 for a draw."""
    _update_draw_counts(states[0], winner < 0, closeness)
    if mode:
        _update_draw_counts(states[mode], winner < 0, closeness)
    if winner < 0:
        return
    negative_gradient, curvature = _compute_derivatives(probabilities, winner)
    variance = states[0].variance + (states[mode].variance if mode else 0.0)
    gain = 1 / (1 + curvature * variance)
    _update_temperature(states[0], negative_gradient * gain, curvature * gain)
    if mode:
        _update_temperature(states[mode], negative_gradient * gain, curvature * gain)


@inline_kernel
def _compute_derivatives(probabilities: Array, winner: int) -> tuple[float, float]:
    """Return the negative gradient and the expected curvature of the loss in t."""
    mean_log, favourite = 0.0, 0
    for team in range(len(probabilities)):
        mean_log += probabilities[team] * math.log(probabilities[team])
        favourite = team if probabilities[team] > probabilities[favourite] else favourite
    probability = probabilities[favourite]
    slope = (math.log(probability) - mean_log) / (1 - probability)
    negative_gradient = slope * ((winner == favourite) - probability)
    return negative_gradient, slope**2 * probability * (1 - probability)


@inline_kernel
def _estimate_draw_odds(state: Any, prior_odds: float, prior_weight: float) -> float:
    draw_count: float = state.draw_count + prior_odds * prior_weight
    total_closeness: float = state.total_closeness + prior_weight
    return draw_count / total_closeness


@inline_kernel
def _update_draw_counts(state: Any, is_draw: bool, closeness: float) -> None:
    state.draw_count = state.draw_count * _FORGETTING_FACTOR + is_draw
    state.total_closeness = state.total_closeness * _FORGETTING_FACTOR + (
        0.0 if is_draw else closeness
    )


@inline_kernel
def _update_temperature(state: Any, negative_gradient: float, curvature: float) -> None:
    step = state.variance * negative_gradient
    applied_fraction = state.max_step / max(abs(step), state.max_step)
    state.log_temperature += applied_fraction * step
    state.log_temperature = min(
        max(state.log_temperature, _MIN_LOG_TEMPERATURE), _MAX_LOG_TEMPERATURE
    )
    state.variance += _PROCESS_VARIANCE - applied_fraction * state.variance**2 * curvature
