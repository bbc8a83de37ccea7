"""What statistics add to the ratings, and the properties that make them safe to send."""

from functools import cache

import numpy as np
import pytest

from hnstream import Rater
from hnstream.analysis.simulator import LadderSimulator
from hnstream.rating.reader_constants import compute_statistic_weights
from tests.support.populations import compute_rms, solve_with_default_settings
from tests.support.ratings import get_rating_values
from tests.support.shooter import Shooter, remove_team_fields, replace_statistics

SPECIAL_PLAYERS = range(4)
NEWCOMERS = range(80, 140)


def solve_with_and_without_statistics(games):
    plain_games = remove_team_fields(games, "stats", "roles")
    return solve_with_default_settings(games), solve_with_default_settings(plain_games)


def measure_edge(games):
    """Return ln 2 minus the log loss on the second half of `games`."""
    predictions, losses = Rater().predict_and_add(games), []
    for game, prediction in list(zip(games, predictions, strict=True))[len(games) // 2 :]:
        losses.append(-np.log(prediction.win[game["teams"][0]["rank"] - 1] / sum(prediction.win)))
    return np.log(2) - np.mean(losses)


@pytest.mark.parametrize("team_sizes", [(4, 4), (3, 4), (1, 1)])
def test_statistics_improve_the_ratings_of_a_small_ladder(team_sizes):
    shooter = Shooter(20 * sum(team_sizes))
    rater, plain_rater = solve_with_and_without_statistics(shooter.play_games(800, team_sizes))
    error, plain_error = (compute_rms(shooter.compute_errors(r)) for r in (rater, plain_rater))
    assert error < (0.7 if max(team_sizes) > 1 else 0.95) * plain_error
    weights = compute_statistic_weights(rater.pool)
    assert weights["deaths"] < 0 < weights["kills"]


def test_noise_earns_no_weight():
    shooter = Shooter()
    games = replace_statistics(
        shooter.play_games(2_000),
        lambda _: dict(zip("abcdefgh", shooter.rng.normal(size=(8, 4)).tolist(), strict=True)),
    )
    assert measure_edge(games) > 0.99 * measure_edge(remove_team_fields(games, "stats"))
    weights = compute_statistic_weights(solve_with_default_settings(games).pool)
    assert max(map(abs, weights.values())) < 5


def test_prediction_ignores_its_own_statistics_and_later_ones():
    games = Shooter(40).play_games(300)
    changed = games[:250] + replace_statistics(games[250:], lambda _: {"kills": [9, 0, 0, 1]})
    predictions, changed_predictions = (Rater().predict_and_add(g) for g in (games, changed))
    assert predictions[:251] == changed_predictions[:251]
    assert predictions[-1] != changed_predictions[-1]


@pytest.mark.parametrize("kill_factor", [1.5, 1_000])
def test_inflating_a_statistic_at_the_expense_of_the_team_gains_nothing(kill_factor):
    """The same players play the same games with the same luck, honestly and then selfishly."""
    ratings = []
    for is_selfish in False, True:
        shooter, games = Shooter(80), []
        if is_selfish:
            shooter.kill_factors[SPECIAL_PLAYERS] *= kill_factor
            shooter.skills[SPECIAL_PLAYERS] -= 50
        for seed in range(2_000):
            shooter.rng = np.random.default_rng(seed)
            games += shooter.play_games(1)
        values = get_rating_values(solve_with_default_settings(games))
        ratings.append(np.mean([values[str(player)] for player in SPECIAL_PLAYERS]))
    assert ratings[1] < ratings[0], ratings


def test_veterans_who_start_inflating_a_statistic_gain_nothing():
    """Two players triple their kills after about 200 games, and play about 100 more."""
    ratings = []
    for is_selfish in False, True:
        shooter, games = Shooter(40), []
        for index in range(1_500):
            if is_selfish and index == 1_000:
                shooter.kill_factors[:2] *= 3
                shooter.skills[:2] -= 50
            shooter.rng = np.random.default_rng([0, index])
            games += shooter.play_games(1)
        values = get_rating_values(solve_with_default_settings(games))
        ratings.append(np.mean([values["0"], values["1"]]))
    assert ratings[1] < ratings[0], ratings


@pytest.mark.parametrize("has_roles", [False, True])
@pytest.mark.parametrize("support_count", [4, 25])
def test_support_with_few_kills_and_many_wins_is_not_underrated(support_count, has_roles):
    shooter = Shooter(100)
    shooter.kill_factors[:support_count] *= 0.25
    shooter.skills[SPECIAL_PLAYERS] = 200
    if has_roles:
        shooter.roles = ["support"] * support_count + ["damage"] * (100 - support_count)
    raters = solve_with_and_without_statistics(shooter.play_games(2_000))
    error, plain_error = (shooter.compute_errors(r, SPECIAL_PLAYERS).mean() for r in raters)
    assert error > plain_error - 30


@pytest.mark.parametrize("has_roles", [False, True])
def test_supports_are_not_underrated_if_every_team_has_exactly_one(has_roles):
    shooter = Shooter()
    shooter.kill_factors[:40] *= 0.25
    if has_roles:
        shooter.roles = ["support"] * 40 + ["damage"] * 120
    games = []
    for _ in range(1_000):
        supports, others = shooter.rng.choice(40, 2, False), 40 + shooter.rng.choice(120, 6, False)
        games.append(shooter.play_game(np.c_[supports, others.reshape(2, 3)]))
    rater, plain_rater = solve_with_and_without_statistics(games)
    assert shooter.compute_errors(rater, range(40)).mean() > -30
    error, plain_error = (compute_rms(shooter.compute_errors(r)) for r in (rater, plain_rater))
    assert error < 0.8 * plain_error


@cache
def play_two_eras():
    """Return a shooter, its games before and after `NEWCOMERS` join, and a results-only rater."""
    shooter = Shooter(NEWCOMERS.stop)
    early, late = shooter.play_games(500, players=NEWCOMERS.start), shooter.play_games(1_200)
    plain_rater = solve_with_default_settings(remove_team_fields(early + late, "stats"))
    return shooter, early, late, plain_rater


def keep_statistics(*names):
    return lambda stats: {name: stats[name] for name in names}


def add_outliers(stats):
    rng = np.random.default_rng(stats["kills"])
    outliers = rng.choice([-1e300, 1e12, np.nan], 4)
    return {name: np.where(rng.random(4) < 0.02, outliers, row) for name, row in stats.items()}


STATISTIC_CHANGES = {
    "one appears": (keep_statistics("deaths"), dict),
    "all appear": (keep_statistics(), dict),
    "one disappears": (dict, keep_statistics("deaths", "assists")),
    "all disappear": (dict, keep_statistics()),
    "only noise remains": (
        lambda stats: stats | {"ping": np.random.default_rng(stats["kills"]).random(4)},
        lambda stats: {"ping": np.random.default_rng(stats["kills"]).random(4)},
    ),
    "renamed": (dict, lambda stats: {name.upper(): row for name, row in stats.items()}),
    "outliers": (add_outliers, add_outliers),
}


@pytest.mark.parametrize("change", STATISTIC_CHANGES)
def test_changing_statistics_do_no_lasting_harm(change):
    shooter, early, late, plain_rater = play_two_eras()
    convert_early, convert_late = STATISTIC_CHANGES[change]
    games = replace_statistics(early, convert_early) + replace_statistics(late, convert_late)
    raters = solve_with_default_settings(games), plain_rater
    errors, plain_errors = (shooter.compute_errors(r, range(NEWCOMERS.stop)) for r in raters)
    assert compute_rms(errors) < compute_rms(plain_errors)
    assert compute_rms(errors[NEWCOMERS]) < 1.15 * compute_rms(plain_errors[NEWCOMERS])


def test_change_of_unit_has_no_effect():
    games = Shooter(40).play_games(400)
    rescaled = games[:200] + replace_statistics(
        games[200:], lambda stats: stats | {"kills": [1e6 * kills for kills in stats["kills"]]}
    )
    ratings, expected = (
        get_rating_values(solve_with_default_settings(g)) for g in (rescaled, games)
    )
    assert ratings == pytest.approx(expected, abs=0.01)


def test_sigma_is_calibrated_for_newcomers_and_veterans():
    shooter = Shooter(460)
    rater = solve_with_default_settings(shooter.play_games(1_500, players=160))
    rater.add(shooter.play_games(200))  # About three games for each newcomer, and no solve.
    ratings = rater.ratings()
    for group in range(160), range(160, 460):
        players = [player for player in group if str(player) in ratings]
        sigmas = [ratings[str(player)].sigma for player in players]
        assert 0.75 < compute_rms(shooter.compute_errors(rater, players) / sigmas) < 1.2
    assert rater.rating("unknown").sigma == pytest.approx(shooter.skills.std(), rel=0.25)


def test_ratings_keep_their_scale_with_matchmaking_and_scores():
    simulator = LadderSimulator(600, has_statistics=True)
    ratings = solve_with_default_settings(simulator.generate_games(4_000)).ratings()
    values, sigmas = np.array([(rating.rating, rating.sigma) for rating in ratings.values()]).T
    skills = simulator.get_true_skills(np.array(list(map(int, ratings))))
    assert np.polyfit(values, skills, 1)[0] == pytest.approx(1, abs=0.2)
    errors = values - skills
    assert 0.75 < compute_rms((errors - errors.mean()) / sigmas) < 1.2


def test_points_and_change_keep_the_sign_of_the_result():
    shooter, rater, opposed_count = Shooter(80), Rater(placement_games=1), 0
    rater.add(shooter.play_games(300, players=40))
    for game in shooter.play_games(60):
        before = rater.ratings()
        rater.add(game)
        for team, result in zip(
            game["teams"], rater.get_results(game["id"] - 1)[0].teams, strict=True
        ):
            sign = 1 if team["rank"] == 1 else -1
            for entry in result.players:
                rating = rater.rating(entry.player)
                last_game = rating.last_game
                assert sign * last_game.change > 0
                assert sign * last_game.points_change > 0
                change = last_game.change + last_game.stats_change
                assert entry.rating_change == pytest.approx(change, abs=0.01)
                if entry.player in before and game["id"] < 320:  # The next solve is due later.
                    assert rating.rating - before[entry.player].rating == pytest.approx(
                        change, abs=0.01
                    )
                opposed_count += sign * change < 0
    assert opposed_count > 10
