"""The bounds that docs/model.md states under "Bounded influence"."""

import random
from statistics import fmean

import numpy as np
import pytest

from harness.games import make_game, make_team
from hnstream.matchmaking.formulas import POINTS_PER_LOGIT
from hnstream.messages import limits
from hnstream.model.features import SEED_SCALE_NODE
from tests.support.factories import make_rater
from tests.support.populations import (
    AFTER_HISTORY_DAY,
    Population,
    compute_rating_changes,
    compute_rms,
    solve_with_default_settings,
)
from tests.support.ratings import assert_same_ratings, get_rating_values

MAX_UNINVOLVED_RMS_POINTS = 10
MAX_UNINVOLVED_RMS_POINTS_BY_GAME_WEIGHT = {1: 10, limits.MAX_GAME_WEIGHT: 60}
MAX_SHARED_NODE_POINTS = 80
MAX_MEAN_DRIFT_POINTS = 10
THREE_VERSUS_TWO = [["a", "b", "c"], ["d", "e"]]


def make_extreme_game(population):
    """Return a valid game of up to 30 players, whose optional fields are absent or extreme."""
    rng = population.rng
    sizes = rng.choice([[1, 1], [1, 29], [15, 15], [2, 3], [1] * 30, [1, 1, 20]])
    teams = []
    for lineup in population.sample_teams(sizes):
        players = lineup if rng.random() < 0.7 else [f"new-{player}" for player in lineup]
        weights = [rng.choice([1e-6, 1, limits.MAX_PARTICIPANT_WEIGHT]) for _ in players]
        fields = {"weights": weights, "quit": players, "parties": [players]}
        team = {name: value for name, value in fields.items() if rng.random() < 0.3}
        score = rng.choice([0, limits.MAX_SCORE])
        teams.append({"players": players, "score": score, "side": rng.choice("xy"), **team})
    weight = rng.choice([1, limits.MAX_GAME_WEIGHT])
    return make_game(*teams, weight=weight, day=rng.choice([0, AFTER_HISTORY_DAY]))


def get_shared_node_points(rater):
    return POINTS_PER_LOGIT * rater.pool.skills.graph.nodes["mean"][:SEED_SCALE_NODE]


