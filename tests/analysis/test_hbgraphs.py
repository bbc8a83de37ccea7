"""Diffusion on hb-graphs, and their e-adjacency tensors."""

import itertools
from collections import Counter

import numpy as np
import pytest

from hnstream.analysis.hbgraphs import HbGraph
from hnstream.analysis.tensors import by_filling, by_splitting

# The slides' example: one hb-edge of organisations for each keyword.
MULTISET_EDGES = [[0, 1], [0, 1, 2, 3], {1: 2, 2: 3, 3: 2, 4: 1}, {1: 2, 2: 2, 3: 1, 4: 1}]
MULTISET_WEIGHTS = [1, 2, 0.5, 3]
SET_EDGES = [[0], [0, 1], [1, 2, 3], [2, 3, 4, 5], [1, 0]]
FILLING_METHODS = ["straightforward", "silo", "iterative"]


def compute_dense_degrees(tensor):
    """For each first index, sum the entries at every combination of the other indexes."""
    suffixes = list(itertools.product(range(tensor.size), repeat=tensor.order - 1))
    return [sum(tensor[first, *suffix] for suffix in suffixes) for first in range(tensor.size)]


@pytest.mark.parametrize("exchange_count", [1, 4])
def test_diffusion_matches_the_algorithm_in_the_slides(exchange_count):
    edges, vertices = list(map(Counter, MULTISET_EDGES)), range(5)
    weighted_edges = list(zip(edges, MULTISET_WEIGHTS, strict=True))
    degrees = [sum(weight * edge[vertex] for edge, weight in weighted_edges) for vertex in vertices]
    vertex_values = [1 / 5] * 5
    for _ in range(exchange_count):
        edge_values = [
            sum(edge[vertex] * weight / degrees[vertex] * vertex_values[vertex] for vertex in edge)
            for edge, weight in weighted_edges
        ]
        valued_edges = list(zip(edges, edge_values, strict=True))
        vertex_values = [
            sum(edge[vertex] / edge.total() * value for edge, value in valued_edges)
            for vertex in vertices
        ]
    result = HbGraph.from_edges(MULTISET_EDGES, MULTISET_WEIGHTS).diffuse(exchange_count)
    assert result.vertices == pytest.approx(vertex_values)
    assert result.edges == pytest.approx(edge_values)


@pytest.mark.parametrize("seed", range(5))
def test_diffusion_conserves_its_total_and_converges_to_the_degrees(seed):
    rng = np.random.default_rng(seed)
    incidence = rng.random((12, 20)) * (rng.random((12, 20)) < 0.4)
    incidence[0], incidence[:, 0] = 0, 0
    graph = HbGraph(incidence, rng.random(20))
    assert [values.sum() for values in graph.diffuse()] == pytest.approx([1, 1])
    assert graph.diffuse(500).vertices == pytest.approx(graph.degrees / graph.degrees.sum())


def test_negative_multiplicity_is_rejected():
    with pytest.raises(ValueError, match="not negative"):
        HbGraph.from_edges([{0: -1}])


def test_splitting_preserves_degrees():
    graph = HbGraph.from_edges(SET_EDGES, [1, 2, 3, 4, 5])
    tensor = by_splitting(graph)
    assert (tensor.order, tensor.size) == (4, 6)
    assert compute_dense_degrees(tensor) == pytest.approx(graph.degrees)
    assert tensor.degrees().tolist() == pytest.approx(graph.degrees)
    assert tensor[1, 0, 1, 1] == pytest.approx((2 + 5) * 2 / 14)


@pytest.mark.parametrize(
    ("method", "auxiliary_degrees"),
    [("straightforward", [8]), ("silo", [3, 4, 1]), ("iterative", [1, 3, 4])],
)
def test_filling_preserves_degrees_and_encodes_cardinalities(method, auxiliary_degrees):
    tensor = by_filling(HbGraph.from_edges(SET_EDGES), method)
    expected = pytest.approx([3, 3, 2, 2, 1, 1, *auxiliary_degrees])
    assert compute_dense_degrees(tensor) == expected
    assert tensor.degrees().tolist() == expected
    assert len(tensor.entries) == 4


@pytest.mark.parametrize("method", FILLING_METHODS)
def test_filling_preserves_degrees_with_multiplicities_above_1(method):
    graph = HbGraph.from_edges(MULTISET_EDGES, MULTISET_WEIGHTS)
    assert by_filling(graph, method).degrees()[:5] == pytest.approx(graph.degrees)


def test_tensor_of_an_undirected_graph_is_its_adjacency_matrix():
    graph = HbGraph.from_edges([[0, 1], [1, 2]], [2, 3])
    for tensor in by_splitting(graph), *(by_filling(graph, method) for method in FILLING_METHODS):
        assert tensor.entries == {(0, 1): 2, (1, 2): 3}


@pytest.mark.parametrize(
    ("edges", "expected_message"),
    [
        (MULTISET_EDGES, "no multiplicity above 1"),
        ([{0: 0.5}], "integer multiplicities"),
        ([range(101)], "100 vertices"),
        ([range(40), range(20)], "1,000,000 entries"),
    ],
)
def test_splitting_rejects_unsupported_multiplicities_and_sizes(edges, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        by_splitting(HbGraph.from_edges(edges))
