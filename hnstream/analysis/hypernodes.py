"""Hypernode graphs and their spectral theory. Nodes are numbered from 0.

A hyperedge joins two disjoint sets of weighted nodes, its hypernodes, here called tail and head.
A graph is stored as its gradient matrix G. For a hyperedge h in which node i has weight w,

    G[h, i] = -sqrt(w) if i is in the tail, and sqrt(w) if it is in the head

Every row of G must sum to 0, which is the equilibrium condition. From G follow

    L = G^T G         the Laplacian
    D = diag(L)       the degrees
    W = D - L         the pairwise weights
    K = pinv(L)       the kernel
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.linalg import lsmr

from hnstream.arrays import Array

MAX_DENSE_NODES = 5_000
_RELATIVE_TOLERANCE = 1e-9
_SOLVER_TOLERANCE = 1e-11

type Hypernode = Mapping[int, float]
"""The weight of each node at one end of a hyperedge."""


class Hyperedge(NamedTuple):
    tail: Hypernode
    head: Hypernode


class HypernodeGraph:
    def __init__(self, gradient: Any) -> None:
        """`gradient` is G, sparse or dense. Raises ValueError unless it is in equilibrium."""
        self.gradient = sparse.csr_array(gradient, dtype=float)
        imbalances = np.abs(self.gradient.sum(axis=1))
        tolerances = _RELATIVE_TOLERANCE * abs(self.gradient).sum(axis=1)
        invalid_rows = np.flatnonzero(~(imbalances <= tolerances))  # NaN is invalid too.
        if len(invalid_rows):
            row = invalid_rows[0]
            raise ValueError(
                f"hyperedge {row} is not in equilibrium: the sums of the square roots of the "
                f"weights in its two hypernodes differ by {imbalances[row]:g}"
            )

    @classmethod
    def from_hyperedges(
        cls, hyperedges: Iterable[tuple[Hypernode, Hypernode]], node_count: int
    ) -> HypernodeGraph:
        """Each of `hyperedges` is a tail and a head. Raises ValueError if one is invalid."""
        hyperedges = list(hyperedges)
        gradient = sparse.dok_array((len(hyperedges), node_count))
        for row, (tail, head) in enumerate(hyperedges):
            if not (tail and head):
                raise ValueError(f"hyperedge {row} must have two non-empty hypernodes")
            if tail.keys() & head.keys():
                raise ValueError(f"the hypernodes of hyperedge {row} must be disjoint")
            for sign, hypernode in (-1, tail), (1, head):
                for node, weight in hypernode.items():
                    if not (weight > 0 and 0 <= node < node_count):
                        raise ValueError(
                            f"hyperedge {row} has node {node} with weight {weight}: nodes must be "
                            f"from 0 to {node_count - 1}, and weights must be positive"
                        )
                    gradient[row, node] = sign * weight**0.5
        return cls(gradient)

    @classmethod
    def from_laplacian(cls, matrix: Any) -> HypernodeGraph:
        """Run the paper's Algorithm 2, which is dense: G is a square root of `matrix`.

        Raises ValueError if `matrix` is not the Laplacian of any hypernode graph.
        """
        matrix = sparse.csr_array(matrix, dtype=float)
        _check_dense_size(matrix.shape[0])
        laplacian = matrix.toarray()
        tolerance = _RELATIVE_TOLERANCE * np.abs(laplacian).max()
        is_square = laplacian.shape == laplacian.T.shape
        if not is_square or np.abs(laplacian - laplacian.T).max() > tolerance:
            raise ValueError("a Laplacian must be symmetric")
        if np.abs(laplacian.sum(axis=1)).max() > tolerance:
            raise ValueError("each row of a Laplacian must sum to 0")
        eigenvalues, eigenvectors = np.linalg.eigh(laplacian)
        if eigenvalues[0] < -tolerance:
            raise ValueError("a Laplacian must be positive semidefinite")
        is_positive = eigenvalues > tolerance
        square_root = (eigenvectors[:, is_positive] * np.sqrt(eigenvalues[is_positive])).T
        return cls(square_root - square_root.mean(axis=1, keepdims=True))

    @classmethod
    def from_signed_graph(cls, weights: Any) -> HypernodeGraph:
        """Return a graph whose pairwise weights are `weights`, using `from_laplacian`."""
        weights = sparse.csr_array(weights, dtype=float)
        return cls.from_laplacian(sparse.diags_array(weights.sum(axis=1)) - weights)

    @property
    def node_count(self) -> int:
        _, node_count = self.gradient.shape
        return int(node_count)

    def hyperedges(self) -> Iterator[Hyperedge]:
        for row in self.gradient:
            entries = list(zip(row.indices.tolist(), row.data.tolist(), strict=True))
            yield Hyperedge(
                tail={node: value**2 for node, value in entries if value < 0},
                head={node: value**2 for node, value in entries if value > 0},
            )

    @cached_property
    def laplacian(self) -> Any:
        return (self.gradient.T @ self.gradient).tocsr()

    @property
    def degrees(self) -> Array:
        degrees: Array = self.gradient.power(2).sum(axis=0)
        return degrees

    @property
    def pairwise_weights(self) -> Any:
        """W, the adjacency matrix of the reduced signed graph. Sharing a hypernode lowers it."""
        return sparse.diags_array(self.laplacian.diagonal()) - self.laplacian

    def smoothness(self, values: ArrayLike) -> float:
        """Return |G x|^2 for the node `values` x."""
        return float(np.sum((self.gradient @ np.asarray(values)) ** 2))

    def is_equivalent_to(self, other: HypernodeGraph) -> bool:
        """Return whether the graphs are L-equivalent: whether their Laplacians are equal."""
        if self.node_count != other.node_count:
            return False
        max_difference = abs(self.laplacian - other.laplacian).max()
        return bool(max_difference <= _RELATIVE_TOLERANCE * self.degrees.max())

    def is_equivalent_to_a_graph(self) -> bool:
        """Return whether an undirected graph has this Laplacian: whether W is non-negative."""
        return bool(self.pairwise_weights.min() >= -_RELATIVE_TOLERANCE * self.degrees.max())

    def kernel(self) -> Array:
        """Return K as a dense matrix. `flow` and `potential` apply it without forming it."""
        _check_dense_size(self.node_count)
        return np.linalg.pinv(self.laplacian.toarray(), _RELATIVE_TOLERANCE, hermitian=True)

    def flow(self, charges: Mapping[int, float]) -> Array:
        """Return pinv(G^T) q, the minimum-norm flow on the hyperedges for the node `charges` q.

        For two charge vectors, p^T K q is the dot product of their flows.
        """
        charge_vector = np.zeros(self.node_count)
        charge_vector[list(charges)] = list(charges.values())
        return _apply_pseudoinverse(self.gradient.T, charge_vector)

    def potential(self, flow: Array) -> Array:
        """Return the node values pinv(G) `flow`. For the flow of charges q, they are K q."""
        return _apply_pseudoinverse(self.gradient, flow)

    def distance(self, one: int, other: int) -> float:
        """Return sqrt(K[i, i] + K[j, j] - 2 K[i, j]) for the nodes i = `one` and j = `other`."""
        return 0.0 if one == other else float(np.linalg.norm(self.flow({one: 1, other: -1})))


def _apply_pseudoinverse(matrix: Any, vector: Array) -> Array:
    """There is no preconditioner, since scaling `matrix` would change the minimum-norm solution."""
    max_iterations = 100 + 10 * min(matrix.shape)
    solution, _, iteration_count, *_ = lsmr(
        matrix,
        vector,
        atol=_SOLVER_TOLERANCE,
        btol=_SOLVER_TOLERANCE,
        conlim=0,
        maxiter=max_iterations,
    )
    if iteration_count >= max_iterations:
        raise ValueError(
            f"the sparse solve did not converge in {max_iterations:,} iterations, "
            "because the graph's weights span too wide a range"
        )
    return np.asarray(solution)


def _check_dense_size(node_count: int) -> None:
    if node_count > MAX_DENSE_NODES:
        raise ValueError(
            f"a dense method accepts at most {MAX_DENSE_NODES:,} nodes, not {node_count:,}"
        )