@pytest.mark.parametrize("team_size", [1, 5])
def test_one_extreme_game_has_a_bounded_effect(team_size):
    population = Population(500, seed=team_size)
    history = population.play_games(5_000 // team_size, [team_size] * 2)
    before, after = make_rater(history), make_rater(history)
    for _ in range(25):
        game = make_extreme_game(population)
        involved = {player for team in game["teams"] for player in team["players"]}
        after.add(game)
        after.solve()
        changes = compute_rating_changes(before, after, involved)
        assert compute_rms(changes) < MAX_UNINVOLVED_RMS_POINTS_BY_GAME_WEIGHT[game["weight"]], game
        shared_changes = get_shared_node_points(after) - get_shared_node_points(before)
        assert abs(shared_changes).max() < MAX_SHARED_NODE_POINTS, game
        after.add({"op": "void", "id": game["id"]})


@pytest.mark.parametrize("are_others_seeded", [False, True])
@pytest.mark.parametrize("team_size", [1, 5])
def test_one_extreme_seed_has_a_bounded_effect(team_size, are_others_seeded):
    population = Population(500, seed=team_size)
    history = population.play_games(10_000 // team_size, [team_size] * 2)
    history += [
        {"op": "seed", "player": player, "rating": 1500 + skill, "sigma": 60}
        for player, skill in list(population.skills.items())[10:]
        if are_others_seeded
    ]
    before, rng = make_rater(history), population.rng
    for player in population.players[:4]:
        rating = rng.choice([-limits.MAX_SEED_RATING, 0, 1800, 2100, 3000, limits.MAX_SEED_RATING])
        sigma = rng.choice([0, 30, limits.MAX_SEED_SIGMA])
        seed = {"op": "seed", "player": player, "rating": rating, "sigma": sigma}
        after = make_rater([*history, seed])
        changes = compute_rating_changes(before, after, [player])
        assert compute_rms(changes) < MAX_UNINVOLVED_RMS_POINTS, seed
        shared_changes = get_shared_node_points(after) - get_shared_node_points(before)
        assert abs(shared_changes).max() < MAX_SHARED_NODE_POINTS, seed


def test_wrong_seed_leaves_no_trace_in_the_fitted_settings_after_its_correction():
    population = Population(1_000)
    history = population.play_games(20_000)
    seed = {"op": "seed", "player": "p0", "rating": 3000, "sigma": 30}
    unseeded, seeded = map(solve_with_default_settings, [history, [seed, *history]])
    assert compute_rms(compute_rating_changes(unseeded, seeded, ["p0"])) < 10
    assert seeded.rating("p0").rating == pytest.approx(unseeded.rating("p0").rating, abs=100)
    seeded.add(seed | {"rating": 1500 + population.skills["p0"], "sigma": 60})
    seeded.solve()
    assert compute_rms(compute_rating_changes(unseeded, seeded, ["p0"])) < 3


def add_random_quitters(game, rng):
    for team in game["teams"]:
        team["quit"] = [player for player in team["players"] if rng.random() < 0.1]


def add_early_quitters(game, rng):
    add_random_quitters(game, rng)
    for team in game["teams"]:
        team["weights"] = [0.2 if player in team["quit"] else 1 for player in team["players"]]


def add_habitual_quitters(game, _):
    for team in game["teams"]:
        team["quit"] = [player for player in team["players"] if player.endswith("0")]


def add_draws(game, rng):
    if rng.random() < 0.3:
        for team in game["teams"]:
            team["rank"] = 1


def make_losers_outnumbered(game, rng):
    losers = max(game["teams"], key=lambda team: team["rank"])["players"]
    if len(losers) > 1 and rng.random() < 0.3:
        losers.pop()


def add_losing_bot(game, rng):
    if rng.random() < 0.3:
        max(game["teams"], key=lambda team: team["rank"])["players"][0] = "bot"


@pytest.mark.parametrize("team_sizes", [[1, 1], [5, 5], [1] * 8], ids=["1v1", "5v5", "race"])
@pytest.mark.parametrize(
    "alter_game",
    [
        add_random_quitters,
        add_early_quitters,
        add_habitual_quitters,
        add_draws,
        make_losers_outnumbered,
        add_losing_bot,
    ],
)
def test_population_mean_does_not_drift(alter_game, team_sizes):
    games, rng = Population(100).play_games(3_000, team_sizes), random.Random(1)
    for game in games:
        alter_game(game, rng)
    mean_rating = fmean(get_rating_values(solve_with_default_settings(games)).values())
    assert mean_rating == pytest.approx(1500, abs=MAX_MEAN_DRIFT_POINTS)


@pytest.mark.parametrize("solve", [False, True], ids=["online", "solved"])
@pytest.mark.parametrize(
    ("players", "weights", "fractions"),
    [("a b c d e f", [30, 30, 30, 30, 20, 10], [1, 1, 1, 1, 2 / 3, 1 / 3]), ("a", [1800], [1])],
)
def test_team_with_no_weights_played_in_full(players, weights, fractions, solve):
    opponents = " ".join(f"o{index}" for index in range(round(sum(fractions))))
    actual, expected = (
        make_rater([make_game(make_team(players, weights=values), opponents)], solve)
        for values in (weights, fractions)
    )
    assert_same_ratings(actual, expected, tolerance=0.01)
    assert actual.rating("a").rating > 1510


@pytest.mark.parametrize("solve", [False, True], ids=["online", "solved"])
@pytest.mark.parametrize(
    "upset",
    [
        make_game("p0 p1", "p2 p3 p4"),
        make_game(make_team("p0", weights=[2]), make_team("p1", weights=[1800])),
        make_game("p0", " ".join(f"p{index}" for index in range(1, 60))),
    ],
    ids=["2v3", "weights", "1v59"],
)
def test_one_uneven_game_barely_changes_predictions_for_uneven_teams(upset, solve):
    rater = make_rater(Population(60).play_games(600, [5, 5]))
    before = rater.predict(THREE_VERSUS_TWO).win[0]
    rater.add(upset)
    if solve:
        rater.solve()
    assert 0 < before - rater.predict(THREE_VERSUS_TWO).win[0] < 0.05


@pytest.mark.parametrize("win_rate", [0.5, 0.95])
def test_many_uneven_games_decide_the_value_of_a_player(win_rate):
    population = Population(60)
    wins = np.arange(300) % 20 < 20 * win_rate
    games = [
        make_game(*({"players": team} for team in population.sample_teams([3, 2])), ranks=ranks)
        for ranks in np.where(wins[:, None], [1, 2], [2, 1]).tolist()
    ]
    assert make_rater(games).predict(THREE_VERSUS_TWO).win[0] == pytest.approx(win_rate, abs=0.04)
