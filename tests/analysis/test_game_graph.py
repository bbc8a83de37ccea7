"""A pool's games as the paper's hypernode graph, and H-SVR on that graph."""

import numpy as np
import pytest
from sklearn.svm import SVR

from harness.games import make_game, make_team
from hnstream.analysis.game_graph import GameGraph
from hnstream.analysis.hypernodes import Hyperedge
from hnstream.analysis.svr import svr_skills
from tests.support.factories import make_mixed_games, make_rater, make_weighted_games
from tests.support.ratings import get_skill_values


def build_game_graph(games, **settings):
    return GameGraph.of(make_rater(games, model="paper", **settings).pool)


def test_graph_of_one_game_matches_section_3_3():
    game_graph = build_game_graph([make_game("a b", make_team("c", weights=[3]))], ridge=4)
    outcome_node, lazy_node, regulariser_node = 3, 4, 5
    assert game_graph.names == ["a", "b", "c"]
    assert game_graph.known == {outcome_node: 1, lazy_node: 0}
    assert list(game_graph.graph.hyperedges()) == [
        Hyperedge(tail={2: 9, outcome_node: 1}, head={0: 1, 1: 1, lazy_node: 4}),
        *(Hyperedge(tail={player: 4}, head={regulariser_node: 4}) for player in range(3)),
    ]


@pytest.mark.parametrize("outcome", ["win", "score"])
@pytest.mark.parametrize("games", [make_weighted_games(3, uneven=True), make_mixed_games(1)])
def test_harmonic_solution_equals_the_skills_of_the_paper_model(games, outcome):
    rater = make_rater(games, model="paper", outcome=outcome, ridge=2)
    game_graph = GameGraph.of(rater.pool)
    graph, known_nodes = game_graph.graph, list(game_graph.known)
    laplacian, known_values = graph.laplacian.toarray(), list(game_graph.known.values())
    free_nodes = [node for node in range(graph.node_count) if node not in known_nodes]
    right_hand_side = -laplacian[np.ix_(free_nodes, known_nodes)] @ known_values
    free_block = laplacian[np.ix_(free_nodes, free_nodes)]
    *skills, _regulariser_value = np.linalg.solve(free_block, right_hand_side)
    skills_by_id = dict(zip(game_graph.names, skills, strict=True))
    assert skills_by_id == pytest.approx(get_skill_values(rater), abs=1e-4)


@pytest.mark.parametrize("uneven", [True, False])
@pytest.mark.parametrize("soft_margin", [0.02, 1])
def test_svr_matches_regression_on_the_dense_kernel(uneven, soft_margin):
    game_graph = build_game_graph(make_weighted_games(4, uneven), outcome="score")
    graph, known = game_graph.graph, game_graph.known
    # A known node is a sample once for each hyperedge that contains it.
    samples = [node for tail, head in graph.hyperedges() for node in tail | head if node in known]
    kernel, regressor = graph.kernel(), SVR(kernel="precomputed", C=soft_margin, tol=1e-5)
    regressor.fit(kernel[np.ix_(samples, samples)], [known[node] for node in samples])
    expected = regressor.predict(kernel[: len(game_graph.names), samples])
    assert svr_skills(game_graph, soft_margin) == pytest.approx(expected, abs=expected.std() / 100)


def test_svr_rejects_too_many_distinct_outcomes():
    games = [
        make_game(make_team("a", score=score), make_team("b", score=0)) for score in range(1, 1_002)
    ]
    with pytest.raises(ValueError, match=r"1,000 distinct outcomes .* not 1,001"):
        svr_skills(build_game_graph(games, outcome="score"))
