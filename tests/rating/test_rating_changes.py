"""How a result changes ratings. Users have reported these cases as bugs in other systems."""

import itertools
import random

import numpy as np
import pytest

from harness.games import iter_simulated_games, make_game, make_team
from hnstream import BadMessage, Rater
from tests.support.factories import make_rater
from tests.support.ratings import assert_same_ratings, get_rating_values

online_and_solved = pytest.mark.parametrize("solve", [False, True], ids=["online", "solved"])


def compute_ratings(games, solve=True):
    return get_rating_values(make_rater(games, solve))


def test_expected_win_increases_the_rating():
    history = [make_game("a", "b") for _ in range(50)] + [make_game("b", "c") for _ in range(50)]
    rater = make_rater(history)
    before = get_rating_values(rater)
    rater.add(make_game("a", "c"))
    after = get_rating_values(rater)
    assert after["a"] > before["a"]
    assert after["c"] < before["c"]
    assert rater.rating("a").last_game.change == pytest.approx(after["a"] - before["a"])
    solved_after_win = compute_ratings([*history, make_game("a", "c")])
    solved_after_loss = compute_ratings([*history, make_game("c", "a")])
    assert solved_after_win["a"] > solved_after_loss["a"]


def test_experience_terms_do_not_reverse_the_sign_of_a_delta():
    rater = Rater()
    for game in iter_simulated_games(400, 1500, seed=3):
        rater.add(game)
        for team in game.teams:
            for player in team.players[:2]:
                delta = rater.rating(player).last_game.change
                assert delta > 0 if team.rank == 1 else delta < 0


@online_and_solved
def test_upset_across_a_long_chain_of_wins_gives_finite_ratings(solve):
    chain = [make_game(f"p{rank}", f"p{rank + 1}") for _ in range(200) for rank in range(1, 10)]
    rater = make_rater(chain)
    before = get_rating_values(rater)
    rater.add(make_game("p10", "p1"))
    if solve:
        rater.solve()
    after = get_rating_values(rater)
    assert np.isfinite(list(after.values())).all()
    assert after["p10"] > before["p10"]
    assert after["p1"] < before["p1"]


@online_and_solved
def test_ratings_follow_rank_in_a_game_of_twenty_thousand_teams(solve):
    players = [f"p{rank}" for rank in range(20_000)]
    ratings = compute_ratings([make_game(*players)], solve)
    assert (np.diff([ratings[player] for player in players]) < 0).all()


@online_and_solved
@pytest.mark.parametrize("ranks", [[1, 2, 2, 2, 2], [1, 2, 2, 4, 5, 5, 7, 8]])
def test_ratings_follow_rank_and_ties_are_equal_in_any_team_order(ranks, solve):
    game = make_game(*(f"p{index}" for index in range(len(ranks))), ranks=ranks)
    ratings = compute_ratings([game], solve)
    for first, second in itertools.combinations(range(len(ranks)), 2):
        difference = ratings[f"p{first}"] - ratings[f"p{second}"]
        assert difference > 1 if ranks[first] < ranks[second] else abs(difference) < 1e-6
    random.Random(1).shuffle(game["teams"])
    assert compute_ratings([game], solve) == pytest.approx(ratings)


def test_win_and_loss_with_equal_timestamps_cancel():
    games = [make_game("a", "b", day=0), make_game("b", "a", day=0)]
    for ordered_games in games, games[::-1]:
        assert compute_ratings(ordered_games) == pytest.approx({"a": 1500, "b": 1500}, abs=0.01)


@online_and_solved
def test_gain_is_proportional_to_participant_weight(solve):
    rater = make_rater([make_game(make_team("a b c", weights=[1, 0.5, 0]), "x y")], solve)
    ratings = get_rating_values(rater)
    assert ratings["a"] - 1500 == pytest.approx(2 * (ratings["b"] - 1500), 0.01)
    assert ratings["a"] > 1510
    assert rater.rating("c") == rater.rating("unseen")


@pytest.mark.parametrize(("weights", "error_pattern"), [([0, 0], "all 0"), ([1, -1], ">= 0")])
def test_all_zero_or_negative_weights_are_rejected(weights, error_pattern):
    with pytest.raises(BadMessage, match=error_pattern):
        Rater().add(make_game(make_team("a b", weights=weights), "x y"))


@online_and_solved
@pytest.mark.parametrize("margins", list(itertools.permutations([1, 10, 100])))
def test_gain_increases_with_the_margin(margins, solve):
    games = [
        make_game(make_team(f"winner{margin}", score=margin), make_team(f"loser{margin}", score=0))
        for margin in margins
    ]
    ratings = compute_ratings(games, solve)
    assert 1500 < ratings["winner1"] < ratings["winner10"] <= ratings["winner100"]


@online_and_solved
def test_mean_rating_does_not_drift(solve):
    rng, population = random.Random(7), [f"p{number}" for number in range(30)]
    lobbies = (rng.sample(population, 6) for _ in range(1_000))
    games = [
        make_game(*map(" ".join, itertools.batched(lobby, 2, strict=True))) for lobby in lobbies
    ]
    assert np.mean(list(compute_ratings(games, solve).values())) == pytest.approx(1500, abs=15)


def test_late_game_is_solved_in_time_order():
    games = [make_game("b", "a", day=0), make_game("c", "a", day=1)]
    assert_same_ratings(make_rater(games), make_rater(games[::-1]), tolerance=0.02)


@pytest.mark.parametrize("is_void_first", [False, True])
def test_voided_game_has_no_effect(is_void_first):
    voided, active = make_game("b", "a", day=0), make_game("a", "c", day=1)
    void = {"op": "void", "id": voided["id"]}
    rater = make_rater([void, voided, active] if is_void_first else [voided, active, void])
    assert_same_ratings(rater, make_rater([active]), tolerance=0.02)
    assert rater.rating("b").games == 0


def make_scored_games(score_pairs):
    """Return a win for each (winner's score, loser's score), each between new players."""
    return [
        make_game(make_team(f"w{index}", score=won), make_team(f"l{index}", score=lost), day=index)
        for index, (won, lost) in enumerate(score_pairs)
    ]


@online_and_solved
@pytest.mark.parametrize("history_size", [0, 30])
def test_forfeit_gains_no_more_than_the_narrowest_win(history_size, solve):
    history = [(13, index % 13) for index in range(history_size)]
    forfeit, narrow_win = (
        compute_ratings(make_scored_games([*history, scores]), solve)[f"w{history_size}"]
        for scores in [(2, 12), (13, 12)]
    )
    assert 1500 < forfeit <= narrow_win


def test_margins_count_where_the_lower_score_always_wins():
    scores = [(70, 71 + index % 9) for index in range(30)] + [(75, 60)]
    golf = compute_ratings(make_scored_games(scores))
    assert golf == pytest.approx(compute_ratings(make_scored_games([(-a, -b) for a, b in scores])))
    assert golf["w8"] > golf["w9"] > golf["w30"]
