"""A pool's refits recover the parameters that generated its games."""

import math
import random
from itertools import chain, pairwise

import numpy as np
import pytest

from harness.games import make_game, simulate_games
from harness.settings import FIXED_SETTINGS
from hnstream import Rater
from hnstream.messages.times import parse_time
from hnstream.model.solve import EXACT_TOLERANCE_POINTS, solve_history
from hnstream.model.tuning import fit_settings
from hnstream.rating.rating_rows import read_all_rating_rows
from tests.support.factories import make_rater
from tests.support.populations import (
    compute_rating_changes,
    read_duels,
    solve_with_default_settings,
)
from tests.support.reference import compute_win_probability


def generate_duels(spread, daily_drift, day_count, game_count=12_000, seed=0):
    """Yield duels among 300 players whose skills follow Gaussian random walks."""
    rng = random.Random(seed)
    skills, last_days = [rng.gauss(0, spread) for _ in range(300)], [0] * 300
    for index in range(game_count):
        day, pair = day_count * index / game_count, rng.sample(range(300), 2)
        for player in pair:
            skills[player] += rng.gauss(0, daily_drift * math.sqrt(day - last_days[player]))
            last_days[player] = day
        has_won = rng.random() < compute_win_probability(skills[pair[0]] - skills[pair[1]])
        yield make_game(*map(str, pair), ranks=[1, 2] if has_won else [2, 1], day=day - day_count)


def compute_fitted_settings(games, **fixed_settings):
    rater = Rater(**fixed_settings)
    rater.add(games)
    return rater.settings


@pytest.mark.parametrize("spread", [60, 300])
def test_spread_is_recovered(spread):
    settings = compute_fitted_settings(generate_duels(spread, 0, 30))
    assert settings["spread"] == pytest.approx(spread, rel=0.3)


@pytest.mark.parametrize("day_count", [3, 300, 30_000])
def test_total_drift_is_recovered_on_any_time_scale(day_count):
    """Each player has about 80 games, and drifts by 300 points over the whole history."""
    total_drifts = []
    for seed in range(3):
        games = generate_duels(150, 300 / math.sqrt(day_count), day_count, seed=seed)
        settings = compute_fitted_settings(games)
        variance = settings["daily_drift"] ** 2 * day_count + settings["game_drift"] ** 2 * 80
        total_drifts.append(math.sqrt(variance))
    assert np.mean(total_drifts) == pytest.approx(300, rel=0.25)


def test_fixed_setting_is_unchanged_while_the_others_are_fitted():
    games = generate_duels(300, 0, 30, game_count=4_000)
    settings = compute_fitted_settings(games, game_drift=1.25)
    assert settings["game_drift"] == 1.25
    assert settings["spread"] > FIXED_SETTINGS["spread"]


def test_refit_returns_optimal_settings_unchanged():
    spread, daily_drift = FIXED_SETTINGS["spread"], FIXED_SETTINGS["daily_drift"]
    pool = make_rater(generate_duels(spread, daily_drift, 200, game_count=2_000), solve=False).pool
    snapshot = pool.create_history_snapshot()
    optimal = fit_settings(snapshot, pool.settings, (), round_count=10, max_rating_shift=math.inf)
    assert fit_settings(snapshot, optimal, (), round_count=10) is optimal


def test_refit_limits_the_rating_shift_when_settings_are_far_from_optimal():
    pool = make_rater(generate_duels(500, 0, 30), solve=False).pool
    snapshot = pool.create_history_snapshot()

    def solve_rating_rows(settings):
        solution = solve_history(snapshot, settings, EXACT_TOLERANCE_POINTS)
        return read_all_rating_rows(solution.skills.graph)

    def measure_rating_shift(**options):
        """Return the root mean square change of the ratings after a refit, in sigmas."""
        fitted = fit_settings(snapshot, pool.settings, (), round_count=3, **options)
        before, after = solve_rating_rows(pool.settings), solve_rating_rows(fitted)
        return np.sqrt(np.mean(((after["rating"] - before["rating"]) / before["sigma"]) ** 2))

    assert 0 < measure_rating_shift() < 0.5 < measure_rating_shift(max_rating_shift=math.inf)


def test_margin_setting_falls_when_scores_are_noise():
    rng, games = random.Random(1), simulate_games(200, 8_000, team_size=1)
    informative_margin = compute_fitted_settings(games)["margin"]
    for game in games:
        for team in game["teams"]:
            team["score"] = rng.lognormvariate(0, 2)
    assert compute_fitted_settings(games)["margin"] < 0.7 < 1.4 < informative_margin


@pytest.mark.parametrize(("elimination_rate", "expected_podium"), [(0, 1), (0.3, 1.75)])
def test_podium_setting_rises_when_bottom_ranks_are_random(elimination_rate, expected_podium):
    rng = random.Random(2)
    skills, games = [rng.gauss(0, 1.5) for _ in range(400)], []
    for _ in range(600):
        players = rng.sample(range(400), 20)
        performances = {player: skills[player] + rng.gauss(0, 1) for player in players}
        for player in players:
            if rng.random() < elimination_rate:
                performances[player] = -99 - rng.random()
        games.append(make_game(*map(str, sorted(players, key=performances.get, reverse=True))))
    assert compute_fitted_settings(games)["podium"] == pytest.approx(expected_podium, abs=0.26)


@pytest.mark.parametrize("delay_seconds", [0, 5, 3_600])
def test_listing_every_game_twice_changes_ratings_little(delay_seconds):
    games = read_duels("once.csv")
    copies = [
        game | {"id": f"{game['id']}-copy", "time": parse_time(game["time"]) + delay_seconds}
        for game in games
    ]
    once = solve_with_default_settings(games)
    twice = solve_with_default_settings(chain.from_iterable(zip(games, copies, strict=True)))
    assert abs(compute_rating_changes(once, twice)).max() < 40
    assert twice.settings["daily_drift"] < 3 * once.settings["daily_drift"]


def test_no_single_game_lowers_its_winner_or_moves_a_bystander_at_a_refit():
    games = read_duels("refit-after.csv")
    raters = [solve_with_default_settings(games[:count]) for count in range(120, len(games) + 1)]
    assert raters[0].settings != raters[-1].settings
    for game, (before, after) in zip(games[120:], pairwise(raters), strict=True):
        winner, loser = (team["players"][0] for team in game["teams"])
        assert after.rating(winner).rating > before.rating(winner).rating
        assert abs(compute_rating_changes(before, after, [winner, loser])).max() < 10
