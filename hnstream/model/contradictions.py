"""Discount the seeds and the levels that their players' games contradict.

A seed of variance s² is contradicted to the degree that its score is high. G and H are the sums
of the filter's negative gradients and curvatures over the player's first n games:

    score = max over n of G² / (H min(1 + H s², 2))

Its mean then moves by the estimated error G / H, and its variance rises to a newcomer's, so that a
wrong seed changes the rating of its own player and not those of everyone else. The same test
applies to the prior that a compaction has made from a seed.

A level is tested likewise, with `spread` as s. Once it is fully distrusted, its player is rated as
if they had no statistics.
"""

from typing import Any

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.jit import inline_kernel, kernel
from hnstream.model.estimates import ROW_ESTIMATE
from hnstream.model.features import SEED_SCALE_NODE
from hnstream.model.filtering import NO_SOLUTION, run_filter
from hnstream.model.gradient import GradientMatrix
from hnstream.model.graph import Graph, reset_to_priors
from hnstream.model.levels import LevelTracker, run_filter_with_levels
from hnstream.model.settings import KernelParameters

_SEED_SCORES = 10.0, 22.0
"""A seed is discounted gradually over this range. Each complete upset adds about 4."""
_LEVEL_SCORES = 6.0, 14.0
"""A level is discounted sooner, because a player can inflate it deliberately."""
_EXPECTED_HIGH_SCORE = 4.0
# Beyond this, every result is an upset, and the true error may be of any size.
_MAX_MEASURABLE_ERROR_LOGITS = 3.0

_EVIDENCE = np.dtype(
    [
        ("time", "f8"),
        ("gradient", "f8"),
        ("curvature", "f8"),
        ("max_score", "f8"),
        ("error", "f8"),  # G / H where the score was highest.
    ]
)


def discount_contradicted_seeds(
    matrix: GradientMatrix, graph: Graph, parameters: KernelParameters, history: History
) -> None:
    """`graph` must be at its priors, and is left at its new ones."""
    nodes = graph.nodes
    tested_nodes = np.flatnonzero(nodes["is_seeded"] & (nodes["last_game"] >= 0))
    if not len(tested_nodes):
        return
    priors = nodes[tested_nodes]
    estimates, variances = np.empty(len(matrix.rows), ROW_ESTIMATE), nodes["variance"].copy()
    run_filter(matrix, graph, parameters, history, matrix.edges, estimates, True, NO_SOLUTION)
    evidence = _collect_evidence(matrix, estimates, variances)
    means, variances = _discount_priors(priors, evidence[tested_nodes], parameters)
    scales = np.where(priors["has_seed_prior"], nodes["prior_mean"][SEED_SCALE_NODE], 1)
    nodes["prior_mean"][tested_nodes] += (means - priors["mean"]) / scales
    nodes["prior_variance"][tested_nodes] += variances - priors["variance"]
    reset_to_priors(nodes, parameters)


def discount_contradicted_levels(
    matrix: GradientMatrix,
    tracker: LevelTracker,
    graph: Graph,
    parameters: KernelParameters,
    history: History,
) -> None:
    """Raise the `distrust` in `graph.levels`. `graph` must be at its priors, and is left there."""
    initial_levels, estimates = graph.levels.copy(), np.empty(len(matrix.rows), ROW_ESTIMATE)
    run_filter_with_levels(matrix, tracker, graph, parameters, history, estimates, True)
    variances = np.full(len(graph.nodes), parameters.prior_variance - parameters.explained_variance)
    tested_nodes = np.flatnonzero(
        graph.nodes["is_base"] & (graph.levels["time"] != initial_levels["time"])
    )
    evidence = _collect_evidence(matrix, estimates, variances)[tested_nodes]
    graph.levels[:] = initial_levels
    np.maximum.at(
        graph.levels["distrust"], tested_nodes, _compute_distrust(evidence, _LEVEL_SCORES)
    )
    reset_to_priors(graph.nodes, parameters)


def _collect_evidence(matrix: GradientMatrix, estimates: Array, prior_variances: Array) -> Array:
    evidence = np.zeros(len(prior_variances), _EVIDENCE)
    _accumulate_evidence(matrix, estimates, prior_variances, evidence)
    return evidence


def _compute_distrust(evidence: Array, score_range: tuple[float, float]) -> Array:
    """Return a fraction that rises from 0 to 1 as a score crosses `score_range`."""
    # If the scale is far off, many scores are high, and only their outliers are wrong.
    # The padding keeps the quantile of a few players from being their outlier.
    high_score = np.quantile(np.pad(evidence["max_score"], 10), 0.9)
    scores = evidence["max_score"] / max(high_score / _EXPECTED_HIGH_SCORE, 1)
    distrust: Array = np.interp(scores, score_range, [0, 1])
    return distrust


def _discount_priors(
    priors: Array, evidence: Array, parameters: KernelParameters
) -> tuple[Array, Array]:
    """Return the new means and variances of `priors`, which are nodes at their priors."""
    distrust = _compute_distrust(evidence, _SEED_SCORES)
    means, errors = priors["mean"], evidence["error"]
    is_measurable = abs(errors) < _MAX_MEASURABLE_ERROR_LOGITS
    # A seed that is too extreme moves at most to a newcomer's mean, and the games do the rest.
    is_dropped = (errors * means < 0) & (~is_measurable | (abs(errors) > abs(means)))
    shifts = np.where(is_dropped, -means, errors * is_measurable)
    added_variances = np.maximum(parameters.prior_variance - priors["variance"], 0)
    return means + distrust * shifts, priors["variance"] + distrust * added_variances


@kernel
def _accumulate_evidence(
    matrix: GradientMatrix, estimates: Array, prior_variances: Array, evidence: Array
) -> None:
    for edge in matrix.edges:
        for index in range(edge.first_row, edge.first_row + edge.row_count):
            row, estimate = matrix.rows[index], estimates[index]
            for entry in range(row.first_entry, row.first_frozen_entry):
                node, coefficient = matrix.entry_nodes[entry], matrix.coefficients[entry]
                sums = evidence[node]
                if edge.time != sums.time:  # Scoring within a tie would depend on its order.
                    _update_score(sums, prior_variances[node])
                sums.time = edge.time
                sums.gradient += coefficient * estimate.strength_gradient
                sums.curvature += coefficient**2 * estimate.strength_curvature
    for node in range(len(evidence)):
        _update_score(evidence[node], prior_variances[node])


@inline_kernel
def _update_score(sums: Any, prior_variance: float) -> None:
    variance = sums.curvature * min(1 + sums.curvature * prior_variance, 2.0)
    if sums.gradient**2 > sums.max_score * variance:
        sums.max_score, sums.error = sums.gradient**2 / variance, sums.gradient / sums.curvature
