"""The paper's worked examples and propositions. It numbers nodes from 1, and the code from 0."""

import itertools

import numpy as np
import pytest
from scipy import sparse

from hnstream.analysis.hypernodes import MAX_DENSE_NODES, HypernodeGraph

FIGURE_5_GRAPH = HypernodeGraph([[1, 1, -1, -1]])
FIGURE_7_LAPLACIAN = np.array([[1, 1, -1, -1], [1, 1, -1, -1], [-1, -1, 2, 0], [-1, -1, 0, 2]])
NODE_COUNT = 7

for_each_seed = pytest.mark.parametrize("seed", range(5))


def make_random_graph(seed, edge_count=12):
    """Each hyperedge has three to five nodes, of which one or two are in its tail."""
    rng, hyperedges = np.random.default_rng(seed), []

    def make_hypernode(nodes):
        sqrt_weights = rng.dirichlet(np.ones(len(nodes)))
        return dict(zip(nodes, sqrt_weights**2, strict=True))

    for _ in range(edge_count):
        nodes = rng.permutation(NODE_COUNT)[: rng.integers(3, 6)]
        tail_nodes, head_nodes = np.split(nodes, [rng.integers(1, 3)])
        hyperedges.append((make_hypernode(tail_nodes), make_hypernode(head_nodes)))
    return HypernodeGraph.from_hyperedges(hyperedges, NODE_COUNT)


def compute_distance_matrix(graph):
    nodes = range(graph.node_count)
    return np.array([[graph.distance(source, target) for target in nodes] for source in nodes])


def test_gradient_degrees_and_pairwise_weights_match_figure_1():
    blue_edge = {0: 1 / 2, 1: 1 / 2, 2: 2}, {3: 2, 4: 2}
    red_edge = {2: 1 / 3}, {5: 1 / 3}
    graph = HypernodeGraph.from_hyperedges([blue_edge, red_edge], 6)
    assert graph.gradient.toarray()[0] == pytest.approx(np.array([-1, -1, -2, 2, 2, 0]) / 2**0.5)
    assert graph.degrees == pytest.approx([1 / 2, 1 / 2, 7 / 3, 2, 2, 1 / 3])
    assert graph.pairwise_weights[2, 5] == pytest.approx(1 / 3)
    assert list(next(graph.hyperedges())) == [pytest.approx(hypernode) for hypernode in blue_edge]


