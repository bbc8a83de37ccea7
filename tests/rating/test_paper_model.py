"""Checks the paper model against a dense solution that shares no code with it."""

import numpy as np
import pytest

from harness.games import make_game, simulate_games
from hnstream import Rater
from hnstream.model.solve import EXACT_TOLERANCE_POINTS, solve_history
from tests.support.factories import make_rater, make_weighted_games
from tests.support.populations import Population
from tests.support.ratings import get_skill_values
from tests.support.reference import solve_dense_skills


@pytest.mark.parametrize("uneven", [True, False])
@pytest.mark.parametrize("outcome", ["win", "score"])
@pytest.mark.parametrize("ridge", [16, 0.01])
def test_skills_match_the_dense_solution(uneven, outcome, ridge):
    """This is the paper's problem 7."""
    games = make_weighted_games(1, uneven)
    rater = make_rater(games, model="paper", ridge=ridge, outcome=outcome)
    expected = solve_dense_skills(games, ridge, outcome)
    assert get_skill_values(rater) == pytest.approx(expected, abs=1e-5)
    mean_skill = np.mean(list(expected.values()))
    assert rater.rating("unseen").skill == pytest.approx(mean_skill, abs=1e-5)
    assert abs(mean_skill) > 1e-3 if uneven else abs(mean_skill) < 1e-9


def test_centre_returns_to_zero_when_the_only_uneven_game_is_voided():
    even_games, uneven_game = make_weighted_games(2, uneven=False), make_game("p1 p2", "p3")
    rater = make_rater([*even_games, uneven_game], model="paper")
    assert rater.rating("unseen").skill > 0.5
    rater.add({"op": "void", "id": uneven_game["id"]})
    expected = solve_dense_skills(even_games, 16, "win")
    assert get_skill_values(rater) == pytest.approx(expected, abs=1e-5)


def test_warm_start_reaches_the_cold_solution_in_fewer_iterations():
    games = simulate_games(300, 4_000)
    rater = make_rater(games[:3_900], model="paper")
    for start in range(3_900, 4_000, 20):
        rater.add(games[start : start + 20])
        warm_convergence, pool = rater.solve(), rater.pool
        cold = solve_history(pool.create_history_snapshot(), pool.settings, EXACT_TOLERANCE_POINTS)
        assert warm_convergence.iterations < cold.convergence.iterations
        cold_means = cold.skills.graph.nodes["mean"]
        assert pool.skills.graph.nodes["mean"] == pytest.approx(cold_means, abs=1e-4)
    assert rater.solve().iterations == 0


def test_temperature_adapts_to_scores_of_any_scale():
    games = Population(60).play_games(1_500)
    for team in (team for game in games for team in game["teams"]):
        team["score"] = 40 if team["rank"] == 1 else 0
    predictions = Rater(model="paper", outcome="score").predict_and_add(games)
    winner_probabilities = [
        prediction.win[game["teams"][0]["rank"] - 1] / sum(prediction.win)
        for game, prediction in zip(games[100:], predictions[100:], strict=True)
    ]
    assert -np.mean(np.log(winner_probabilities)) < 0.66
