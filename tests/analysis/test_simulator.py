"""The ladder simulator's determinism, validity and statistical properties."""

import numpy as np
import pytest

from harness.games import simulate_games
from hnstream.analysis.simulator import LadderSimulator
from hnstream.messages.decoding import convert_message


def test_seed_determines_the_games():
    games = simulate_games(50, 100, seed=1)
    assert simulate_games(50, 100, seed=1) == games
    assert simulate_games(50, 100, seed=2) != games


@pytest.mark.parametrize(
    ("player_count", "team_size", "team_count"), [(2, 1, 2), (10, 5, 2), (11, 2, 5), (70, 1, 64)]
)
def test_games_are_valid_near_the_minimum_player_count(player_count, team_size, team_count):
    simulator = LadderSimulator(player_count, team_size=team_size, team_count=team_count)
    games = [convert_message(game) for game in simulator.generate_games(200)]
    shapes = {(len(game.teams), len(game.teams[0].players)) for game in games}
    assert shapes == {(team_count, team_size)}
    assert len(games) == 200


def test_population_has_skewed_activity_learning_duos_and_matchmaking():
    simulator = LadderSimulator(2_000, seed=1)
    initial_skills = simulator.get_true_skills()
    games = list(simulator.generate_games(30_000))
    game_counts, skills = simulator.game_counts, simulator.get_true_skills()

    assert np.percentile(game_counts, 95) > 20 * np.percentile(game_counts, 10)
    assert (skills - initial_skills)[game_counts > 100].mean() > 100
    duo_fraction = np.mean([bool(game.teams[0].parties) for game in games])
    assert duo_fraction == pytest.approx(0.25, abs=0.02)
    highest_early_player = max(max(game.teams[0].players) for game in games[:100])
    assert highest_early_player < 1_010

    recent_games = games[-3_000:]
    lobby_skills = skills[
        np.array([[team.players for team in game.teams] for game in recent_games])
    ]
    within_lobby_sigma = lobby_skills.reshape(-1, 10).std(axis=1, ddof=1).mean()
    assert within_lobby_sigma < 0.8 * lobby_skills.std()
    stronger_teams = lobby_skills.sum(axis=2).argmax(axis=1)
    stronger_team_won = [
        game.teams[team].rank == 1 for game, team in zip(recent_games, stronger_teams, strict=True)
    ]
    assert 0.55 < np.mean(stronger_team_won) < 0.75


def test_statistics_change_nothing_else():
    games = simulate_games(50, 100, has_statistics=True)
    statistic_counts = {len(team.pop("stats")) for game in games for team in game["teams"]}
    assert statistic_counts == {8}
    assert games == simulate_games(50, 100)


@pytest.mark.parametrize(("team_size", "team_count"), [(1, 2), (2, 3), (5, 2)])
def test_bots_replace_players_in_valid_games(team_size, team_count):
    features = {"has_statistics": True, "has_roles": True, "has_bots": True}
    simulator = LadderSimulator(20, 0, team_size, team_count, **features)
    teams = [*convert_message(game).teams for game in simulator.generate_games(300)]
    assert {len(team.players) + len(team.bots or ()) for team in teams} == {team_size}
    assert {*(team.bots or ()) for team in teams} == {"easy", "hard"}
    assert simulator.game_counts.sum() == sum(len(team.players) for team in teams)
    for team in teams:
        assert len(team.roles or ()) == len(team.players)
        assert not team.players or len(team.stats["kills"]) == len(team.players)
