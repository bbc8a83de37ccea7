"""Invariants that hold for any history."""

import copy
import json
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.games import DAY_SECONDS, START_TIME, make_game, make_team, simulate_games
from harness.settings import FIXED_SETTINGS
from hnstream import Rater
from hnstream.messages import limits
from tests.support.factories import make_mixed_games, make_rater
from tests.support.ratings import assert_same_ratings, get_rating_values

seeds = st.integers(0, 10**6)
models = st.sampled_from(["live", "paper"])


def shuffle_teams_and_players(games, rng):
    """Return a copy of `games`, which stay in their order."""
    games = copy.deepcopy(games)
    for game in games:
        rng.shuffle(game["teams"])
        for team in game["teams"]:
            order = rng.sample(range(len(team["players"])), len(team["players"]))
            for field in {"players", "weights"} & team.keys():
                team[field] = [team[field][index] for index in order]
    return games


@given(seeds, models, st.booleans())
def test_ratings_do_not_depend_on_team_or_player_order(seed, model, solve):
    games = make_mixed_games(seed)
    shuffled = shuffle_teams_and_players(games, random.Random(seed))
    assert_same_ratings(
        make_rater(games, solve, model=model), make_rater(shuffled, solve, model=model), 0.02
    )


@given(seeds)
def test_ratings_do_not_depend_on_ids_or_labels(seed):
    games = make_mixed_games(seed)
    text = json.dumps(games).replace('"p1', '"\\u00e9{:}').replace("ctf", "z").replace("red", "q")
    renamed = get_rating_values(make_rater(json.loads(text.replace('"id": "m', '"id": "other'))))
    restored = {player.replace("é{:}", "p1"): rating for player, rating in renamed.items()}
    assert restored == pytest.approx(get_rating_values(make_rater(games)), abs=1e-6)


@given(seeds, models)
def test_solved_ratings_do_not_depend_on_arrival_order(seed, model):
    season = {"op": "season", "name": "two", "time": START_TIME + 90 * DAY_SECONDS}
    messages = [*make_mixed_games(seed), season]
    shuffled = random.Random(seed).sample(messages, len(messages))
    assert_same_ratings(
        make_rater(messages, model=model), make_rater(shuffled, model=model), tolerance=0.05
    )


@given(seeds, models)
def test_voids_and_corrections_give_the_ratings_of_the_active_games_alone(seed, model):
    rng, games = random.Random(seed), make_mixed_games(seed)
    voided, corrected, unvoided = rng.sample(games, 3)
    correction = {**rng.choice(games), "id": corrected["id"], "revision": 1}
    rater = make_rater(games, model=model)
    rater.add([{"op": "void", "id": game["id"]} for game in (voided, unvoided)])
    rater.add([correction, corrected, {"op": "unvoid", "id": unvoided["id"]}])
    active_games = [correction, *(game for game in games if game not in (voided, corrected))]
    assert_same_ratings(rater, make_rater(active_games, model=model), tolerance=0.05)
    assert rater.games == len(games) - 1


@given(seeds, models)
def test_rating_delta_has_the_sign_of_the_result(seed, model):
    rater = make_rater([], model=model)
    for game in make_mixed_games(seed, game_count=25):
        players = [player for team in game["teams"] for player in team["players"]]
        _, previous_ratings = rater.read_stored_ratings(players)
        newcomer = rater.rating("unseen")
        rater.add(game)
        ranks = [team["rank"] for team in game["teams"]]
        for team in game["teams"]:
            sign = (team["rank"] == min(ranks)) - (team["rank"] == max(ranks))
            weights = team.get("weights", [1] * len(team["players"]))
            for player, weight in zip(team["players"], weights, strict=True):
                is_penalised = model == "live" and player in team.get("quit", [])
                if game.get("weight", 1) and (weight or is_penalised):
                    current = rater.rating(player)
                    delta = current.rating - (previous_ratings[player] or newcomer).rating
                    assert current.last_game.change == pytest.approx(delta, abs=1e-3)
                    assert (-1 if is_penalised else sign) * current.last_game.change >= 0


