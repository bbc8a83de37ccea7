"""Learn how much each statistic says about skill, from results alone.

`weight_evidence` gives the negative gradient b and the Hessian H of the filter's predictive loss in
the weights w. So a statistic earns weight only by predicting later results better than earlier
results do. The loss is linearised again each time the number of games doubles, at

    w = inverse(H + diag(1 / prior variances)) b

A weight's prior is wide if the team with more of the statistic tends to win or to lose that same
game, which a few dozen games reveal. Otherwise it is narrow, with heavy tails, so that noise costs
almost nothing and strong evidence still prevails.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array, copy_records
from hnstream.history.columns import History
from hnstream.model.features import FIRST_PLAYER_NODE
from hnstream.model.gradient import GradientMatrix
from hnstream.model.graph import LEVEL, Graph, create_statistic_weights, reset_to_priors
from hnstream.model.level_profiles import compute_composition_precision, measure_atypicality
from hnstream.model.levels import (
    LEVEL_PRIOR_VARIANCE,
    SCOPE_COUNT,
    LevelTracker,
    allocate_level_buffers,
    count_tied_participants,
)
from hnstream.model.settings import Settings
from hnstream.model.weight_evidence import WeightEvidence, accumulate_evidence

# This bounds the matrix entries of a fit times its statistics, and so its time and memory.
_MAX_VALUE_COUNT = 16_000_000
_MIN_ASSUMED_STATISTICS = 8
_FIRST_STAGE_GAME_COUNT = 64

_WIDE_PRIOR_SIGMA, _NARROW_PRIOR_SIGMA = 0.4, 0.04
_HALF_RELEVANT_CORRELATION = 0.1
# Chance alone gives a squared correlation of up to 2 / row count on average.
_CHANCE_FACTOR = 8.0
_PRIOR_DEGREES_OF_FREEDOM = 4.0
_ITERATION_COUNT = 10
_NOISE_RATIOS = 0.5, 2.5


class StatisticFit(NamedTuple):
    weights: Array
    """A `STATISTIC_WEIGHT` record by statistic number."""
    nodes: Array
    distrust: Array
    """For each of `nodes`, from 0 to 1: how unlike other players' its mix of statistics is."""


def fit_statistics(
    matrix: GradientMatrix, graph: Graph, settings: Settings, history: History
) -> StatisticFit:
    """Fit to the games of `matrix`. `graph` must be at its priors, and does not change."""
    is_rated = history.mask_teams(matrix.edges["game"])
    mask = int(np.bitwise_or.reduce(history.teams["statistic_mask"], where=is_rated))
    if not mask:
        return StatisticFit(create_statistic_weights(), np.empty(0, int), np.empty(0))
    parameters = settings.to_kernel_parameters()
    max_entry_count = _MAX_VALUE_COUNT // max(mask.bit_count(), _MIN_ASSUMED_STATISTICS)
    matrix, graph, node_indexes = _extract_latest_games(matrix, graph, max_entry_count)
    reset_to_priors(graph.nodes, parameters)
    participant_count = count_tied_participants(matrix.edges, history)
    tracker = _create_tracker(len(graph.nodes), mask.bit_length(), participant_count)
    evidence = WeightEvidence.allocate(matrix, tracker)
    records, noise_variance, explained_variance = create_statistic_weights(), 0.0, 0.0
    for edges in _iterate_stages(matrix.edges):
        variance = float(records["explained_variance"].sum())
        level_parameters = settings.to_kernel_parameters(variance)
        evidence.noise_sums.fill(0)
        accumulate_evidence(
            matrix, edges, tracker, graph, parameters, level_parameters, history, evidence
        )
        noise_variance += evidence.noise_sums[0]
        explained_variance += evidence.noise_sums[1] * variance
        weights = _solve_weights(evidence)
        graph.nodes["mean"] += evidence.sensitivities @ (weights - evidence.weights)
        evidence.weights[:] = weights
        records = _build_records(tracker, weights)

    player_levels = tracker.values * graph.nodes["is_base"][:, None]
    evidence.hessian[:] += compute_composition_precision(matrix, player_levels)
    weights = _solve_weights(evidence)
    records = _build_records(tracker, weights)
    noise_ratio = LEVEL_PRIOR_VARIANCE * noise_variance / (explained_variance or np.inf)
    records["noise_variance"] = np.clip(noise_ratio, *_NOISE_RATIOS) * records["explained_variance"]
    has_levels = graph.nodes["is_base"] & (tracker.states["knowledge"] > 0)
    distrust = measure_atypicality(tracker.values[has_levels], weights)
    return StatisticFit(records, node_indexes[has_levels], distrust)