@pytest.mark.parametrize(
    ("hyperedge", "expected_message"),
    [
        (({0: 1, 1: 1}, {2: 2}), "equilibrium"),
        (({0: 1}, {0: 1}), "disjoint"),
        (({0: 1}, {}), "two non-empty hypernodes"),
        (({0: -1}, {1: -1}), "weight -1"),
        (({0: 1}, {7: 1}), "node 7"),
    ],
)
def test_invalid_hyperedge_is_rejected(hyperedge, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        HypernodeGraph.from_hyperedges([hyperedge], 3)


def test_figure_5_depends_only_on_the_sum_over_each_hypernode():
    assert FIGURE_5_GRAPH.smoothness([1, 0, 1, 0]) == 0
    assert FIGURE_5_GRAPH.smoothness([3, 0, 0, 1]) == 4
    assert FIGURE_5_GRAPH.distance(0, 1) == pytest.approx(0)
    assert FIGURE_5_GRAPH.distance(0, 2) == pytest.approx(0.5)


def test_graphs_of_figures_6_to_8_are_equivalent():
    first = HypernodeGraph([[1, 1, -1, -1], [0, 0, 1, -1]])
    second = HypernodeGraph(np.array([[1, 1, -2, 0], [1, 1, 0, -2]]) / 2**0.5)
    weights = [[0, -1, 1, 1], [-1, 0, 1, 1], [1, 1, 0, 0], [1, 1, 0, 0]]
    for graph in first, second, HypernodeGraph.from_signed_graph(weights):
        assert graph.laplacian.toarray() == pytest.approx(FIGURE_7_LAPLACIAN, abs=1e-9)
        assert graph.pairwise_weights.toarray() == pytest.approx(np.array(weights), abs=1e-9)
        assert graph.degrees == pytest.approx([1, 1, 2, 2])
        assert graph.is_equivalent_to(first)
        assert not graph.is_equivalent_to(FIGURE_5_GRAPH)
        assert not graph.is_equivalent_to_a_graph()


def test_undirected_graph_keeps_its_weights_and_resistance_distances():
    path_graph = HypernodeGraph.from_hyperedges([({0: 4}, {1: 4}), ({1: 2}, {2: 2})], 3)
    adjacency = np.array([[0, 4, 0], [4, 0, 2], [0, 2, 0]])
    assert path_graph.pairwise_weights.toarray() == pytest.approx(adjacency)
    assert HypernodeGraph.from_laplacian(path_graph.laplacian).is_equivalent_to_a_graph()
    assert path_graph.distance(0, 2) ** 2 == pytest.approx(1 / 4 + 1 / 2)


@for_each_seed
def test_proposition_3_laplacians_are_the_semidefinite_matrices_with_zero_row_sums(seed):
    graph, other_graph = make_random_graph(seed), make_random_graph(seed + 9, edge_count=3)
    laplacian = graph.laplacian.toarray()
    assert np.linalg.eigvalsh(laplacian).min() > -1e-12
    assert laplacian.sum(axis=1) == pytest.approx(0, abs=1e-12)

    factor = np.random.default_rng(seed).normal(size=(4, NODE_COUNT))
    factor -= factor.mean(axis=1, keepdims=True)
    convex_combination = 0.3 * graph.kernel() + 0.7 * other_graph.kernel()
    for matrix in factor.T @ factor, other_graph.kernel(), convex_combination:
        hyperedges = HypernodeGraph.from_laplacian(matrix).hyperedges()
        rebuilt = HypernodeGraph.from_hyperedges(hyperedges, NODE_COUNT)
        assert rebuilt.laplacian.toarray() == pytest.approx(matrix, abs=1e-8)


@pytest.mark.parametrize(
    ("matrix", "expected_message"),
    [
        ([[1, -1], [0, 0]], "symmetric"),
        (np.eye(2), "sum to 0"),
        ([[-1, 1], [1, -1]], "positive semidefinite"),
    ],
)
def test_invalid_laplacian_is_rejected(matrix, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        HypernodeGraph.from_laplacian(matrix)


@for_each_seed
def test_proposition_5_laplacian_is_degrees_minus_the_weights_of_equation_10(seed):
    graph, expected_weights = make_random_graph(seed), np.zeros((NODE_COUNT, NODE_COUNT))
    for tail, head in graph.hyperedges():
        node_weights = tail | head
        for row, column in itertools.permutations(node_weights, 2):
            sign = -1 if (row in tail) == (column in tail) else 1
            expected_weights[row, column] += (
                sign * (node_weights[row] * node_weights[column]) ** 0.5
            )
    assert graph.pairwise_weights.toarray() == pytest.approx(expected_weights)
    assert graph.laplacian.toarray() == pytest.approx(np.diag(graph.degrees) - expected_weights)


@for_each_seed
def test_proposition_6_equivalent_graphs_have_equal_weights_and_degrees(seed):
    graph = make_random_graph(seed)
    rotation, _ = np.linalg.qr(np.random.default_rng(seed).normal(size=(12, 12)))
    rotated = HypernodeGraph(rotation @ graph.gradient)
    assert rotated.is_equivalent_to(graph)
    assert rotated.pairwise_weights.toarray() == pytest.approx(graph.pairwise_weights.toarray())
    assert rotated.degrees == pytest.approx(graph.degrees)
    assert not make_random_graph(seed + 9).is_equivalent_to(graph)


@for_each_seed
@pytest.mark.parametrize("edge_count", [3, 12])
def test_propositions_7_and_8_distance_is_a_pseudometric_and_a_metric_at_full_rank(
    seed, edge_count
):
    graph = make_random_graph(seed, edge_count)
    distances, kernel = compute_distance_matrix(graph), graph.kernel()
    expected_squares = np.add.outer(kernel.diagonal(), kernel.diagonal()) - 2 * kernel
    assert distances**2 == pytest.approx(expected_squares, abs=1e-7)
    assert distances == pytest.approx(distances.T)
    two_step_distances = distances[:, :, None] + distances[None]
    assert np.all(distances[:, None, :] <= two_step_distances + 1e-9)
    if edge_count > NODE_COUNT:
        assert np.linalg.matrix_rank(kernel) == NODE_COUNT - 1
        assert np.all(distances + np.eye(NODE_COUNT) > 0.01)


def test_squared_distance_can_violate_the_triangle_inequality():
    squares = compute_distance_matrix(HypernodeGraph([[1, -2, 1], [0.1, 0, -0.1]])) ** 2
    assert squares[0, 2] > squares[0, 1] + squares[1, 2]


def test_graph_above_the_dense_limit_supports_only_sparse_methods():
    leaf_count = MAX_DENSE_NODES
    star = HypernodeGraph(sparse.hstack([sparse.eye_array(leaf_count), -np.ones((leaf_count, 1))]))
    assert star.distance(3, 4) == pytest.approx(2**0.5)
    expected_message = "at most 5,000 nodes, not 5,001"
    with pytest.raises(ValueError, match=expected_message):
        star.kernel()
    with pytest.raises(ValueError, match=expected_message):
        HypernodeGraph.from_laplacian(star.laplacian)
