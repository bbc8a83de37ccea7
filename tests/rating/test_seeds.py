"""A seed is a player's prior, whenever it arrives."""

import random
import time
from itertools import pairwise

import pytest

from harness.games import DAY_SECONDS, START_TIME, make_game
from hnstream import BadMessage, Rater
from hnstream.history.admission import BatchBuilder
from hnstream.messages.decoding import convert_message
from hnstream.rating.compaction_job import install_compaction, prepare_compaction
from hnstream.rating.offline import apply_batch
from hnstream.rating.options import PoolOptions
from hnstream.rating.queries import PoolQueries
from hnstream.rating.solve_job import install_solution, prepare_solve
from hnstream.results.store import MemoryResultStore
from tests.support.factories import make_mixed_games, make_rater
from tests.support.ratings import assert_same_ratings, get_rating_values


def make_seed(player, rating=1700, day=None, **fields):
    time_field = {} if day is None else {"time": START_TIME + day * DAY_SECONDS}
    return {"op": "seed", "player": player, "rating": rating, "sigma": 60, **time_field, **fields}


@pytest.mark.parametrize("solve", [False, True])
def test_rating_equals_the_seed_before_any_game(solve):
    rater = make_rater([make_seed("ann", games=812, day=0), make_seed("bo", 1400)], solve)
    ann, bo = rater.rating("ann"), rater.rating("bo")
    assert (ann.rating, ann.sigma, ann.games) == pytest.approx((1700, 60, 812))
    assert (ann.last_played.timestamp(), ann.last_game) == (START_TIME, None)
    assert (bo.rating, bo.games, bo.last_played) == (pytest.approx(1400), 0, None)
    assert list(rater.ratings()) == ["ann", "bo"]


def test_seeded_player_is_eligible_and_changes_less_than_a_newcomer():
    messages = [make_seed("ann", 1500, games=812), make_game("ann", "bo", day=0)]
    rater = make_rater(messages, solve=False)
    ann, bo = rater.rating("ann"), rater.rating("bo")
    assert 0 < ann.last_game.change < -bo.last_game.change / 3
    assert (ann.games, ann.last_played.timestamp()) == (813, START_TIME)
    assert [entry.player for entry in rater.leaderboard()] == ["ann"]


def test_games_before_the_seed_time_update_only_the_other_players():
    earlier_games = [make_game("bo", "ann", day=day) for day in range(9)]
    rater = make_rater([make_seed("ann", day=10), *earlier_games])
    assert get_rating_values(rater)["ann"] == pytest.approx(1700)
    assert get_rating_values(rater)["bo"] > 1700
    rater.add(make_game("bo", "ann"))
    assert rater.rating("ann").last_game.change < 0


def test_seed_variance_drifts_until_the_first_game():
    old, recent = (
        make_rater([make_seed("ann", day=day), make_game("bo", "ann", day=900)]) for day in (0, 900)
    )
    assert get_rating_values(old)["ann"] < get_rating_values(recent)["ann"] - 5


def test_many_games_outweigh_a_seed():
    games = [make_game("bo", "ann") for _ in range(200)]
    ratings = get_rating_values(make_rater([make_seed("ann", 1800), make_seed("bo", 1200), *games]))
    assert ratings["bo"] > ratings["ann"]


@pytest.mark.parametrize("random_seed", range(4))
def test_solved_ratings_do_not_depend_on_when_seeds_arrive(random_seed):
    seeds = [
        make_seed(f"p{number}", 1300 + 70 * number, [None, 0, 90][number % 3], games=number)
        for number in range(7)
    ]
    messages, shuffled = seeds + make_mixed_games(random_seed), make_rater([], solve=False)
    for message in random.Random(random_seed).sample(messages, len(messages)):
        shuffled.add(message)
    shuffled.solve()
    assert_same_ratings(shuffled, make_rater(messages), tolerance=0.1)


def test_latest_seed_applies_even_after_games():
    games = [make_game("ann", "bo", day=day) for day in range(5)]
    rater = make_rater([make_seed("ann", 1100), *games])
    rater.add(make_seed("ann"))
    assert_same_ratings(rater, make_rater([make_seed("ann"), *games]), tolerance=0.1)


@pytest.mark.parametrize("fields", [{"rating": 1e9}, {"sigma": -1}, {"games": -1}, {"day": 9e4}])
def test_out_of_range_seed_is_rejected(fields):
    with pytest.raises(BadMessage):
        Rater().add(make_seed("ann", **fields))


@pytest.mark.parametrize(
    ("day", "sigma", "replaces_prior"),
    [(None, 300, False), (0, 300, False), (0, 5, True), (99, 300, True)],
)
def test_seed_replaces_a_compacted_prior_only_if_later_or_more_precise(day, sigma, replaces_prior):
    alternating_wins = [
        make_game("ann", "bo", ranks=[1 + index % 2, 2 - index % 2], day=1 + index)
        for index in range(40)
    ]
    pool = make_rater([*alternating_wins, make_game("cy", "di", day=99)]).pool
    # A quarter of this window is the 80 participants of `alternating_wins`.
    install_compaction(pool, prepare_compaction(pool, PoolOptions(window=4 * 80)).run())
    builder = BatchBuilder(pool.ledger)
    builder.admit_messages([convert_message(make_seed("ann", 2500, day, sigma=sigma))], time.time())
    apply_batch(pool, builder.build_batch(), MemoryResultStore())
    install_solution(pool, prepare_solve(pool, may_refit=False).run(tolerance_points=0.1))
    expected = 2500 if replaces_prior else 1500
    assert PoolQueries(pool).rating("ann").rating == pytest.approx(expected, abs=60)


def test_contradicted_seed_gives_way_over_several_games_to_a_newcomers_rating():
    losses = [make_game(f"o{day}", "ann", day=day) for day in range(10)]
    ratings = [
        make_rater([make_seed("ann", 2100, sigma=30), *losses[:count]]).rating("ann").rating
        for count in range(11)
    ]
    newcomer_rating = make_rater(losses).rating("ann").rating
    assert ratings[2] > 2050
    assert ratings == sorted(ratings, reverse=True)
    assert ratings[-1] == pytest.approx(newcomer_rating, abs=30)
    assert max(a - b for a, b in pairwise(ratings)) < (2100 - newcomer_rating) / 2


def test_wrong_seed_is_discounted_even_after_its_first_game_was_compacted():
    games = [
        make_game(f"o{day % 9}", "ann", ranks=[1 + day % 2, 2 - day % 2], day=day)
        for day in range(60)
    ]
    pool = make_rater([make_seed("ann", 3000, sigma=30), *games]).pool
    install_compaction(pool, prepare_compaction(pool, PoolOptions(window=4 * 2)).run())
    install_solution(pool, prepare_solve(pool, may_refit=False).run(tolerance_points=0.1))
    assert PoolQueries(pool).rating("ann").rating == pytest.approx(1500, abs=60)