def _extract_latest_games(
    matrix: GradientMatrix, graph: Graph, max_entry_count: int
) -> tuple[GradientMatrix, Graph, Array]:
    """Return the latest games, and a copy of only their nodes, and the indexes of those in `graph`.

    The copies lose their priors, which already reflect the statistics and would hide their value.
    """
    times, first_rows = matrix.edges["time"], matrix.edges["first_row"]
    first_entries = matrix.rows["first_entry"][first_rows]
    min_entry = max(len(matrix.entry_nodes) - max_entry_count, 0)
    start = times.searchsorted(times[first_entries.searchsorted(min_entry, "right") - 1])
    first_row, first_entry = first_rows[start], first_entries[start]
    edges, rows = copy_records(matrix.edges[start:]), copy_records(matrix.rows[first_row:])
    edges["first_row"] -= first_row
    edges["has_quitter"] = False
    for field in "first_entry", "first_frozen_entry", "end_entry":
        rows[field] -= first_entry

    is_used = np.arange(len(graph.nodes)) < FIRST_PLAYER_NODE
    is_used[matrix.entry_nodes[first_entry:]] = True
    new_indexes = ((is_used.cumsum() - 1) * is_used).astype(np.uint32)
    nodes = graph.nodes.take(np.flatnonzero(is_used))
    nodes["prior_variance"][FIRST_PLAYER_NODE:], nodes["has_seed_prior"] = 0, False
    matrix = matrix._replace(
        edges=edges,
        rows=rows,
        features=matrix.features[first_row:],
        entry_nodes=new_indexes[matrix.entry_nodes[first_entry:]],
        coefficients=matrix.coefficients[first_entry:],
    )
    base_nodes = new_indexes[graph.base_nodes].astype(np.int32)
    return matrix, graph._replace(nodes=nodes, base_nodes=base_nodes), np.flatnonzero(is_used)


def _create_tracker(node_count: int, width: int, participant_count: int) -> LevelTracker:
    """Return a tracker with a level for each scope and each of `width` statistics."""
    unit_weights, column_count = create_statistic_weights(), SCOPE_COUNT * width
    unit_weights["lobby"] = unit_weights["team"] = 1
    states, values = np.zeros(node_count, LEVEL), np.zeros((node_count, column_count))
    buffers = allocate_level_buffers(participant_count, column_count)
    return LevelTracker(states, values, unit_weights, *buffers)


def _iterate_stages(edges: Array) -> Iterator[Array]:
    """Split `edges` where their count doubles, but never between games of equal time."""
    times, start = np.ascontiguousarray(edges["time"]), 0
    while start < len(edges):
        min_stop = min(max(2 * start, _FIRST_STAGE_GAME_COUNT), len(edges))
        stop = int(times.searchsorted(times[min_stop - 1], "right"))
        yield edges[start:stop]
        start = stop


def _solve_weights(evidence: WeightEvidence) -> Array:
    """Return the posterior mean under Student's t priors, by expectation maximisation."""
    moments = evidence.moments
    squared_correlations = moments["product"] ** 2 / np.maximum(
        moments["residual_square"] * moments["outcome_square"], 1e-300
    )
    excess = np.maximum(squared_correlations - _CHANCE_FACTOR / np.maximum(moments["count"], 1), 0)
    relevance = excess / (excess + _HALF_RELEVANT_CORRELATION**2)
    scales = np.tile(_NARROW_PRIOR_SIGMA**2 + relevance * _WIDE_PRIOR_SIGMA**2, SCOPE_COUNT)
    variances, freedom = scales, _PRIOR_DEGREES_OF_FREEDOM
    for _ in range(_ITERATION_COUNT):
        covariance = np.linalg.inv(evidence.hessian + np.diag(1 / variances))
        weights: Array = covariance @ evidence.negative_gradient
        variances = (freedom * scales + weights**2 + covariance.diagonal()) / (freedom + 1)
    return weights


def _build_records(tracker: LevelTracker, weights: Array) -> Array:
    """An estimated level has the variance of the true one, times its player's knowledge."""
    levels = tracker.values[FIRST_PLAYER_NODE:]
    total_knowledge = max(tracker.states["knowledge"][FIRST_PLAYER_NODE:].sum(), 1.0)
    covariances = (levels @ weights) @ levels / total_knowledge
    records, width = create_statistic_weights(), len(weights) // SCOPE_COUNT
    fitted, lobby_levels = records[:width], levels[:, :width]
    fitted["lobby"], fitted["team"] = weights.reshape(SCOPE_COUNT, width)
    fitted["explained_variance"] = (weights * covariances).reshape(SCOPE_COUNT, width).sum(axis=0)
    spreads = np.sqrt(np.einsum("ij,ij->j", lobby_levels, lobby_levels) / total_knowledge)
    fitted["effect"] = (fitted["lobby"] + fitted["team"]) * spreads
    return records
