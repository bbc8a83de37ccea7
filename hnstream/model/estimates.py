"""What the filter knows about a game before it updates any node from it. See `filtering`."""

from typing import Any

import numpy as np

from hnstream.arrays import Array
from hnstream.jit import inline_kernel
from hnstream.matchmaking import formulas
from hnstream.model.features import CONTEXT_NODE_COUNT
from hnstream.model.gradient import (
    GradientMatrix,
    compute_contrast_scale,
    compute_difference_variance,
)
from hnstream.model.loss import compute_derivatives
from hnstream.model.settings import KernelParameters

ROW_ESTIMATE = np.dtype(
    [
        ("strength", "f8"),
        ("strength_variance", "f8"),
        ("skill_variance", "f8"),  # From player nodes only, including their group variance.
        ("quit_offset", "f8"),  # What the players' quit offsets add to `strength` in a prediction.
        ("difference", "f8"),
        ("difference_variance", "f8"),
        ("predicted_logit", "f8"),  # `difference`, attenuated by its variance.
        ("negative_gradient", "f8"),  # This and the next are derivatives in `difference`.
        ("curvature", "f8"),
        ("strength_gradient", "f8"),  # These two are g and h: the same, in the team's strength.
        ("strength_curvature", "f8"),
    ]
)

_compute_attenuation = inline_kernel(formulas.compute_attenuation)


@inline_kernel
def estimate_edge(
    matrix: GradientMatrix,
    nodes: Array,
    parameters: KernelParameters,
    edge: Any,
    is_solved: bool,
    estimates: Array,
) -> None:
    """Fill in the `estimates` of the rows of `edge`. If `is_solved`, the nodes' means are exact."""
    _estimate_strengths(matrix, nodes, edge, estimates)
    _evaluate_loss(matrix, nodes, parameters, edge, is_solved, estimates)
    row_indexes = range(edge.first_row, edge.first_row + edge.row_count)
    mean_gradient = total_curvature = 0.0
    for index in row_indexes:
        mean_gradient += estimates[index].negative_gradient / edge.row_count
        total_curvature += estimates[index].curvature
    for index in row_indexes:
        estimate, scale = estimates[index], compute_contrast_scale(edge.row_count)
        estimate.strength_gradient = scale * (estimate.negative_gradient - mean_gradient)
        estimate.strength_curvature = compute_difference_variance(
            estimate.curvature, total_curvature, edge.row_count
        )


@inline_kernel
def compute_gain(node: Any, coefficient: float, estimate: Any) -> float:
    """Return k for a node with this `coefficient` in the row of `estimate`."""
    other_variance: float = max(estimate.difference_variance - coefficient**2 * node.variance, 0.0)
    return float(coefficient / (1 + estimate.strength_curvature * other_variance))


@inline_kernel
def _estimate_strengths(matrix: GradientMatrix, nodes: Array, edge: Any, estimates: Array) -> None:
    for index in range(edge.first_row, edge.first_row + edge.row_count):
        strength = variance = skill_variance = quit_offset = 0.0
        for entry in range(matrix.rows[index].first_entry, matrix.rows[index].end_entry):
            node, coefficient = nodes[matrix.entry_nodes[entry]], matrix.coefficients[entry]
            strength += coefficient * node.mean
            quit_offset += coefficient * node.quit_offset
            variance += coefficient**2 * node.variance
            if node.is_base or node.mode:
                skill_variance += coefficient**2 * (node.variance + node.group_variance)
        for context in range(CONTEXT_NODE_COUNT):
            strength += matrix.features[index, context] * nodes[context].mean
        estimate = estimates[index]
        estimate.strength, estimate.strength_variance = strength, variance
        estimate.skill_variance, estimate.quit_offset = skill_variance, quit_offset


@inline_kernel
def _evaluate_loss(
    matrix: GradientMatrix,
    nodes: Array,
    parameters: KernelParameters,
    edge: Any,
    is_solved: bool,
    estimates: Array,
) -> None:
    row_indexes = range(edge.first_row, edge.first_row + edge.row_count)
    scale, mean_strength, total_variance = compute_contrast_scale(edge.row_count), 0.0, 0.0
    for index in row_indexes:
        mean_strength += estimates[index].strength / edge.row_count
        total_variance += estimates[index].strength_variance
    for index in row_indexes:
        estimate = estimates[index]
        variance = estimate.difference_variance = compute_difference_variance(
            estimate.strength_variance, total_variance, edge.row_count
        )
        estimate.difference = scale * (estimate.strength - mean_strength)
        estimate.predicted_logit = _compute_attenuation(variance) * (
            estimate.difference + matrix.rows[index].fixed_difference
        )
        for context in range(CONTEXT_NODE_COUNT):
            feature = scale * matrix.features[index, context]
            estimate.difference_variance += feature**2 * nodes[context].variance
        estimate.negative_gradient, estimate.curvature = compute_derivatives(
            parameters, matrix.rows[index], estimate.difference, 0.0 if is_solved else variance
        )
        # The logistic curvature vanishes in the tails, where an upset would overshoot.
        if not (is_solved or parameters.has_quadratic_loss):
            estimate.curvature = max(estimate.curvature, abs(estimate.negative_gradient) / 4)
