"""Give the solve the priors that `levels` gives the online update.

Each period of a player gets an **offset**: their level in that period, smoothed with their later
games. The random walk of `periods` then applies to the skill minus its offset.
"""

from typing import Any

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.jit import inline_kernel, kernel
from hnstream.model.contradictions import discount_contradicted_levels
from hnstream.model.gradient import GradientMatrix, find_tie_end, get_row_slice
from hnstream.model.graph import Graph
from hnstream.model.levels import (
    LevelTracker,
    apply_observations,
    compute_level_prior,
    create_caching_tracker,
    observe_games,
)
from hnstream.model.periods import PeriodChains
from hnstream.model.settings import KernelParameters

_PERIOD_LEVEL = np.dtype([("mean", "f8"), ("knowledge", "f8")])


def apply_level_priors(
    matrix: GradientMatrix,
    entry_periods: Array,
    chains: PeriodChains,
    graph: Graph,
    parameters: KernelParameters,
    history: History,
) -> Array:
    """Advance `graph.levels` through the games of `matrix`, and return each period's offset.

    `graph` must be at its priors. Their variances, and those in `chains`, are narrowed in place.
    The result is empty if the pool has no levels.
    """
    if not len(graph.levels):
        return np.empty(0)
    tracker = create_caching_tracker(graph, history, matrix.edges)
    initial_states, levels = graph.levels.copy(), np.zeros(len(chains.previous), _PERIOD_LEVEL)
    initial_states["distrust"] = initial_states["prior_distrust"]
    discount_contradicted_levels(matrix, tracker, graph, parameters, history)
    _filter_levels(matrix, entry_periods, tracker, graph, parameters, history, levels)
    _smooth_levels(chains, parameters, levels)
    offsets = np.zeros(len(levels))
    _replace_priors(chains, tracker, graph.nodes, parameters, initial_states, levels, offsets)
    return offsets


@kernel
def _filter_levels(
    matrix: GradientMatrix,
    entry_periods: Array,
    tracker: LevelTracker,
    graph: Graph,
    parameters: KernelParameters,
    history: History,
    levels: Array,
) -> None:
    """Fill `levels` with the level at the end of each period."""
    for node in range(len(graph.nodes)):
        _record_level(tracker, parameters, node, levels[node])
    start = 0
    while start < len(matrix.edges):
        edges = matrix.edges[start : find_tie_end(matrix.edges, start)]
        start += len(edges)
        apply_observations(tracker, observe_games(tracker, graph, parameters, history, edges))
        for edge in edges:
            for row in matrix.rows[get_row_slice(edge)]:
                for entry in range(row.first_entry, row.end_entry):
                    node = matrix.entry_nodes[entry]
                    _record_level(tracker, parameters, node, levels[entry_periods[entry]])


@inline_kernel
def _record_level(
    tracker: LevelTracker, parameters: KernelParameters, node: int, level: Any
) -> None:
    level.mean, _ = compute_level_prior(parameters, tracker.states[node])
    level.knowledge = tracker.states[node].knowledge


@kernel
def _smooth_levels(chains: PeriodChains, parameters: KernelParameters, levels: Array) -> None:
    """The backward pass of a Rauch-Tung-Striebel smoother."""
    for period in range(len(levels) - 1, len(chains.prior_means) - 1, -1):
        previous = levels[chains.previous[period]]
        variance = (1 - previous.knowledge) * parameters.prior_variance
        gain = variance / (variance + 1 / chains.precision[period])
        previous.mean += gain * (levels[period].mean - previous.mean)


@kernel
def _replace_priors(
    chains: PeriodChains,
    tracker: LevelTracker,
    nodes: Array,
    parameters: KernelParameters,
    initial_states: Array,
    levels: Array,
    offsets: Array,
) -> None:
    """Divide each prior by the level prior that it includes, and multiply it by the new one."""
    for index in range(len(nodes)):
        node = nodes[index]
        if not node.is_base:
            continue
        old_mean, old_variance = compute_level_prior(parameters, initial_states[index])
        _, variance = compute_level_prior(parameters, tracker.states[index])
        excess = max(1 / chains.precision[index] - old_variance, 0.0)
        old_precision, precision = 1 / (old_variance + excess), 1 / (variance + excess)
        chains.precision[index] += precision - old_precision
        node.variance = 1 / (1 / node.variance + precision - old_precision)
        offsets[index] = (
            precision * (levels[index].mean - node.mean) - old_precision * (old_mean - node.mean)
        ) / chains.precision[index]
    for period in range(len(nodes), len(levels)):
        previous = chains.previous[period]
        offsets[period] = offsets[previous] + levels[period].mean - levels[previous].mean
