"""An approximate Bayesian filter with a diagonal covariance: one rank-one update per game.

For a node with mean x, variance v and coefficient a in a team's strength:

    k  = a / (1 + h (V - a² v))
    1 / v' = 1 / v + k a h
    x' = x + v' k g

Here g and h are the negative gradient and the curvature of the loss in that strength, and V is the
variance of the row's logit difference. The more uncertain the rest of the game is, the smaller k
is. The cost depends only on the size of the game.
"""

from typing import Any, NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.history.columns import History
from hnstream.jit import inline_kernel, kernel, prefetch
from hnstream.model.estimates import compute_gain, estimate_edge
from hnstream.model.features import CONTEXT_NODE_COUNT
from hnstream.model.gradient import (
    GradientMatrix,
    compute_contrast_scale,
    get_row_slice,
    get_upcoming_node,
)
from hnstream.model.graph import Graph, add_drift
from hnstream.model.influence import get_max_step
from hnstream.model.quits import apply_quit_penalties
from hnstream.model.settings import KernelParameters


class SolvedPeriods(NamedTuple):
    """A solve's result. The filter then takes its means from here, and updates only the rest."""

    values: Array
    entry_periods: Array
    variances: Array
    """Output: the variance of each period after its last game."""
    quit_offsets: Array
    """Output: the quit offset of each period after its last game."""


NO_SOLUTION = SolvedPeriods(np.empty(0), np.empty(0, np.uint32), np.empty(0), np.empty(0))


@kernel
def run_filter(
    matrix: GradientMatrix,
    graph: Graph,
    parameters: KernelParameters,
    history: History,
    edges: Array,
    estimates: Array,
    merges_ties: bool,
    solved: SolvedPeriods,
) -> None:
    """Update the nodes from some `edges` of `matrix` in order, and fill in each row's `estimates`.

    With `merges_ties`, games of equal time form one update, so their order has no effect.
    """
    nodes, is_solved, start = graph.nodes, len(solved.values) > 0, 0
    for context in range(CONTEXT_NODE_COUNT if is_solved else 0):
        nodes[context].mean = solved.values[context]
    for stop in range(1, len(edges) + 1):
        if merges_ties and stop < len(edges) and edges[stop].time == edges[start].time:
            continue
        tied_edges, start, has_quitter = edges[start:stop], stop, False
        for edge in tied_edges:
            _advance_nodes(matrix, graph, parameters, edge, solved)
            has_quitter |= edge.has_quitter
        for edge in tied_edges:
            estimate_edge(matrix, nodes, parameters, edge, is_solved, estimates)
            _accumulate_updates(matrix, nodes, edge, estimates)
        for edge in tied_edges:
            for row in matrix.rows[get_row_slice(edge)]:
                for entry in range(row.first_entry, row.first_frozen_entry):
                    _apply_update(nodes, matrix.entry_nodes[entry], parameters, is_solved)
        for context in range(CONTEXT_NODE_COUNT):
            _apply_update(nodes, context, parameters, is_solved)
        if has_quitter:
            apply_quit_penalties(
                matrix, graph, parameters, history, tied_edges, estimates, is_solved
            )
        for edge in tied_edges[: len(tied_edges) if is_solved else 0]:
            _record_periods(matrix, nodes, edge, solved)


@inline_kernel
def _advance_nodes(
    matrix: GradientMatrix,
    graph: Graph,
    parameters: KernelParameters,
    edge: Any,
    solved: SolvedPeriods,
) -> None:
    """Bring the nodes of `edge` to its time: add their drift, and load their solved means."""
    for row in matrix.rows[get_row_slice(edge)]:
        for entry in range(row.first_entry, row.end_entry):
            prefetch(graph.nodes, get_upcoming_node(matrix, entry))
            node = graph.nodes[matrix.entry_nodes[entry]]
            if entry < row.first_frozen_entry:
                add_drift(node, parameters, graph.season_starts, edge.time)
            if len(solved.values):
                node.mean = solved.values[solved.entry_periods[entry]]


@inline_kernel
def _accumulate_updates(matrix: GradientMatrix, nodes: Array, edge: Any, estimates: Array) -> None:
    for index in range(edge.first_row, edge.first_row + edge.row_count):
        estimate, row = estimates[index], matrix.rows[index]
        for entry in range(row.first_entry, row.first_frozen_entry):
            node, coefficient = nodes[matrix.entry_nodes[entry]], matrix.coefficients[entry]
            gain = compute_gain(node, coefficient, estimate)
            node.negative_gradient += gain * estimate.strength_gradient
            node.precision_delta += gain * coefficient * estimate.strength_curvature
        for context in range(CONTEXT_NODE_COUNT):
            feature = compute_contrast_scale(edge.row_count) * matrix.features[index, context]
            gain = compute_gain(nodes[context], feature, estimate)
            nodes[context].negative_gradient += gain * estimate.negative_gradient
            nodes[context].precision_delta += gain * feature * estimate.curvature


@inline_kernel
def _apply_update(nodes: Array, index: int, parameters: KernelParameters, is_solved: bool) -> None:
    node = nodes[index]
    retained_fraction = 1 / (1 + node.variance * node.precision_delta)
    node.variance *= retained_fraction
    node.quit_offset *= retained_fraction
    step = 0.0 if is_solved else node.variance * node.negative_gradient
    if parameters.is_robust:
        step = min(max(step, -get_max_step(index)), get_max_step(index))
    node.mean += step
    node.negative_gradient = node.precision_delta = 0.0
    if node.is_base:
        node.variance += parameters.game_drift_variance


@inline_kernel
def _record_periods(matrix: GradientMatrix, nodes: Array, edge: Any, solved: SolvedPeriods) -> None:
    for row in matrix.rows[get_row_slice(edge)]:
        for entry in range(row.first_entry, row.first_frozen_entry):
            node, period = nodes[matrix.entry_nodes[entry]], solved.entry_periods[entry]
            solved.variances[period], solved.quit_offsets[period] = node.variance, node.quit_offset
