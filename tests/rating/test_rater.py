import datetime
import random

import numpy as np
import pytest

from harness.games import DAY_SECONDS, START_TIME, make_game, make_team, simulate_games
from hnstream import BadMessage, Game, Rater, Team
from tests.support.factories import make_rater
from tests.support.ratings import assert_same_ratings, get_rating_values

SPRING_SEASON = {"op": "season", "name": "spring", "time": START_TIME + 20 * DAY_SECONDS}


def test_add_accepts_dicts_typed_messages_and_numpy_values():
    typed_game = Game(7, [Team([1], rank=1), Team(["2"], rank=2)], time="2024-01-01")
    teams = [{"players": np.array([1]), "rank": np.int64(1)}, {"players": (2,), "rank": 2}]
    dict_game = {"id": "7", "teams": teams, "time": datetime.date(2024, 1, 1)}
    rater = make_rater([typed_game, dict_game])
    assert rater.games == 1
    assert rater.rating(1) == rater.rating("1")
    assert rater.rating(1).rating > rater.rating(2).rating
    assert typed_game.teams[0].players == [1]


def test_add_names_the_invalid_message_and_accepts_the_valid_ones():
    rater = Rater()
    games = [make_game("a", "b"), make_game("a", "a", id="bad"), make_game("a", "c")]
    with pytest.raises(ValueError, match=r"game 'bad': a player appears twice.*message 1; 1 of 3"):
        rater.add(iter(games))
    assert rater.rating("a").games == 2


@pytest.mark.parametrize("value", ["text", 5, None, {"id": 1}, [[]], {"id": object()}])
def test_value_that_is_not_a_message_raises_bad_message(value):
    with pytest.raises(BadMessage):
        Rater().add(value)


@pytest.mark.parametrize(
    ("settings", "error_pattern"),
    [
        ({"model": "elo"}, "model"),
        ({"sprad": 1}, "sprad"),
        ({"spread": float("nan")}, "`spread` must be from"),
        ({"ridge": 4}, "the live model has no setting `ridge`"),
        ({"model": "paper", "ridge": 0}, "ridge"),
    ],
)
def test_invalid_setting_error_names_the_setting(settings, error_pattern):
    with pytest.raises(ValueError, match=error_pattern):
        Rater(**settings)


def test_rating_gain_increases_with_game_weight():
    gains = [
        get_rating_values(make_rater([make_game("a", "b", weight=weight)]))["a"] - 1500
        for weight in (0.5, 1, 2)
    ]
    assert 0 < gains[0] < gains[1] < gains[2]
    assert make_rater([make_game("a", "b", weight=0)]).ratings() == {}


def test_ratings_do_not_depend_on_the_unit_of_participant_weights():
    def rate_game(unit):
        teams = make_team("a b", weights=[unit, unit / 2]), make_team("c d", weights=[unit, unit])
        return make_rater([make_game(*teams)])

    assert_same_ratings(rate_game(1), rate_game(90), tolerance=0.01)


def test_ratings_do_not_depend_on_the_unit_of_scores():
    games = simulate_games(40, 1_500, team_size=2)
    unscaled = make_rater(games)
    for game in games:
        for team in game["teams"]:
            team["score"] *= 1_000
    assert_same_ratings(unscaled, make_rater(games), tolerance=15)


def test_highest_score_wins_unless_ranks_are_given():
    unranked = {"id": 1, "teams": [make_team("a", score=1), make_team("b", score=3)]}
    assert get_rating_values(make_rater([unranked]))["b"] > 1500
    ranked = make_game(make_team("a", score=68), make_team("b", score=72))
    assert get_rating_values(make_rater([ranked]))["a"] > 1500


def test_party_advantage_is_learned_and_excluded_from_ratings():
    rng, population, games = random.Random(1), [f"p{number}" for number in range(40)], []
    for index in range(1_500):
        players = rng.sample(population, 4)
        party_team = {"players": players[:2], "parties": [players[:2]]}
        ranks = [1, 2] if index % 10 < 7 else [2, 1]
        games.append(make_game(party_team, {"players": players[2:]}, ranks=ranks))
    rater, teams = make_rater(games), [["a", "b"], ["c", "d"]]
    assert rater.predict(teams, parties=[["a", "b"]]).win[0] == pytest.approx(0.7, abs=0.07)
    assert rater.predict(teams).quality == 1


def test_inactivity_lowers_predicted_strength_but_not_the_rating():
    rng, regulars, games = random.Random(2), [f"r{number}" for number in range(6)], []
    for day in range(600):
        games.append(make_game(*rng.sample(regulars, 2), day=day))
        # Each visitor plays 12 games every 150 days, and on returning tends to lose the first two.
        visitor = f"v{day % 150}"
        for index in range(12):
            has_won = rng.random() < (0.15 if day >= 150 and index < 2 else 0.5)
            ranks = [1, 2] if has_won else [2, 1]
            games.append(
                make_game(visitor, rng.choice(regulars), ranks=ranks, day=day + index / 99)
            )
    rater = make_rater(games)
    inactive_strength, active_strength = rater.predict([["v5"], ["v149"]]).strength
    inactive_offset = inactive_strength - rater.rating("v5").rating
    assert inactive_offset < active_strength - rater.rating("v149").rating - 50


