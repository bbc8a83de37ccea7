"""The gradient matrix G of the hypernode graph: one edge per game, and one row per team in it.

For node values x, the strength of team t and its logit difference in a game of T teams are

    s[t] = sum(a[t, i] x[i] over its entries i) + sum(f[t, c] x[c] over context nodes c)
    d[t] = s[t] - mean(s of the other teams) = T / (T - 1) * (s[t] - mean(s))

where a is an entry's coefficient and f a feature value. Row t of G maps x to d[t]. With two teams,
each row is the H-ZGL paper's row at half weight.

An entry is **free** or **frozen**. A frozen entry contributes to s but receives no gradient. That
excludes a player from the games that their seed already includes.
"""

from typing import Any, NamedTuple

import numpy as np

from hnstream.arrays import Array
from hnstream.jit import inline_kernel, kernel, prefetch
from hnstream.model.features import CONTEXT_NODE_COUNT, MatrixCapacity

EDGE = np.dtype(
    [
        ("time", "f8"),
        ("game", "i4"),  # Its index in the history.
        ("first_row", "i4"),
        ("row_count", "i4"),
        ("has_quitter", "?"),
    ],
    align=True,
)
ROW = np.dtype(
    [
        ("first_entry", "u4"),
        ("first_frozen_entry", "u4"),  # The free entries come first.
        ("end_entry", "u4"),
        ("weight", "f4"),
        ("outcome", "f4"),  # The fraction of the other teams that it beat. A tie counts half.
        ("margin", "f4"),  # The signed margin, before `margin_scale` multiplies it.
        ("has_margin", "f4"),  # 1 if `margin` was derived from scores for the logistic loss.
        ("fixed_difference", "f4"),  # A constant term of d. See influence.py.
        ("field_size_factor", "f4"),  # (T - 2) / (T - 1): 0 for two teams, and near 1 for many.
    ]
)
_SIZE = np.dtype([(name, "i8") for name in MatrixCapacity._fields])


class GradientMatrix(NamedTuple):
    edges: Array
    rows: Array
    features: Array
    """For each row, the team's feature values minus their mean over the game's teams."""
    last_feature_means: Array
    """That mean, for the edge that was appended last."""
    entry_nodes: Array
    coefficients: Array
    size: Array
    """One record: the `edge_count`, `row_count` and `entry_count` in use."""

    @classmethod
    def allocate(cls, capacity: MatrixCapacity) -> GradientMatrix:
        """Return an empty matrix. Its untouched pages use no physical memory."""
        return cls(
            edges=np.empty(capacity.edge_count, EDGE),
            rows=np.empty(capacity.row_count, ROW),
            features=np.empty((capacity.row_count, CONTEXT_NODE_COUNT), np.float32),
            last_feature_means=np.empty(CONTEXT_NODE_COUNT),
            entry_nodes=np.empty(capacity.entry_count, np.uint32),
            coefficients=np.empty(capacity.entry_count, np.float32),
            size=np.zeros(1, _SIZE),
        )

    def trim(self) -> GradientMatrix:
        """Return a view without the unused capacity."""
        size = MatrixCapacity._make(self.size.item())
        return self._replace(
            edges=self.edges[: size.edge_count],
            rows=self.rows[: size.row_count],
            features=self.features[: size.row_count],
            entry_nodes=self.entry_nodes[: size.entry_count],
            coefficients=self.coefficients[: size.entry_count],
        )


@inline_kernel
def get_size(matrix: GradientMatrix) -> Any:
    """Return the mutable record of `matrix.size`."""
    return matrix.size[0]


@inline_kernel
def get_row_slice(edge: Any) -> slice:
    return slice(edge.first_row, edge.first_row + edge.row_count)


@inline_kernel
def find_tie_end(edges: Array, start: int) -> int:
    """Return the index of the first edge after `start` that has another time."""
    stop = start + 1
    while stop < len(edges) and edges[stop].time == edges[start].time:
        stop += 1
    return stop


@inline_kernel
def get_upcoming_node(matrix: GradientMatrix, entry: int, distance: int = 64) -> int:
    """Return the node `distance` entries after `entry`, for `prefetch`."""
    upcoming_entry: Any = np.int64(entry) + distance
    node: int = matrix.entry_nodes[min(upcoming_entry, len(matrix.entry_nodes) - 1)]
    return node


@inline_kernel
def compute_contrast_scale(team_count: int) -> float:
    """Return T / (T - 1), which converts s[t] - mean(s) to d[t]."""
    return team_count / (team_count - 1)


@inline_kernel
def compute_difference_variance(variance: float, total_variance: float, team_count: int) -> float:
    """Return the variance of d[t], given that of s[t] and its sum over all teams.

    The map from s to d is symmetric, so this also converts curvatures in d to a curvature in s[t].
    """
    scale = compute_contrast_scale(team_count)
    return scale**2 * ((1 - 2 / team_count) * variance + total_variance / team_count**2)


