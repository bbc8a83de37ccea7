"""Predictions and shared effects. Users have reported these cases as bugs in other systems."""

import random

import numpy as np
import pytest

from harness.games import make_game, make_team
from hnstream import Rater
from tests.support.factories import make_rater
from tests.support.populations import Population


def test_newcomers_have_equal_win_probabilities():
    prediction = Rater().predict([["a"], ["b"]])
    assert prediction.win[0] == prediction.win[1]
    assert sum(prediction.win) + prediction.draw == pytest.approx(1)
    assert prediction.quality == 1


@pytest.mark.parametrize("strong_player", "abcdefghi")
def test_every_player_of_three_teams_affects_the_prediction(strong_player):
    teams = [list("abc"), list("def"), list("ghi")]
    rater = make_rater([make_game(strong_player, f"other{number}") for number in range(5)])
    prediction = rater.predict(teams)
    assert sum(prediction.win) + prediction.draw == pytest.approx(1)
    assert strong_player in teams[np.argmax(prediction.win)]
    assert max(prediction.win) > 0.36
    reversed_teams = [team[::-1] for team in teams[::-1]]
    assert rater.predict(reversed_teams).win[::-1] == pytest.approx(prediction.win)


@pytest.mark.parametrize("win_rate", [0.55, 0.9])
def test_advantage_of_an_extra_player_is_learned(win_rate):
    rng, population = random.Random(2), [f"p{number}" for number in range(60)]

    def sample_lineups():
        players = rng.sample(population, 13)
        return players[:7], players[7:]

    larger_team_results = [index < 500 * win_rate for index in range(500)]
    rng.shuffle(larger_team_results)
    rater = Rater()
    rater.add(
        make_game(*map(" ".join, sample_lineups()), ranks=[1, 2] if has_won else [2, 1])
        for has_won in larger_team_results
    )
    probabilities = [rater.predict(sample_lineups()).win for _ in range(200)]
    predicted_win_rate = np.mean([larger / (larger + smaller) for larger, smaller in probabilities])
    assert predicted_win_rate == pytest.approx(win_rate, abs=0.04)


def test_newcomer_rating_follows_the_results_of_earlier_newcomers():
    rng, regulars = random.Random(8), [f"r{number}" for number in range(20)]
    rater = Rater()
    rater.add(make_game(*rng.sample(regulars, 2)) for _ in range(1_000))
    rater.add(
        make_game(f"new{index}", rng.choice(regulars), ranks=[1, 2] if index % 10 < 3 else [2, 1])
        for index in range(200)
    )
    rater.solve()
    mean_rating = np.mean([rater.rating(player).rating for player in regulars])
    # A win rate of 30% corresponds to a difference of 147 points.
    assert rater.rating("unseen").rating == pytest.approx(mean_rating - 147, abs=60)


def test_skill_transfers_to_an_unplayed_mode():
    rater = make_rater([make_game("a", f"o{index % 10}", mode="duel") for index in range(30)])
    played, unplayed = rater.rating("a", mode="duel"), rater.rating("a", mode="ctf")
    assert 1600 < unplayed.rating < played.rating
    assert unplayed.sigma > played.sigma
    assert (played.games, unplayed.games) == (30, 0)
    strength = rater.predict([["a"], ["b"]], mode="ctf").strength[0]
    assert strength == pytest.approx(unplayed.rating, abs=1)


def test_side_advantage_is_learned_and_excluded_from_ratings():
    rng, others, games = random.Random(9), [f"o{number}" for number in range(9)], []
    for index in range(2_000):
        white, black = rng.sample(others, 2)
        teams = make_team(white if index % 3 else "a", side="white"), make_team(black, side="black")
        games.append(make_game(*teams, ranks=[1, 2] if index % 5 < 3 else [2, 1]))
    rater = Rater()
    rater.add(games)
    rater.solve()
    mean_rating = np.mean([rater.rating(player).rating for player in others])
    assert rater.rating("a").rating == pytest.approx(mean_rating, abs=30)
    probabilities = rater.predict([["x"], ["y"]], sides=["white", "black"]).win
    assert probabilities[0] / sum(probabilities) == pytest.approx(0.6, abs=0.04)


def test_favourites_in_a_large_field_win_as_often_as_predicted_despite_retirements():
    population = Population(24)
    population.skills = {player: 2.5 * skill for player, skill in population.skills.items()}
    games = population.play_games(2_000, [1] * 20)
    for team in (team for game in games for team in game["teams"]):
        if population.rng.random() < 0.25:
            team["rank"] = 99
    predictions = Rater().predict_and_add(games)
    predicted, observed = [], []
    for game, prediction in zip(games[1_000:], predictions[1_000:], strict=True):
        ranks = [team["rank"] for team in game["teams"]]
        predicted.append(max(prediction.win))
        observed.append(ranks[prediction.win.index(predicted[-1])] == min(ranks))
    assert np.mean(predicted) == pytest.approx(np.mean(observed), abs=0.03)
