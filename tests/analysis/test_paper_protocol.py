"""The paper's experimental protocol and its reference systems."""

import numpy as np
import pytest
import trueskill

from harness.games import make_game, simulate_games
from hnstream.analysis.paper_protocol import PAPER_SYSTEMS, compute_error_rate, run_paper_protocol
from hnstream.analysis.paper_reference_systems import compute_elo_ratings, compute_trueskill_means
from tests.support.factories import make_rater, make_weighted_games


def make_paper_pool(games):
    return make_rater(games, model="paper").pool


def rate_with_trueskill_package(games):
    """Return each player's mean by id, at the paper's settings."""
    system = trueskill.TrueSkill(mu=25, sigma=25 / 3, beta=12.5, tau=0.25)
    ratings = {}
    for game in games:
        teams = game["teams"]
        full_weight = max(1, *(weight for team in teams for weight in team["weights"]))
        team_ratings = [
            {player: ratings.get(player, system.create_rating()) for player in team["players"]}
            for team in teams
        ]
        weights = {
            (team_index, player): weight / full_weight
            for team_index, team in enumerate(teams)
            for player, weight in zip(team["players"], team["weights"], strict=True)
        }
        for updated in system.rate(team_ratings, [team["rank"] for team in teams], weights):
            ratings |= updated
    return {player: rating.mu for player, rating in ratings.items()}


def test_trueskill_kernel_matches_the_package():
    games = make_weighted_games(5, uneven=True)
    pool = make_paper_pool(games)
    players, means = pool.ledger.players, compute_trueskill_means(pool.create_history_snapshot())
    means_by_id = dict(zip(players.stored_ids, means, strict=True))
    assert means_by_id == pytest.approx(rate_with_trueskill_package(games), abs=1e-3)


def test_elo_delta_is_the_mean_over_all_opponents():
    pool = make_paper_pool([make_game("a", "b"), make_game("c", "a d", ranks=[1, 1])])
    draw_delta = 32 * (0.5 - 1 / (1 + 10 ** (16 / 400)))
    expected = [1516 - draw_delta, 1484, 1500 + draw_delta / 2, 1500]
    assert compute_elo_ratings(pool.create_history_snapshot()) == pytest.approx(expected)


def test_error_rate_counts_an_actual_or_predicted_draw_as_half_a_win():
    games = [
        make_game("a", "b"),
        make_game("b", "a"),
        make_game("a", "b", ranks=[1, 1]),
        make_game("b", "c"),
    ]
    pool, skills = make_paper_pool(games), np.array([2.0, 1.0, 1.0])
    error_rates = [compute_error_rate(pool, skills, np.array([index])) for index in range(4)]
    assert error_rates == [0, 1, 0.5, 0.5]


@pytest.mark.parametrize("train_system", PAPER_SYSTEMS.values(), ids=PAPER_SYSTEMS)
def test_skills_do_not_depend_on_the_results_of_test_games(train_system):
    games = make_weighted_games(6, uneven=True, game_count=60)
    training_mask = np.arange(60) % 2 == 0
    original_skills = train_system(make_paper_pool(games), training_mask)
    for test_game in games[1::2]:
        for team in test_game["teams"]:
            team["rank"] *= -1
    assert train_system(make_paper_pool(games), training_mask) == pytest.approx(original_skills)
    assert train_system(make_paper_pool(games), ~training_mask) != pytest.approx(original_skills)


def test_error_rate_falls_as_the_training_fraction_grows():
    rng, true_skills = np.random.default_rng(0), np.linspace(-2, 2, 40)
    lobbies = [rng.permutation(40)[:4].reshape(2, 2) for _ in range(600)]
    games = []
    for lobby in lobbies:
        finishing_order = np.argsort(rng.normal(-true_skills[lobby].sum(axis=1)))
        teams = [{"players": players} for players in lobby[finishing_order].tolist()]
        games.append(make_game(*teams))
    summaries = dict(run_paper_protocol(make_paper_pool(games)))
    assert list(summaries) == [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
    for name in PAPER_SYSTEMS:
        assert summaries[0.8][name].mean + 0.05 < summaries[0.1][name].mean < 0.45, name


@pytest.mark.parametrize(
    ("games", "expected_message"),
    [(simulate_games(30, 20, team_count=3), "20 games have more"), ([], "at least 10 games")],
)
def test_protocol_rejects_more_than_two_teams_or_too_few_games(games, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        next(run_paper_protocol(make_paper_pool(games)))
