"""The e-adjacency tensor of an hb-graph whose edges differ in cardinality.

The tensor's order r is the largest cardinality. A smaller hb-edge is extended to r indexes in one
of two ways. For an hb-edge of weight w and cardinality c, where P(I) counts the distinct
permutations of the index multiset I:

- **Splitting** repeats its own vertices in every possible way. Each resulting I gets the value
  w c / sum(P(I) over all of them).
- **Filling** appends auxiliary vertices. The one resulting I gets the value w r / P(I).

In both cases, the entries whose first index is a vertex sum to that vertex's degree.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Literal, NamedTuple

import numpy as np

from hnstream.analysis.hbgraphs import HbGraph
from hnstream.arrays import Array

MAX_SPLITTING_ENTRIES = 1_000_000
MAX_ORDER = 100

type FillingMethod = Literal["straightforward", "silo", "iterative"]


@dataclass(frozen=True)
class SymmetricTensor:
    order: int
    size: int
    """The length of each axis."""
    entries: dict[tuple[int, ...], float]
    """By sorted indexes. Every permutation of those indexes has the same value."""

    def __getitem__(self, indexes: Iterable[int]) -> float:
        return self.entries.get(tuple(sorted(indexes)), 0.0)

    def degrees(self) -> Array:
        """Return, for each first index, the sum over all the other axes."""
        degrees = np.zeros(self.size)
        for indexes, value in self.entries.items():
            np.add.at(degrees, list(indexes), value * _count_permutations(indexes) / self.order)
        return degrees


class _HbEdge(NamedTuple):
    vertices: list[int]
    """Each vertex is repeated by its multiplicity."""
    weight: float


class _TensorEntry(NamedTuple):
    indexes: list[int]
    value: float


def by_splitting(graph: HbGraph) -> SymmetricTensor:
    """Build the tensor of a hypergraph, which is an hb-graph whose multiplicities are 0 or 1.

    Raises ValueError for any other `graph`, or above `MAX_ORDER` or `MAX_SPLITTING_ENTRIES`.
    """
    order, edges = _compute_order(graph), _list_edges(graph)
    if any(len(set(edge.vertices)) < len(edge.vertices) for edge in edges):
        raise ValueError("`by_splitting` accepts no multiplicity above 1; use `by_filling`")
    entry_count = sum(math.comb(order - 1, len(edge.vertices) - 1) for edge in edges)
    if entry_count > MAX_SPLITTING_ENTRIES:
        raise ValueError(
            f"`by_splitting` builds at most {MAX_SPLITTING_ENTRIES:,} entries, "
            f"not {entry_count:,}; use `by_filling`"
        )
    entries = (*_split_edge(edge, order) for edge in edges)
    return _build_tensor(order, graph.vertex_count, entries)


def by_filling(graph: HbGraph, method: FillingMethod) -> SymmetricTensor:
    """Build the tensor with auxiliary vertices, which are numbered after those of `graph`.

    - `straightforward` has one auxiliary vertex, repeated as often as an hb-edge needs.
    - `silo` has one for each cardinality below the order. An hb-edge repeats the one for its own.
    - `iterative` has the same ones. An hb-edge has each once, from its own cardinality upwards.

    Raises ValueError for a fractional multiplicity, or above `MAX_ORDER`.
    """
    if method not in ("straightforward", "silo", "iterative"):
        raise ValueError(f"`method` must be straightforward, silo or iterative, not {method!r}")
    order, vertex_count = _compute_order(graph), graph.vertex_count
    entries = (_fill_edge(edge, order, vertex_count, method) for edge in _list_edges(graph))
    auxiliary_count = 1 if method == "straightforward" else order - 1
    return _build_tensor(order, vertex_count + auxiliary_count, entries)


def _split_edge(edge: _HbEdge, order: int) -> Iterator[_TensorEntry]:
    cardinality = len(edge.vertices)
    repetitions = combinations_with_replacement(edge.vertices, order - cardinality)
    index_lists = [[*edge.vertices, *repeated] for repeated in repetitions]
    value = edge.weight * cardinality / sum(map(_count_permutations, index_lists))
    return (_TensorEntry(indexes, value) for indexes in index_lists)


def _fill_edge(edge: _HbEdge, order: int, vertex_count: int, method: FillingMethod) -> _TensorEntry:
    cardinality = len(edge.vertices)
    cardinality_vertex, missing_count = vertex_count + cardinality - 1, order - cardinality
    match method:
        case "straightforward":
            padding = [vertex_count] * missing_count
        case "silo":
            padding = [cardinality_vertex] * missing_count
        case "iterative":
            padding = list(range(cardinality_vertex, cardinality_vertex + missing_count))
    indexes = edge.vertices + padding
    return _TensorEntry(indexes, edge.weight * order / _count_permutations(indexes))


def _compute_order(graph: HbGraph) -> int:
    """Raises ValueError if `graph` has no tensor, or its order is above `MAX_ORDER`."""
    if np.any(graph.incidence.data % 1):
        raise ValueError("a tensor requires integer multiplicities")
    order = int(graph.cardinalities.max(initial=1))
    if order > MAX_ORDER:
        raise ValueError(
            f"a tensor accepts hb-edges of at most {MAX_ORDER} vertices, not {order:,}"
        )
    return order


def _list_edges(graph: HbGraph) -> list[_HbEdge]:
    """Return the non-empty hb-edges."""
    incidence, cardinalities = graph.incidence, graph.cardinalities
    repeated_vertices = np.repeat(incidence.indices, incidence.data.astype(int))
    multisets = np.split(repeated_vertices, cardinalities.cumsum().astype(int))[:-1]
    return [
        _HbEdge(vertices.tolist(), weight)
        for vertices, weight in zip(multisets, graph.weights.tolist(), strict=True)
        if len(vertices)
    ]


def _build_tensor(order: int, size: int, entries: Iterable[_TensorEntry]) -> SymmetricTensor:
    """Sum the `entries` whose indexes are permutations of each other."""
    totals: dict[tuple[int, ...], float] = {}
    for indexes, value in entries:
        key = tuple(sorted(indexes))
        totals[key] = totals.get(key, 0.0) + value
    return SymmetricTensor(order, size, totals)


def _count_permutations(indexes: Iterable[int]) -> int:
    """Return the multinomial coefficient: the count of distinct permutations of `indexes`."""
    counts = Counter(indexes)
    return math.factorial(counts.total()) // math.prod(map(math.factorial, counts.values()))
