"""Differentiate the filter's predictive loss in the weights w of the statistics.

While the filter runs, each node carries its **sensitivities**: the derivatives of its mean in w.
A row's logit difference then has the derivatives F = G sensitivities, which depend only on earlier
games. For the row's negative gradient g and curvature h at the current weights w0, it adds

    (g + h F w0) F  to the negative gradient at w = 0,    and    h F' F  to the Hessian.

Every vector here has the columns of `LevelTracker.residuals`: one for each scope and statistic.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.jit import inline_kernel, kernel
from hnstream.model.estimates import ROW_ESTIMATE, compute_gain
from hnstream.model.features import CONTEXT_NODE_COUNT
from hnstream.model.filtering import NO_SOLUTION, run_filter
from hnstream.model.gradient import GradientMatrix, compute_contrast_scale, find_tie_end
from hnstream.model.graph import Graph
from hnstream.model.levels import (
    SCOPE_COUNT,
    LevelTracker,
    apply_observations,
    compute_level_gain,
    count_largest_tie,
    has_statistics,
    observe_games,
)
from hnstream.model.settings import KernelParameters

_MOMENTS = np.dtype(
    [(name, "f8") for name in ("residual_square", "outcome_square", "product", "count")]
)


class WeightEvidence(NamedTuple):
    weights: Array
    """w0."""
    negative_gradient: Array
    hessian: Array
    moments: Array
    """By statistic, the sums that correlate a team's residual with its outcome in the same game."""
    noise_sums: Array
    """The sum of precision times squared weighted residual, and the count of its terms."""
    sensitivities: Array
    """By node."""
    estimates: Array
    derivatives: Array
    """A buffer for F, by row of the games of one time."""

    @classmethod
    def allocate(cls, matrix: GradientMatrix, tracker: LevelTracker) -> WeightEvidence:
        column_count = tracker.values.shape[1]
        tied_row_count = count_largest_tie(matrix.edges, matrix.edges["row_count"])
        return cls(
            weights=np.zeros(column_count),
            negative_gradient=np.zeros(column_count),
            hessian=np.zeros((column_count, column_count)),
            moments=np.zeros(column_count // SCOPE_COUNT, _MOMENTS),
            noise_sums=np.zeros(2),
            sensitivities=np.zeros_like(tracker.values),
            estimates=np.empty(len(matrix.rows), ROW_ESTIMATE),
            derivatives=np.empty((tied_row_count, column_count)),
        )


@kernel
def accumulate_evidence(
    matrix: GradientMatrix,
    edges: Array,
    tracker: LevelTracker,
    graph: Graph,
    parameters: KernelParameters,
    level_parameters: KernelParameters,
    history: History,
    evidence: WeightEvidence,
) -> None:
    """Continue the filter through `edges`. Its variances cover only what levels do not explain."""
    start = 0
    while start < len(edges):
        tied = edges[start : find_tie_end(edges, start)]
        start += len(tied)
        first_row = tied[0].first_row
        for edge in tied:
            derivatives = evidence.derivatives[edge.first_row - first_row :][: edge.row_count]
            _compute_derivatives(matrix, edge, evidence.sensitivities, derivatives)
        run_filter(matrix, graph, parameters, history, tied, evidence.estimates, True, NO_SOLUTION)
        for edge in tied:
            derivatives = evidence.derivatives[edge.first_row - first_row :][: edge.row_count]
            _add_rows(edge, history.games[edge.game].weight, derivatives, evidence)
            _differentiate_update(matrix, graph.nodes, edge, derivatives, evidence)
        count = observe_games(tracker, graph, level_parameters, history, tied)
        _add_moments(matrix, tied, tracker, history, evidence.moments)
        apply_observations(tracker, count)
        _follow_levels(tracker, count, graph.nodes, parameters, evidence)


@inline_kernel
def _compute_derivatives(
    matrix: GradientMatrix, edge: Any, sensitivities: Array, derivatives: Array
) -> None:
    scale = compute_contrast_scale(edge.row_count)
    for team in range(edge.row_count):
        index, total = edge.first_row + team, derivatives[team]
        for column in range(len(total)):
            total[column] = 0.0
        for entry in range(matrix.rows[index].first_entry, matrix.rows[index].end_entry):
            node = matrix.entry_nodes[entry]
            _add_scaled(total, scale * matrix.coefficients[entry], sensitivities[node])
        for context in range(CONTEXT_NODE_COUNT):
            _add_scaled(total, scale * matrix.features[index, context], sensitivities[context])
    _centre_columns(derivatives)


@inline_kernel
def _add_rows(edge: Any, game_weight: float, derivatives: Array, evidence: WeightEvidence) -> None:
    """A game counts at most once, whatever its weight, because the weights affect every player."""
    for team in range(edge.row_count):
        estimate, row = evidence.estimates[edge.first_row + team], derivatives[team]
        factor = 1 / (
            max(game_weight, 1.0) + estimate.strength_curvature * estimate.difference_variance
        )
        gradient = estimate.negative_gradient + estimate.curvature * _dot(row, evidence.weights)
        _add_scaled(evidence.negative_gradient, factor * gradient, row)
        for column in range(len(row)):
            _add_scaled(evidence.hessian[column], factor * estimate.curvature * row[column], row)


@inline_kernel
def _differentiate_update(
    matrix: GradientMatrix, nodes: Array, edge: Any, derivatives: Array, evidence: WeightEvidence
) -> None:
    """The filter's step is proportional to g, which falls by h F w. This overwrites F."""
    scale, sensitivities = compute_contrast_scale(edge.row_count), evidence.sensitivities
    for team in range(edge.row_count):
        index, row = edge.first_row + team, derivatives[team]
        estimate = evidence.estimates[index]
        for column in range(len(row)):
            row[column] *= -scale * estimate.curvature
        for context in range(CONTEXT_NODE_COUNT):
            gain = compute_gain(nodes[context], matrix.features[index, context], estimate)
            _add_scaled(sensitivities[context], nodes[context].variance * gain, row)
    _centre_columns(derivatives)
    for team in range(edge.row_count):
        index = edge.first_row + team
        for entry in range(matrix.rows[index].first_entry, matrix.rows[index].first_frozen_entry):
            node = matrix.entry_nodes[entry]
            gain = compute_gain(nodes[node], matrix.coefficients[entry], evidence.estimates[index])
            _add_scaled(sensitivities[node], nodes[node].variance * gain, derivatives[team])


@inline_kernel
def _follow_levels(
    tracker: LevelTracker,
    count: int,
    nodes: Array,
    parameters: KernelParameters,
    evidence: WeightEvidence,
) -> None:
    """Move each player by the change in their level, as far as results have left them uncertain."""
    for index in range(count):
        observation, residuals = tracker.observations[index], tracker.residuals[index]
        node = nodes[observation.node]
        gain = compute_level_gain(tracker, observation.node, observation.precision)
        gain *= min(node.variance / parameters.prior_variance, 1.0)
        if gain:
            _add_scaled(evidence.sensitivities[observation.node], gain, residuals)
            residual = _dot(residuals, evidence.weights)
            node.mean += gain * residual
            evidence.noise_sums[0] += observation.precision * residual**2
            evidence.noise_sums[1] += 1


@inline_kernel
def _add_moments(
    matrix: GradientMatrix, edges: Array, tracker: LevelTracker, history: History, moments: Array
) -> None:
    stop = 0
    for edge in edges:
        game = history.games[edge.game]
        for index in range(edge.row_count if has_statistics(history, game) else 0):
            team = history.teams[game.first_team + index]
            outcome = matrix.rows[edge.first_row + index].outcome - 0.5
            start, stop = stop, stop + team.participant_count
            for column in range(len(moments)):
                if team.statistic_mask and (team.statistic_mask | 1) >> column & 1:
                    total = 0.0
                    for row in range(start, stop):
                        total += tracker.observations[row].share * tracker.residuals[row, column]
                    residual, sums = total / math.sqrt(stop - start), moments[column]
                    sums.residual_square += residual**2
                    sums.outcome_square += outcome**2
                    sums.product += residual * outcome
                    sums.count += 1


@inline_kernel
def _centre_columns(rows: Array) -> None:
    for column in range(rows.shape[1]):
        total = 0.0
        for index in range(len(rows)):
            total += rows[index, column]
        for index in range(len(rows)):
            rows[index, column] -= total / len(rows)


@inline_kernel
def _dot(left: Array, right: Array) -> float:
    total = 0.0
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@inline_kernel
def _add_scaled(total: Array, factor: float, values: Array) -> None:
    for index in range(len(total)):
        total[index] += factor * values[index]