extreme_values = st.fixed_dictionaries(
    {
        "game_weight": st.sampled_from([0, 1e-30, 1, limits.MAX_GAME_WEIGHT]),
        "time": st.sampled_from(["1000-01-02", 0, START_TIME, START_TIME + 1e-4]),
        "score": st.sampled_from([-limits.MAX_SCORE, 0, 5e-324, limits.MAX_SCORE]),
        "participant_weight": st.sampled_from([1e-9, 1, limits.MAX_PARTICIPANT_WEIGHT]),
        "team_size": st.sampled_from([1, 2, 300]),
        "rank": st.sampled_from([-limits.MAX_RANK, 1, 2]),
        "has_quitter": st.booleans(),
    }
)


def make_extreme_game(game_weight, time, score, participant_weight, team_size, rank, has_quitter):
    team = {
        "players": [f"p{index}" for index in range(team_size)],
        "score": score,
        "weights": [participant_weight] * team_size,
        "quit": ["p0"] * has_quitter,
    }
    return make_game(team, make_team("x", score=0), ranks=[rank, 1], weight=game_weight, time=time)


@given(st.lists(extreme_values, min_size=1, max_size=12), models)
def test_outputs_are_finite_for_extreme_inputs(cases, model):
    rater = Rater(model)
    for case in cases:
        [prediction] = rater.predict_and_add(make_extreme_game(**case))
        assert np.isfinite([*prediction.win, *prediction.strength]).all()
    rater.solve()
    for rating in rater.ratings().values():
        assert np.isfinite([rating.rating, rating.sigma, rating.last_game.change]).all()
    prediction = rater.predict([["p0"], ["x"]])
    assert sum(prediction.win) + prediction.draw == pytest.approx(1)


def test_ratings_do_not_depend_on_batch_size():
    games = simulate_games(60, 700)
    batched, unbatched = Rater(), Rater()
    batched.add(games)
    for game in games:
        unbatched.add(game)
    assert batched.ratings() == unbatched.ratings()


@pytest.mark.parametrize("first_altered_index", [0, 127, 128, 700, 1900])
def test_prediction_does_not_depend_on_its_own_or_a_later_result(first_altered_index):
    games = simulate_games(80, 2_000, team_size=2)
    altered_games = copy.deepcopy(games)
    for game in altered_games[first_altered_index:]:
        for team in game["teams"]:
            team.update(rank=3 - team["rank"], score=team["score"] ** 2, quit=team["players"][:1])
    rater = Rater()
    predictions = rater.predict_and_add(games)[: first_altered_index + 50]
    altered_predictions = Rater().predict_and_add(altered_games)
    assert rater.settings != FIXED_SETTINGS, "the run must include a refit"
    for index, (original, altered) in enumerate(
        zip(predictions, altered_predictions, strict=False)
    ):
        expected = pytest.approx(altered.win + altered.strength, rel=1e-12)
        if original.win + original.strength != expected:
            assert index > first_altered_index
            return
    pytest.fail("altered results must change later predictions")


@given(seeds, models)
def test_prediction_from_stored_ratings_matches_the_online_update(seed, model):
    rng, rater = random.Random(seed), Rater(model)
    season = {"op": "season", "name": "two", "time": START_TIME + 300 * DAY_SECONDS}
    rater.add([season, *make_mixed_games(seed)])
    rater.solve()
    players = [f"p{number}" for number in rng.sample(range(16), 9)]
    lineups = [players[:3], players[3:5], players[5:]][: rng.choice([2, 3])]
    mode, sides = rng.choice([None, "ctf", "new"]), ["red", "blue", None][: len(lineups)]
    expected = rater.predict(lineups, mode, sides, parties=[players[:2]])

    teams = [{"players": lineup, "side": side} for lineup, side in zip(lineups, sides, strict=True)]
    teams[0]["parties"] = [players[:2]]
    game = make_game(*teams, mode=mode, time=rater.pool.ledger.latest_game_time)
    [actual] = rater.predict_and_add(game)
    assert [*actual.win, actual.draw] == pytest.approx([*expected.win, expected.draw], abs=1e-5)
    assert actual.strength == pytest.approx(expected.strength, abs=0.01)
