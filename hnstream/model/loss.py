"""The loss of one row of the gradient matrix, as a function of its logit difference d.

    z = k d - (margin_scale * margin + 0.85 b (T - 2) / (T - 1))
    quadratic loss = w z² / 2
    logistic loss  = w (ln(1 + exp(z)) - (y + b y (y - 1)) z)

Here w is the row's weight, y its outcome, T the team count and b `podium_convexity`. k is
`margin_slope` for a row with a margin, and otherwise 1: margins rescale the logits, and k undoes
that so that a rating point keeps its meaning.
"""

import math
from typing import Any

from hnstream.arrays import Array
from hnstream.jit import inline_kernel, kernel
from hnstream.matchmaking import formulas
from hnstream.model.settings import PAPER_SCALE, KernelParameters

# With b = 1 the mean target of a large field falls from 1/2 to 1/3. For typically spread logits,
# this offset lowers the mean predicted probability by as much.
_PODIUM_OFFSET_LOGITS = 0.85

_compute_attenuation = inline_kernel(formulas.compute_attenuation)


@inline_kernel
def compute_row_weight(parameters: KernelParameters, team_count: int) -> float:
    """Return w for a game of weight 1."""
    independent_fraction = (team_count - 1) / team_count
    if parameters.has_quadratic_loss:
        return independent_fraction / PAPER_SCALE**2
    # An outcome among many teams has a third of the variance of a win or loss, so it weighs more.
    return independent_fraction * 3 * (team_count - 1) / (team_count + 1)


@inline_kernel
def compute_derivatives(
    parameters: KernelParameters, row: Any, difference: float, difference_variance: float
) -> tuple[float, float]:
    """Return the negative gradient and the curvature of the loss in d, given d's variance."""
    residual, slope = _compute_residual(parameters, row, difference)
    if parameters.has_quadratic_loss:
        return -row.weight * residual, row.weight * 1.0
    probability = _compute_probability(residual, slope**2 * difference_variance)
    weight = row.weight * slope
    negative_gradient = weight * (_compute_target(parameters, row) - probability)
    return negative_gradient, weight * slope * probability * (1 - probability)


@inline_kernel
def compute_defeat_gradient(
    parameters: KernelParameters, row: Any, difference: float, difference_variance: float
) -> float:
    """Return the negative gradient of the logistic loss if the row's team had finished last.

    The defeat is by the game's margin, or by a typical one if that is wider.
    """
    residual, slope = _compute_residual(parameters, row, difference)
    defeat_margin = -max(row.margin * (2 * row.outcome - 1), 0.0)
    residual += parameters.margin_scale * (row.margin - defeat_margin)
    probability = _compute_probability(residual, slope**2 * difference_variance)
    return float(-row.weight * slope * probability)


@kernel
def compute_all_derivatives(
    parameters: KernelParameters,
    rows: Array,
    differences: Array,
    negative_gradients: Array,
    curvatures: Array,
) -> None:
    for index in range(len(rows)):
        derivatives = compute_derivatives(parameters, rows[index], differences[index], 0.0)
        negative_gradients[index], curvatures[index] = derivatives


@kernel
def compute_total_loss(parameters: KernelParameters, rows: Array, differences: Array) -> float:
    total = 0.0
    for index in range(len(rows)):
        row = rows[index]
        residual, _ = _compute_residual(parameters, row, differences[index])
        if parameters.has_quadratic_loss:
            total += row.weight * residual**2 / 2
        else:
            softplus = max(residual, 0.0) + math.log1p(math.exp(-abs(residual)))
            total += row.weight * (softplus - _compute_target(parameters, row) * residual)
    return total


@inline_kernel
def _compute_probability(residual: float, residual_variance: float) -> float:
    return 1 / (1 + math.exp(-_compute_attenuation(residual_variance) * residual))


@inline_kernel
def _compute_target(parameters: KernelParameters, row: Any) -> float:
    """With b above 0, top ranks differ more than bottom ranks, which may be mostly luck."""
    return float(row.outcome + parameters.podium_convexity * row.outcome * (row.outcome - 1))


@inline_kernel
def _compute_residual(
    parameters: KernelParameters, row: Any, difference: float
) -> tuple[float, float]:
    """Return z and k."""
    slope = parameters.margin_slope if row.has_margin else 1.0
    offset = (
        parameters.margin_scale * row.margin
        + _PODIUM_OFFSET_LOGITS * parameters.podium_convexity * row.field_size_factor
    )
    return slope * (difference + row.fixed_difference) - offset, slope
