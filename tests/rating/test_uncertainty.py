"""How sigma evolves. Users have reported these cases as bugs in other systems."""

import random

import numpy as np
import pytest

from harness.games import make_game
from harness.settings import FIXED_SETTINGS
from hnstream import Rater
from hnstream.analysis.simulator import LadderSimulator
from tests.support.factories import make_rater
from tests.support.reference import compute_win_probability


@pytest.mark.parametrize("settings", [FIXED_SETTINGS, {}], ids=["fixed", "fitted"])
def test_rating_still_responds_after_a_thousand_games(settings):
    rng, rater = random.Random(3), Rater(**settings)
    opponents = [f"o{number}" for number in range(20)]

    def rate_results(results, first_day, day_count):
        for index, has_won in enumerate(results):
            day = first_day + day_count * index / len(results)
            ranks = [1, 2] if has_won else [2, 1]
            rater.add(make_game("a", rng.choice(opponents), ranks=ranks, day=day))
        rater.solve()
        return rater.rating("a")

    after_500_games = rate_results([1, 0] * 250, 0, 182)
    after_1000_games = rate_results([1, 0] * 250, 182, 183)
    assert after_1000_games.sigma > 10
    assert after_1000_games.sigma == pytest.approx(after_500_games.sigma, rel=0.35)
    assert rate_results([1, 1, 0, 1, 1] * 10, 365, 30).rating > after_1000_games.rating + 40


def test_idle_player_keeps_their_rating_gains_sigma_and_leaves_the_leaderboard():
    rng, others = random.Random(4), [f"o{number}" for number in range(10)]
    rater = make_rater([make_game("a", rng.choice(others), day=day) for day in range(30)])
    before = rater.rating("a")
    assert rater.leaderboard()[0].player == "a"
    rater.add(make_game(*rng.sample(others, 2), day=day) for day in range(30, 395))
    rater.solve()
    assert rater.rating("a").rating == pytest.approx(before.rating, abs=40)
    assert rater.rating("a").sigma > before.sigma + 3
    assert "a" not in [entry.player for entry in rater.leaderboard()]


def generate_games(rng, skills, team_size, game_count):
    """Yield 30 days of games between random teams, with results drawn from the true `skills`."""
    for index in range(game_count):
        players = rng.sample(range(len(skills)), 2 * team_size)
        lineups = players[:team_size], players[team_size:]
        first_total, second_total = (sum(map(skills.get, lineup)) for lineup in lineups)
        probability = compute_win_probability((first_total - second_total) / team_size**0.5)
        ranks = [1, 2] if rng.random() < probability else [2, 1]
        teams = ({"players": lineup} for lineup in lineups)
        yield make_game(*teams, ranks=ranks, day=30 * index / game_count)


def compute_coverage(rater, skills):
    """Return the fraction of true `skills` in their 95% intervals, ignoring a common offset."""
    ratings = [rater.rating(player) for player in skills]
    errors = np.array([rating.rating for rating in ratings]) - list(skills.values())
    sigmas = np.array([rating.sigma for rating in ratings])
    return np.mean(np.abs(errors - errors.mean()) < 1.96 * sigmas)


@pytest.mark.parametrize("team_size", [1, 2, 5])
@pytest.mark.parametrize("spread", [100, 250])
def test_intervals_cover_true_skills(team_size, spread):
    rng, rater = random.Random(team_size), Rater()
    skills = {player: rng.gauss(0, spread) for player in range(500)}
    rater.add(generate_games(rng, skills, team_size, 12_000))
    rater.solve()
    assert 0.92 <= compute_coverage(rater, skills) <= 0.99


def test_intervals_cover_true_skills_with_skill_based_matchmaking():
    simulator, rater = LadderSimulator(1_500, seed=5), Rater()
    rater.add(simulator.generate_games(20_000))
    rater.solve()
    skills = {
        player: skill
        for player, skill in enumerate(simulator.get_true_skills())
        if simulator.game_counts[player]
    }
    assert 0.92 <= compute_coverage(rater, skills) <= 0.98


@pytest.mark.parametrize(
    ("random_teammate_count", "parties"),
    [(0, []), (3, [["a", "b"]]), (3, [])],
    ids=["as a team", "as a party", "undeclared"],
)
def test_games_measure_only_the_sum_of_a_fixed_duo(random_teammate_count, parties):
    rng, others, games = random.Random(6), [f"o{number}" for number in range(30)], []
    for _ in range(2_000):
        players = rng.sample(others, 2 + 2 * random_teammate_count)
        teammates, opponents = players[:random_teammate_count], players[random_teammate_count:]
        duo_team = {"players": ["a", "b", *teammates], "parties": parties}
        games.append(make_game(duo_team, {"players": opponents}, ranks=rng.sample([1, 2], 2)))
    rater = make_rater(games, game_drift=0)
    assert rater.rating("a").sigma == pytest.approx(FIXED_SETTINGS["spread"] / 2**0.5, rel=0.1)
    assert rater.rating("o1").sigma < 0.6 * rater.rating("a").sigma