def test_draw_probability_follows_the_draw_rate_of_each_mode():
    rng, population, rater = random.Random(3), [f"p{number}" for number in range(20)], Rater()
    for index in range(1_500):
        mode = "chess" if index % 2 else "tennis"
        is_draw = mode == "chess" and rng.random() < 0.4
        ranks = [1, 1] if is_draw else [1, 2]
        rater.add(make_game(*rng.sample(population, 2), ranks=ranks, mode=mode))
    assert rater.predict([["p1"], ["p2"]], mode="chess").draw == pytest.approx(0.4, abs=0.05)
    assert rater.predict([["p1"], ["p2"]], mode="tennis").draw < 0.02


def test_season_increases_sigma_starts_a_new_leaderboard_and_keeps_the_final_one():
    rater = make_rater([make_game("a", "b", day=day, mode="duel") for day in range(10)])
    old_sigma, old_entries = rater.rating("a").sigma, rater.leaderboard()
    assert [entry.player for entry in old_entries] == ["a", "b"]
    rater.add(SPRING_SEASON)
    assert rater.rating("a").sigma > old_sigma + 5
    assert rater.leaderboard() == []

    rater.add(make_game("b", "a", day=day) for day in range(21, 51))
    assert [(entry.player, entry.games) for entry in rater.leaderboard()] == [("b", 30), ("a", 30)]
    final_scores = [entry.score for entry in rater.leaderboard(season="(before)")]
    assert final_scores == pytest.approx([entry.score for entry in old_entries], abs=0.02)
    assert len(rater.leaderboard(season="(before)", mode="duel")) == 2
    with pytest.raises(ValueError, match="no leaderboard for a season named 'winter'"):
        rater.leaderboard(season="winter")


def test_void_updates_the_leaderboard_of_an_ended_season():
    games = [make_game("a", "b", day=day) for day in range(6)]
    rater = make_rater([*games, SPRING_SEASON])
    assert rater.leaderboard(season="(before)")[0].games == 6
    rater.add({"op": "void", "id": games[0]["id"]})
    assert rater.leaderboard(season="(before)")[0].games == 5


def test_ban_removes_a_player_from_the_leaderboard_and_changes_no_rating():
    rater = make_rater([make_game("a", "b") for _ in range(5)])
    previous_ratings = rater.ratings()
    rater.add({"op": "ban", "player": "a"})
    assert [(entry.rank, entry.player) for entry in rater.leaderboard()] == [(1, "b")]
    assert rater.ratings() == previous_ratings
    rater.add({"op": "unban", "player": "a"})
    assert len(rater.leaderboard()) == 2


def test_games_of_an_erased_player_still_rate_their_opponents():
    games = [make_game("a", "b", day=0), make_game("a", "c", day=1)]
    rater = make_rater([games[0], {"op": "erase", "player": "a"}])
    rater.add(games)
    rater.solve()
    assert rater.rating("a").games == 0
    expected = get_rating_values(make_rater(games))
    del expected["a"]
    assert get_rating_values(rater) == pytest.approx(expected, abs=0.02)


def test_predict_and_add_matches_calling_predict_before_each_add():
    games, batched, sequential = simulate_games(60, 120), Rater(), Rater()
    batched.add(games[:10])
    sequential.add(games[:10])
    predictions, new_games = batched.predict_and_add(games[5:]), games[10:]
    assert [prediction.id for prediction in predictions] == [str(game["id"]) for game in new_games]
    for game, prediction in zip(new_games, predictions, strict=True):
        lineups = [team["players"] for team in game["teams"]]
        parties = [party for team in game["teams"] for party in team.get("parties", ())]
        # `predict` is as of the latest game, which is some hours before this game's time.
        expected = sequential.predict(lineups, parties=parties)
        assert prediction.win == pytest.approx(expected.win, abs=0.005)
        sequential.add(game)
    assert batched.ratings() == sequential.ratings()


def test_predict_and_add_error_has_the_predictions_for_the_valid_games():
    games = [make_game("a", "b", id=1), make_game("a", "a"), make_game("a", "c", id=3)]
    with pytest.raises(BadMessage, match="appears twice") as raised:
        Rater().predict_and_add(games)
    assert [prediction.id for prediction in raised.value.predictions] == ["1", "3"]


def test_leaderboard_entry_matches_the_current_rating():
    games = [make_game("ann", "bo", day=0, mode="ctf") for _ in range(6)]
    rater = make_rater([*games, make_game("c", "d", day=20)])
    for mode in None, "ctf":
        entry, ann = rater.leaderboard(mode=mode)[0], rater.rating("ann", mode)
        assert (entry.rating, entry.sigma, entry.games) == (ann.rating, ann.sigma, ann.games)
