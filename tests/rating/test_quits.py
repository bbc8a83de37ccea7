"""A quitter pays for a loss, and nobody outside the game pays for the quitter."""

import csv
import io
import random
from statistics import fmean

import pytest

from harness.cli import run_hnstream
from harness.games import make_game, make_team
from tests.support.factories import make_rater
from tests.support.populations import (
    AFTER_HISTORY_DAY,
    CASES_DIRECTORY,
    Population,
    compute_rating_changes,
)
from tests.support.ratings import get_rating_values

online_and_solved = pytest.mark.parametrize("solve", [False, True], ids=["online", "solved"])


def rate_lines(lines):
    output = run_hnstream("rate", "-", "--format=csv", input="\n".join(lines)).stdout
    return {row["player"]: float(row["rating"]) for row in csv.DictReader(io.StringIO(output))}


def test_race_in_which_most_players_quit():
    lines = (CASES_DIRECTORY / "quit-after.csv").read_text().splitlines()
    before, after = rate_lines(lines[:-8]), rate_lines(lines)
    assert after["ann"] > before["ann"]
    assert fmean(after.values()) == pytest.approx(fmean(before.values()), abs=5)

    finishers = [player for player in before if player != "cy"]
    last_place = [f"21,2026-05-21,{p},{rank},no" for rank, p in enumerate([*finishers, "cy"], 1)]
    assert after["cy"] <= rate_lines(lines[:-8] + last_place)["cy"]


@pytest.mark.parametrize("quitter_weight", [1, 0.2])
@pytest.mark.parametrize("game_count", [60, 400])
def test_mass_quit_does_not_move_absent_players(game_count, quitter_weight):
    population = Population(40)
    history = population.play_games(game_count, [1] * 8)
    winner, runner_up, *quitters = players = population.players[:8]
    teams = [make_team(player, quit=[player], weights=[quitter_weight]) for player in quitters]
    race = make_game(winner, runner_up, *teams, ranks=[1, 2] + [3] * 6, day=AFTER_HISTORY_DAY)
    before, after = make_rater(history), make_rater([*history, race])
    assert after.rating(winner).rating > before.rating(winner).rating
    assert abs(compute_rating_changes(before, after, players)).max() < 5


@online_and_solved
@pytest.mark.parametrize("weight", [1, 0.3, 0])
@pytest.mark.parametrize("ranks", [[2, 1], [1, 2]], ids=["team lost", "team won"])
@pytest.mark.parametrize("game_count", [0, 600])
def test_quitting_costs_a_little_more_than_a_loss(game_count, ranks, weight, solve):
    population = Population(200)
    history, (own_team, opponents) = (
        population.play_games(game_count, [5, 5]),
        population.sample_teams([5, 5]),
    )
    quitter = own_team[0]

    def measure_rating_drop(ranks, **fields):
        rater = make_rater(history)
        before = get_rating_values(rater)
        teams = {"players": own_team, **fields}, {"players": opponents}
        rater.add(make_game(*teams, ranks=ranks, day=AFTER_HISTORY_DAY))
        if solve:
            rater.solve()
        drops = {p: before.get(p, 1500) - rating for p, rating in get_rating_values(rater).items()}
        # A game also moves the experience terms, which change every player's rating.
        absent_drops = [drops[player] for player in drops.keys() - {*own_team, *opponents}]
        return drops[quitter] - fmean(absent_drops or [0])

    quit_drop = measure_rating_drop(ranks, quit=[quitter], weights=[weight, 1, 1, 1, 1])
    assert 1 <= quit_drop / measure_rating_drop([2, 1]) < 1.3


def test_teammates_of_a_quitter_lose_less_than_a_full_team():
    full_game = make_game("x y w", "a b c")
    quit_game = make_game("x y w", make_team("a b c", weights=[0.01, 1, 1], quit=["a"]))
    assert (
        make_rater([full_game]).rating("b").rating
        < make_rater([quit_game]).rating("b").rating
        < 1500
    )


def test_quitting_a_losing_game_at_once_does_not_escape_the_loss():
    games = [make_game("x y", make_team("a b", weights=[0, 1], quit=["a"])) for _ in range(300)]
    assert 500 < make_rater(games).rating("a").rating < 1000


@pytest.mark.parametrize("quitter_count", [1, 4])
def test_friends_who_always_quit_give_a_bounded_boost(quitter_count):
    population, rng = Population(300), random.Random(1)
    friends = [f"friend{index}" for index in range(quitter_count)]
    history, games = population.play_games(1_500, [5, 5]), []
    for _ in range(300):
        teammates, opponents = population.sample_teams([4 - quitter_count, 5])
        teams = {"players": ["booster", *friends, *teammates]}, {"players": opponents}
        games.append(make_game(*teams, ranks=rng.sample([1, 2], 2), day=AFTER_HISTORY_DAY))
    honest_rating = get_rating_values(make_rater(history + games))["booster"]
    for game in games:
        game["teams"][0]["quit"] = friends
    assert get_rating_values(make_rater(history + games))["booster"] - honest_rating < 60
