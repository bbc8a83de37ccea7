"""What one game does to points."""

import random
from statistics import correlation, fmean

import pytest

from harness.games import make_game
from hnstream import Rater
from tests.support.factories import make_mixed_games, make_rater
from tests.support.results import list_entries, sum_points


def get_changes(result):
    return {entry.player: entry.points_change for team in result.teams for entry in team.players}


def make_ladder_games(seed, game_count, player_count=120):
    """Return two-a-side games whose winners follow from hidden skills."""
    rng = random.Random(seed)
    skills = {f"p{number}": rng.gauss(0, 1) for number in range(player_count)}
    games = []
    for _ in range(game_count):
        players = rng.sample(list(skills), 4)
        lead = sum(map(skills.get, players[:2])) - sum(map(skills.get, players[2:]))
        ranks = [1, 2] if lead + rng.gauss(0, 2.5) > 0 else [2, 1]
        games.append(make_game(" ".join(players[:2]), " ".join(players[2:]), ranks=ranks))
    return games


def test_even_game_between_newcomers_is_recorded_whole():
    game = make_game("ann", "bo") | {"id": "g1", "time": "2026-01-08T12:00:00Z", "mode": "ctf"}
    rater = make_rater([game], solve=False, placement_games=1)
    [result] = rater.get_results()
    assert (result.sequence, result.type, result.game, result.revision) == (1, "rated", "g1", 0)
    assert (result.time, result.mode) == ("2026-01-08T12:00:00Z", "ctf")
    assert [team.rank for team in result.teams] == [1, 2]
    assert result.teams[0].win == result.teams[1].win == pytest.approx(0.5, abs=0.05)
    [ann], [bo] = (team.players for team in result.teams)
    assert 20 <= ann.points_change == -bo.points_change <= 30
    assert (ann.points, bo.points) == (1500 + ann.points_change, 1500 + bo.points_change)
    assert ann.rating == pytest.approx(rater.rating("ann").rating, abs=0.5)
    assert ann.rating_change == pytest.approx(rater.rating("ann").last_game.change, abs=0.01)
    assert rater.get_results(after=1) == []


def test_points_appear_with_the_last_placement_game_near_the_rating():
    rater = make_rater([make_game("ann", f"p{number}") for number in range(6)], solve=False)
    entries = list_entries(rater.get_results(), "ann")
    assert [(entry.points, entry.points_change) for entry in entries[:4]] == [(None, None)] * 4
    assert entries[4].rating > 1600
    assert entries[4].points == pytest.approx(entries[4].rating, abs=30)
    assert entries[5].points == entries[4].points + entries[5].points_change


def test_ranks_come_from_scores_if_there_are_none():
    teams = [{"players": [f"p{index}"], "score": score} for index, score in enumerate([3, 9, 3, 1])]
    rater = make_rater([make_game("a", "b"), {"id": "scored", "teams": teams}], solve=False)
    assert [team.rank for team in rater.get_results()[1].teams] == [2, 1, 2, 4]


@pytest.mark.parametrize("model", ["live", "paper"])
@pytest.mark.parametrize("seed", range(3))
def test_winners_gain_and_losers_and_quitters_lose(seed, model):
    games = make_mixed_games(seed, game_count=100)
    rater = make_rater(games, solve=False, model=model, placement_games=0)
    results, checked_count = rater.get_results(), 0
    for game, result in zip(games, results, strict=True):
        ranks = [team["rank"] for team in game["teams"]]
        for team, team_result in zip(game["teams"], result.teams, strict=True):
            sign = (team["rank"] == min(ranks)) - (team["rank"] == max(ranks))
            weights = team.get("weights", [1] * 3)
            for entry, weight in zip(team_result.players, weights, strict=False):
                changes = [entry.points_change, entry.main_points_change][: 1 + bool(result.mode)]
                if not game.get("weight", 1) or not (weight or entry.quit):
                    assert not any(changes)
                elif weight and (entry.quit or sign):
                    assert all(change * (-1 if entry.quit else sign) > 0 for change in changes)
                    checked_count += 1
    assert checked_count > 200
    assert sum_points(results)


def test_certain_win_still_gains():
    seeds = [
        {"op": "seed", "player": "ann", "rating": 3000, "sigma": 5, "points": 9000},
        {"op": "seed", "player": "bo", "rating": 500, "sigma": 5, "points": -9000},
    ]
    rater = make_rater([*seeds, make_game("ann", "bo")], solve=False)
    assert get_changes(rater.get_results()[-1]) == {"ann": 1, "bo": -1}


@pytest.mark.parametrize("ranks", [[1, 2], [2, 1], [1, 1]])
@pytest.mark.parametrize("weight", [0, 0.2, 1])
def test_quitting_costs_more_than_staying_and_losing(ranks, weight):
    # The quitter's points are far below their rating, and their teammate's far above.
    seeds = [
        {"op": "seed", "player": player, "rating": 1500, "points": points}
        for player, points in {"ann": 900, "cy": 2100, "bo": 1500, "di": 1500}.items()
    ]
    quitting = {"players": ["ann", "cy"], "quit": ["ann"], "weights": [weight, 1]}
    games = make_game(quitting, "bo di", ranks=ranks), make_game("bo di", "ann cy")
    quit, stayed = (get_changes(make_rater([*seeds, game]).get_results()[-1]) for game in games)
    assert quit["ann"] < stayed["ann"] < 0
    assert quit["ann"] < quit["cy"]


def test_game_changes_only_its_own_mode_and_players():
    rater = make_rater(make_mixed_games(4), placement_games=1)
    before = sum_points(rater.get_results())
    rater.add(make_game("p1", "p2") | {"mode": "ctf"})
    rater.solve()
    after = sum_points(rater.get_results())
    changed = {key for key in after if after[key] != before[key]}
    assert changed == {("p1", "ctf"), ("p2", "ctf"), ("p1", None), ("p2", None)}


def test_points_follow_ratings_in_steps_that_players_expect():
    rater = Rater()
    rater.add(make_ladder_games(seed=1, game_count=4_000))
    results, ratings = rater.get_results(), rater.ratings()
    totals = sum_points(results)
    points = [totals[player, None] for player in ratings]
    values = [rating.rating for rating in ratings.values()]
    assert correlation(points, values) > 0.97
    assert fmean(points) == pytest.approx(fmean(values), abs=5)
    even_games = [result for result in results if abs(result.teams[0].win - 0.5) < 0.01]
    sizes = [abs(change) for game in even_games for change in get_changes(game).values() if change]
    assert len(sizes) > 100
    assert min(sizes) >= 10
    assert max(sizes) <= 30


def test_result_does_not_change_after_solves_and_voids():
    games = make_ladder_games(seed=2, game_count=400)
    rater = make_rater(games[:200], solve=False)
    published = rater.get_results()
    rater.add([*games[200:], *({"op": "void", "id": game["id"]} for game in games[:50])])
    rater.solve()
    assert rater.get_results()[:200] == published


def test_erasure_anonymises_results():
    rater = make_rater([make_game("ann", "bo"), {"op": "erase", "player": "ann"}])
    assert list(get_changes(rater.get_results()[0])) == ["erased:0", "bo"]
