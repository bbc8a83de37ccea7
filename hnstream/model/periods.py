"""Model drift by splitting each base node into a chain of periods, with one value for each.

The prior on the values x is a Gaussian random walk along each chain:

    prior energy = sum over periods p of precision[p] (x[p] - x[previous[p]])² / 2

For a first period, the node's prior mean takes the place of x[previous[p]].

A period ends when the drift variance since its start, multiplied by the information in its games,
exceeds a threshold. So an active player has many periods and an occasional player has one, and
there is no period length to configure.
"""

from typing import NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.jit import kernel, prefetch
from hnstream.model.features import TEAM_SIZE_NODE
from hnstream.model.gradient import GradientMatrix, get_row_slice, get_upcoming_node
from hnstream.model.graph import Graph, compute_drift_between
from hnstream.model.settings import KernelParameters

_SPLIT_THRESHOLD = 0.03
_FLAT_PRIOR_PRECISION = 1e-13

# A node's "drift" is the variance that it has accumulated since its first game.
_PERIOD = np.dtype(
    [
        ("start_time", "f8"),
        ("weighted_drift", "f8"),  # The sum over its games of information times drift.
        ("information", "f8"),
        ("previous", "i8"),
    ]
)
_NODE_CURSOR = np.dtype(
    [
        ("time", "f8"),
        ("drift", "f8"),
        ("pending_drift", "f8"),  # From games at `time`. It applies to the next later game.
        ("period_start_drift", "f8"),
    ]
)


class PeriodChains(NamedTuple):
    """A node's first period has the node's own index. All later periods follow, in time order."""

    previous: Array
    """By period, the preceding period of its node, or -1."""
    precision: Array
    """By period, the precision of its link to the preceding period or to the prior mean."""
    start_times: Array
    prior_means: Array
    """By node, as is `last_periods`."""
    last_periods: Array


def split_into_periods(
    matrix: GradientMatrix, graph: Graph, parameters: KernelParameters
) -> tuple[GradientMatrix, PeriodChains]:
    """Return `matrix` with a column per period, and the chains. `graph` must be at its priors."""
    nodes, node_count = graph.nodes, len(graph.nodes)
    periods = np.zeros(node_count + len(matrix.entry_nodes), _PERIOD)
    periods["previous"][:node_count] = -1
    periods["start_time"][:node_count] = -np.inf
    cursors = np.zeros(node_count, _NODE_CURSOR)
    cursors["time"] = nodes["variance_time"]
    last_periods, entry_periods = np.arange(node_count), np.empty_like(matrix.entry_nodes)
    has_drift = nodes["is_base"] & parameters.has_drift
    period_count = _assign_periods(
        matrix, graph, parameters, has_drift, periods, cursors, last_periods, entry_periods
    )
    periods = periods[:period_count]

    previous = periods["previous"].astype(np.int32)
    mean_drift = periods["weighted_drift"] / np.maximum(periods["information"], 1e-300)
    variance = mean_drift - mean_drift[previous]
    variance[:node_count] = mean_drift[:node_count] + nodes["variance"]
    precision = 1 / np.maximum(variance, 1e-12)
    if parameters.sums_skills:
        # This node is the paper's free centre. The prior only keeps it at 0 if no game is uneven.
        precision[TEAM_SIZE_NODE] = _FLAT_PRIOR_PRECISION
    start_times, prior_means = periods["start_time"].copy(), nodes["mean"].copy()
    chains = PeriodChains(previous, precision, start_times, prior_means, last_periods)
    return matrix._replace(entry_nodes=entry_periods), chains


@kernel
def _assign_periods(
    matrix: GradientMatrix,
    graph: Graph,
    parameters: KernelParameters,
    has_drift: Array,
    periods: Array,
    cursors: Array,
    last_periods: Array,
    entry_periods: Array,
) -> int:
    """Return the period count."""
    period_count = len(cursors)
    for edge in matrix.edges:
        for row in matrix.rows[get_row_slice(edge)]:
            for entry in range(row.first_entry, row.end_entry):
                prefetch(cursors, get_upcoming_node(matrix, entry))
                prefetch(last_periods, get_upcoming_node(matrix, entry))
                prefetch(periods, last_periods[get_upcoming_node(matrix, entry, 20)])
                node = matrix.entry_nodes[entry]
                cursor = cursors[node]
                if has_drift[node] and edge.time > cursor.time:
                    idle_drift = compute_drift_between(
                        parameters, graph.season_starts, cursor.time, edge.time
                    )
                    cursor.drift += cursor.pending_drift + idle_drift
                    cursor.time, cursor.pending_drift = edge.time, 0.0
                    period_drift = cursor.drift - cursor.period_start_drift
                    if period_drift * periods[last_periods[node]].information > _SPLIT_THRESHOLD:
                        periods[period_count].previous = last_periods[node]
                        periods[period_count].start_time = edge.time
                        last_periods[node], cursor.period_start_drift = period_count, cursor.drift
                        period_count += 1
                entry_periods[entry] = last_periods[node]
                if has_drift[node] and entry < row.first_frozen_entry:
                    period = periods[last_periods[node]]
                    information = matrix.coefficients[entry] ** 2 * row.weight / 2
                    period.information += information
                    period.weighted_drift += information * cursor.drift
                    cursor.pending_drift += parameters.game_drift_variance
    return period_count


@kernel
def initialise_values(
    chains: PeriodChains, means: Array, old_chains: PeriodChains, old_values: Array, values: Array
) -> None:
    """Warm-start `values`: each period from the old solution at its start time, and periods at or
    after a node's last old period from the node's current mean."""
    for node in range(len(chains.last_periods)):
        period = chains.last_periods[node]
        has_old = node < len(old_chains.last_periods)
        last_old_period = old_period = old_chains.last_periods[node] if has_old else -1
        while period >= 0:
            start_time = chains.start_times[period]
            while old_period >= 0 and old_chains.start_times[old_period] > start_time:
                old_period = old_chains.previous[old_period]
            values[period] = (
                means[node] if old_period == last_old_period else old_values[old_period]
            )
            period = chains.previous[period]
        values[chains.last_periods[node]] = means[node]
