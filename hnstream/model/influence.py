"""Keep any one game from moving a shared node far, which would change every player's predictions.

A game of weight w with feature f can move a shared node by about

    w |f| / (prior precision + the information in all other games)

Where that exceeds `get_max_step`, f is reduced to fit, and the rest of it is valued at
the node's prior mean. This affects only a game that is unlike the others in its pool, such as one
player against fifty, and its players are still rated in full. The filter bounds its steps likewise.
"""

import math
from typing import Any

import numpy as np

from hnstream.arrays import Array
from hnstream.jit import inline_kernel, kernel
from hnstream.model.features import (
    CONTEXT_NODE_COUNT,
    EXPERIENCE_CURVE_COUNT,
    FIRST_BOT_NODE,
    FIRST_EXPERIENCE_NODE,
    TEAM_SIZE_NODE,
)
from hnstream.model.gradient import GradientMatrix, compute_contrast_scale, get_row_slice
from hnstream.model.settings import KernelParameters

_MAX_STEP_LOGITS = 0.4
# Experience is part of every player's rating, and not only of predictions.
_MAX_EXPERIENCE_STEP_LOGITS = 0.1

# Being outnumbered is decisive in one title and minor in another, so the team size node needs a
# wide prior. It widens with each uneven game, so that the first few cannot decide it alone.
_TEAM_SIZE_VARIANCE_PER_GAME = 0.25
_MAX_TEAM_SIZE_VARIANCE = 36.0
_MIN_UNEVEN_FEATURE = 1e-3
# This is below the logistic's 0.25, because players' own nodes explain part of every result.
_TYPICAL_CURVATURE = 0.15


def limit_influence(matrix: GradientMatrix, nodes: Array, parameters: KernelParameters) -> None:
    """Set the team size node's prior, and reduce outlying features. `nodes` are at their priors."""
    imbalances = np.abs(matrix.features[matrix.edges["first_row"], TEAM_SIZE_NODE])
    uneven_count = int(np.count_nonzero(imbalances > _MIN_UNEVEN_FEATURE))
    _widen_team_size_prior(nodes[TEAM_SIZE_NODE], parameters, uneven_count)
    precisions = 1 / nodes["variance"][:FIRST_BOT_NODE]
    _reduce_context_features(matrix, nodes, precisions)
    _reduce_label_coefficients(matrix, precisions, *np.zeros((2, FIRST_BOT_NODE)))


def _widen_team_size_prior(node: Any, parameters: KernelParameters, uneven_count: int) -> None:
    """`node` may already include compacted games, which its `game_count` counts if uneven."""
    game_counts = node["game_count"] + np.array([0, uneven_count])
    variances = parameters.team_size_prior_variance + _TEAM_SIZE_VARIANCE_PER_GAME * game_counts
    old_precision, new_precision = 1 / np.minimum(variances, _MAX_TEAM_SIZE_VARIANCE)
    removed_precision = old_precision - new_precision
    variance = 1 / (1 / node["variance"] - removed_precision)
    node["mean"] += variance * removed_precision * (node["mean"] - parameters.team_size_prior_mean)
    node["prior_mean"], node["game_count"] = node["mean"], game_counts[1]
    node["prior_variance"] = node["variance"] = variance


@inline_kernel
def get_max_step(node: int) -> float:
    """Return how far one game may move the node at this index, in logits."""
    if node >= FIRST_BOT_NODE:  # A bot is rated in full, as a player is.
        return math.inf
    is_experience = 0 <= node - FIRST_EXPERIENCE_NODE < EXPERIENCE_CURVE_COUNT
    return _MAX_EXPERIENCE_STEP_LOGITS if is_experience else _MAX_STEP_LOGITS


@kernel
def _reduce_context_features(matrix: GradientMatrix, nodes: Array, precisions: Array) -> None:
    for edge in matrix.edges:
        for context in range(CONTEXT_NODE_COUNT):
            precisions[context] += _measure_context(matrix, edge, context)[1]
    for edge in matrix.edges:
        scale = compute_contrast_scale(edge.row_count)
        for context in range(CONTEXT_NODE_COUNT):
            gradient, information = _measure_context(matrix, edge, context)
            fraction = _compute_retained_fraction(
                context, gradient, precisions[context] - information
            )
            for index in range(edge.first_row, edge.first_row + edge.row_count * (fraction < 1)):
                excess = (1 - fraction) * matrix.features[index, context]
                matrix.features[index, context] -= excess
                matrix.rows[index].fixed_difference += scale * excess * nodes[context].mean


@kernel
def _reduce_label_coefficients(
    matrix: GradientMatrix, precisions: Array, gradients: Array, informations: Array
) -> None:
    """The last two are zeroed buffers for one game's sums, by side or role node."""
    for edge in matrix.edges:
        _measure_labels(matrix, edge, gradients, precisions)
    gradients.fill(0.0)
    for edge in matrix.edges:
        _measure_labels(matrix, edge, gradients, informations)
        for row in matrix.rows[get_row_slice(edge)]:
            for entry in range(_find_first_label_entry(matrix, row), row.first_frozen_entry):
                node = matrix.entry_nodes[entry]
                other_precision = precisions[node] - informations[node]
                fraction = _compute_retained_fraction(node, gradients[node], other_precision)
                matrix.coefficients[entry] *= fraction
        for row in matrix.rows[get_row_slice(edge)]:
            for entry in range(_find_first_label_entry(matrix, row), row.first_frozen_entry):
                gradients[matrix.entry_nodes[entry]] = informations[matrix.entry_nodes[entry]] = 0


@inline_kernel
def _measure_labels(
    matrix: GradientMatrix, edge: Any, gradients: Array, informations: Array
) -> None:
    """Add the game's w |f| and its information to the totals of each of its sides and roles."""
    for row in matrix.rows[get_row_slice(edge)]:
        weight = compute_contrast_scale(edge.row_count) * row.weight
        for entry in range(_find_first_label_entry(matrix, row), row.first_frozen_entry):
            node, coefficient = matrix.entry_nodes[entry], matrix.coefficients[entry]
            gradients[node] += weight * coefficient
            informations[node] += _TYPICAL_CURVATURE * weight * min(coefficient, 1.0) ** 2


@inline_kernel
def _measure_context(matrix: GradientMatrix, edge: Any, context: int) -> tuple[float, float]:
    """Return w |f| summed over the game's rows, and the information that the game adds."""
    gradient = information = 0.0
    for index in range(edge.first_row, edge.first_row + edge.row_count):
        feature = compute_contrast_scale(edge.row_count) * abs(matrix.features[index, context])
        gradient += matrix.rows[index].weight * feature
        # An outlying feature may itself be reduced, so it must not vouch for another.
        information += _TYPICAL_CURVATURE * matrix.rows[index].weight * min(feature, 1.0) ** 2
    return gradient, information


@inline_kernel
def _find_first_label_entry(matrix: GradientMatrix, row: Any) -> int:
    """Return where the row's entries for roles and its side start. They are its last free ones."""
    entry = np.int64(row.first_frozen_entry)
    while entry > row.first_entry and matrix.entry_nodes[entry - 1] < FIRST_BOT_NODE:
        entry -= 1
    return int(entry)


@inline_kernel
def _compute_retained_fraction(node: int, gradient: float, other_precision: float) -> float:
    max_gradient = get_max_step(node) * other_precision
    return max_gradient / gradient if gradient > max_gradient else 1.0
