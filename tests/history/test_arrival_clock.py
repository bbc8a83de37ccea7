"""A time in the future neither starts a season nor ages any player."""

import time

import pytest

from harness.games import DAY_SECONDS, make_game
from tests.support.factories import make_rater

HOUR_SECONDS = 3_600


def make_placement_games(now):
    return [make_game("ann", "bo", time=now - index) for index in range(5)]


@pytest.mark.parametrize(
    ("season_delay", "skew"), [(20 * HOUR_SECONDS, 23 * HOUR_SECONDS), (40, 50)]
)
def test_future_game_keeps_the_leaderboard_and_the_sigmas_of_absent_players(season_delay, skew):
    now = time.time()
    season = {"op": "season", "name": "next", "time": now + season_delay}
    rater = make_rater([*make_placement_games(now), season], daily_drift=50)
    sigma = rater.rating("bo").sigma
    rater.add(make_game("ann", "cy", time=now + skew))
    assert {entry.player for entry in rater.leaderboard()} == {"ann", "bo"}
    assert rater.rating("bo").sigma == pytest.approx(sigma, abs=0.01)


def test_future_game_keeps_its_arrival_time_and_is_a_duplicate_later(stored):
    arrival_time, game = stored.now, make_game("ann", "bo", time=stored.now + HOUR_SECONDS)
    assert stored.ingest_messages(game).ignored_fields == {"time": 1}
    for delay in 1, DAY_SECONDS:
        stored.now += delay
        stored.restart(rebuild=True)
        assert stored.ingest_messages(game).duplicate_count == 1
        assert stored.ledger.latest_game_time == arrival_time


def test_time_within_normal_clock_skew_is_kept(stored):
    assert not stored.ingest_messages(make_game("ann", "bo", time=stored.now + 5)).ignored_fields
    assert stored.ledger.latest_game_time == stored.now + 5


def test_future_seed_does_not_freeze_its_player(stored):
    seed = {"op": "seed", "player": "ann", "rating": 1500, "time": stored.now + HOUR_SECONDS}
    assert stored.ingest_messages(seed).ignored_fields == {"time": 1}
    stored.now += 1
    assert stored.ingest_messages(make_game("ann", "bo"), seed).duplicate_count == 1
    assert stored.solve_ratings()["ann"].games == 1


def test_default_times_in_a_rater_do_not_run_ahead_of_the_wall_clock():
    now = time.time()
    season = {"op": "season", "name": "next", "time": now + 100}
    games = [make_game("cy", "di") for _ in range(200)]
    rater = make_rater([*make_placement_games(now), season, *games], solve=False)
    times = rater.pool.ledger.history.games["time"][5:].tolist()
    assert times == sorted(set(times))
    assert times[-1] < time.time() + 1
    assert len(rater.leaderboard()) == 4


def test_game_stored_while_the_local_clock_was_ahead_starts_no_season(stored):
    now, stored.now = stored.now, stored.now + 365 * DAY_SECONDS
    season = {"op": "season", "name": "next", "time": now + DAY_SECONDS}
    stored.ingest_messages(season, make_game("ann", "bo"))
    assert stored.ledger.get_started_seasons(now) == {}