@kernel
def compute_differences(
    matrix: GradientMatrix, values: Array, with_frozen: bool, differences: Array
) -> None:
    """differences = G values, over the free entries and, if `with_frozen`, the frozen ones."""
    for edge in matrix.edges:
        row = edge.first_row
        _multiply_edge(matrix, row, edge.row_count, values, with_frozen, differences[row:])


@kernel
def add_transposed_product(matrix: GradientMatrix, row_values: Array, total: Array) -> None:
    """total += G' row_values, over the free entries."""
    for edge in matrix.edges:
        row, last_row = edge.first_row, edge.first_row + edge.row_count - 1
        for entry in range(matrix.rows[row].first_entry, matrix.rows[last_row].end_entry):
            prefetch(total, get_upcoming_node(matrix, entry))
        _add_transposed_edge(matrix, row, edge.row_count, row_values[row:], total)


@inline_kernel
def add_laplacian_product(
    matrix: GradientMatrix, weights: Array, values: Array, scratch: Array, total: Array
) -> None:
    """total += G' diag(weights) G values, in one pass over the free entries.

    If `values` and `total` are columns of one array, each node costs one cache miss and not two.
    """
    for edge in matrix.edges:
        if edge.row_count == 2:  # The same code, specialised for a constant.
            _add_laplacian_edge(matrix, edge.first_row, 2, weights, values, scratch, total)
        else:
            row, row_count = edge.first_row, edge.row_count
            _add_laplacian_edge(matrix, row, row_count, weights, values, scratch, total)


@kernel
def add_laplacian_diagonal(matrix: GradientMatrix, weights: Array, total: Array) -> None:
    """total += the diagonal of G' diag(weights) G, over the free entries.

    For a node in several rows of one edge it is an approximation, which suffices to precondition.
    """
    for edge in matrix.edges:
        row_indexes = range(edge.first_row, edge.first_row + edge.row_count)
        total_weight = 0.0
        for index in row_indexes:
            total_weight += weights[index]
        for index in row_indexes:
            row = matrix.rows[index]
            row_weight = compute_contrast_scale(edge.row_count) ** 2 * weights[index]
            weight = compute_difference_variance(weights[index], total_weight, edge.row_count)
            for entry in range(row.first_entry, row.first_frozen_entry):
                prefetch(total, get_upcoming_node(matrix, entry))
                total[matrix.entry_nodes[entry]] += matrix.coefficients[entry] ** 2 * weight
            for context in range(CONTEXT_NODE_COUNT):
                total[context] += matrix.features[index, context] ** 2 * row_weight


@inline_kernel
def _multiply_edge(
    matrix: GradientMatrix,
    first_row: int,
    team_count: int,
    values: Array,
    with_frozen: bool,
    differences: Array,
) -> None:
    mean_strength = 0.0
    for team in range(team_count):
        row = matrix.rows[first_row + team]
        end_entry = row.end_entry if with_frozen else row.first_frozen_entry
        strength = 0.0
        for entry in range(row.first_entry, end_entry):
            prefetch(values, get_upcoming_node(matrix, entry))
            strength += matrix.coefficients[entry] * values[matrix.entry_nodes[entry]]
        mean_strength += strength / team_count
        differences[team] = strength
    # Features sum to 0 over the teams, so the first team's are implied by the rest.
    for team in range(1, team_count):
        context_strength = 0.0
        for context in range(CONTEXT_NODE_COUNT):
            context_strength += matrix.features[first_row + team, context] * values[context]
        differences[team] += context_strength
        differences[0] -= context_strength
    for team in range(team_count):
        differences[team] = compute_contrast_scale(team_count) * (differences[team] - mean_strength)


@inline_kernel
def _add_transposed_edge(
    matrix: GradientMatrix, first_row: int, team_count: int, row_values: Array, total: Array
) -> None:
    mean_value = 0.0
    for team in range(team_count):
        mean_value += row_values[team] / team_count
    for team in range(team_count):
        row = matrix.rows[first_row + team]
        value = compute_contrast_scale(team_count) * (row_values[team] - mean_value)
        for entry in range(row.first_entry, row.first_frozen_entry):
            total[matrix.entry_nodes[entry]] += matrix.coefficients[entry] * value
    for team in range(1, team_count):
        value = compute_contrast_scale(team_count) * (row_values[team] - row_values[0])
        for context in range(CONTEXT_NODE_COUNT):
            total[context] += matrix.features[first_row + team, context] * value


@inline_kernel
def _add_laplacian_edge(
    matrix: GradientMatrix,
    first_row: int,
    team_count: int,
    weights: Array,
    values: Array,
    scratch: Array,
    total: Array,
) -> None:
    _multiply_edge(matrix, first_row, team_count, values, False, scratch)
    for team in range(team_count):
        scratch[team] *= weights[first_row + team]
    _add_transposed_edge(matrix, first_row, team_count, scratch, total)
