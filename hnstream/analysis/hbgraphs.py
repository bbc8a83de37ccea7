"""Hb-graphs, whose edges are multisets of vertices, and exchange-based diffusion on them.

Let m[v, e] be the multiplicity of vertex v in hb-edge e, and w[e] the weight of e. Then

    d[v] = sum(m[v, e] w[e] over e)    is the degree of v
    c[e] = sum(m[v, e] over v)         is the cardinality of e

One exchange moves the vertex values x to the hb-edges, as y, and then back:

    y[e] = w[e] sum(m[v, e] x[v] / d[v] over v)
    x[v] = sum(m[v, e] y[e] / c[e] over e)
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from hnstream.arrays import Array

DEFAULT_EXCHANGE_COUNT = 5


class DiffusionResult(NamedTuple):
    """The values x and y of the last exchange. From `HbGraph.diffuse`, each array sums to 1."""

    vertices: Array
    edges: Array


class HbGraph:
    def __init__(self, incidence: Any, weights: ArrayLike = 1.0) -> None:
        """`incidence` is the matrix m, and `weights` is w.

        Raises ValueError if either has a negative or non-finite value.
        """
        self.incidence = sparse.csc_array(incidence, dtype=float)
        _, edge_count = self.incidence.shape
        self.weights = np.broadcast_to(np.asarray(weights, float), edge_count)
        for values in self.incidence.data, self.weights:
            if not np.all(np.isfinite(values) & (values >= 0)):
                raise ValueError("multiplicities and `weights` must be finite and not negative")

    @classmethod
    def from_edges(
        cls, edges: Iterable[Iterable[int] | Mapping[int, float]], weights: ArrayLike = 1.0
    ) -> HbGraph:
        """Each of `edges` lists its vertices, numbered from 0, or maps them to multiplicities."""
        multisets = [Counter(edge) for edge in edges]
        multiplicities = [*multiset.values() for multiset in multisets]
        vertices = [*multiset for multiset in multisets]
        offsets = np.cumsum([0, *map(len, multisets)])
        return cls(sparse.csc_array((multiplicities, vertices, offsets)), weights)

    @property
    def vertex_count(self) -> int:
        vertex_count, _ = self.incidence.shape
        return int(vertex_count)

    @property
    def degrees(self) -> Array:
        degrees: Array = self.incidence @ self.weights
        return degrees

    @property
    def cardinalities(self) -> Array:
        cardinalities: Array = self.incidence.sum(axis=0)
        return cardinalities

    def diffuse(self, exchange_count: int = DEFAULT_EXCHANGE_COUNT) -> DiffusionResult:
        """Run `exchange_count` exchanges, from equal values on the vertices of positive degree.

        An exchange takes time linear in the non-zero multiplicities. Within a connected component,
        x converges to a multiple of the degrees.
        """
        if exchange_count < 1:
            raise ValueError(f"`exchange_count` must be at least 1, not {exchange_count}")
        inverse_degrees = _invert_positive(self.degrees)
        inverse_cardinalities = _invert_positive(self.cardinalities)
        vertex_values = (inverse_degrees > 0) / (np.count_nonzero(inverse_degrees) or 1)
        for _ in range(exchange_count):
            edge_values = self.weights * (self.incidence.T @ (vertex_values * inverse_degrees))
            vertex_values = self.incidence @ (edge_values * inverse_cardinalities)
        return DiffusionResult(vertex_values, edge_values)


def _invert_positive(values: Array) -> Array:
    """Return the reciprocal of each positive value, and 0 for the others."""
    reciprocals: Array = np.divide(1, values, out=np.zeros_like(values), where=values > 0)
    return reciprocals
