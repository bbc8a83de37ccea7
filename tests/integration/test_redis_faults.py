"""Redis outages, data loss and conflicts between daemons that publish the same pool."""

import shutil

import pytest

from harness.cli import run_hnstream
from harness.games import make_game, simulate_games
from harness.polling import wait_until
from harness.redis_client import connect_redis, read_published_ratings
from harness.settings import FIXED_OPTIONS
from tests.support.factories import make_rater
from tests.support.ratings import assert_same_ratings

GAMES = simulate_games(300, 2_000, team_size=2)


@pytest.fixture
def daemon(daemons, redis):
    """A daemon that has published the first 1,000 of `GAMES`."""
    daemon = daemons.start(*FIXED_OPTIONS, redis=redis)
    daemon.post_messages(GAMES[:1_000])
    daemon.wait_until_converged(1_000)
    return daemon


def assert_redis_recovers(daemon, redis, messages):
    """Wait for publication, then assert that Redis has the ratings that `messages` produce."""
    reference_rater = make_rater(messages)
    client = connect_redis(redis)
    wait_until(
        lambda: client.hget("hn:{games}:meta", "games") == str(reference_rater.games),
        f"{reference_rater.games} games in Redis",
    )
    daemon.wait_until_converged(reference_rater.games)
    assert_same_ratings(read_published_ratings(redis), reference_rater, tolerance=0.1)
    expected_scores = {entry.player: entry.score for entry in reference_rater.leaderboard(1_000)}
    actual_scores = dict(client.zrange("hn:{games}:board", 0, -1, withscores=True))
    assert actual_scores == pytest.approx(expected_scores, abs=0.2)


def test_games_are_accepted_during_redis_outage(daemon, redis):
    redis.stop()
    assert daemon.post_messages(GAMES[1_000:])["accepted"] == 1_000
    daemon.wait_for_readiness_error("redis")
    assert daemon.get_metric("redis_up") == 0
    redis.start()
    assert_redis_recovers(daemon, redis, GAMES)
    assert daemon.get_metric("redis_up") == 1


@pytest.mark.parametrize("deleted_key", ["all", "ratings", "board", "meta"])
def test_idle_daemon_republishes_deleted_keys(daemon, redis, deleted_key):
    client = connect_redis(redis)
    if deleted_key == "all":
        client.flushall()
    else:
        client.delete(f"hn:{{games}}:{deleted_key}")
    wait_until(lambda: client.dbsize() == 3, "3 keys in Redis")
    assert_redis_recovers(daemon, redis, GAMES[:1_000])


@pytest.mark.parametrize("deleted_key", ["ratings", "board", None])
def test_restart_sets_loading_state_only_if_key_is_missing(daemon, redis, deleted_key):
    client = connect_redis(redis)
    with client.monitor() as monitor:
        daemon.stop()
        if deleted_key:
            client.delete(f"hn:{{games}}:{deleted_key}")
        daemon.start().post_messages(GAMES[1_000:])
        daemon.wait_until_converged(2_000)
        client.echo("end")
        commands = iter(lambda: monitor.next_command()["command"], "ECHO end")
        assert any("state loading" in command for command in commands) == bool(deleted_key)


def test_out_of_memory_error_omits_player_ids_and_publishing_resumes(daemon, redis):
    connect_redis(redis).config_set("maxmemory", 1)
    last_game = make_game("secret-id", "x", time=GAMES[-1]["time"])
    daemon.post_messages([*GAMES[1_000:], last_game])
    daemon.wait_for_readiness_error("maxmemory")
    assert "secret-id" not in daemon.request("/readyz").body + daemon.read_log()
    connect_redis(redis).config_set("maxmemory", 0)
    assert_redis_recovers(daemon, redis, [*GAMES, last_game])


def test_stale_dump_does_not_restore_erased_or_banned_players(daemon, redis):
    erased, banned = connect_redis(redis).zrevrange("hn:{games}:board", 0, 1)
    connect_redis(redis).save()
    operations = [{"op": "erase", "player": erased}, {"op": "ban", "player": banned}]
    daemon.post_messages(GAMES[1_000:] + operations)
    daemon.wait_until_converged(2_000)
    redis.stop()
    redis.start()
    assert_redis_recovers(daemon, redis, GAMES + operations)
    assert erased not in read_published_ratings(redis)


def test_empty_data_directory_overwrites_redis_only_with_replace_option(daemon, redis):
    original_ratings = read_published_ratings(redis)
    daemon.stop()
    shutil.rmtree(daemon.data_directory)
    daemon.spawn()
    error = daemon.wait_for_fatal_error()
    assert "holds a ladder that did not come from this data directory" in error
    assert read_published_ratings(redis) == original_ratings

    daemon.options.append("--replace-redis")
    game = make_game("a", "b", day=0)
    daemon.start().post_messages(game)
    assert_redis_recovers(daemon, redis, [game])


def test_second_daemon_acquires_lease_only_after_first_stops(daemon, redis, daemons):
    second_daemon = daemons.create(*FIXED_OPTIONS, name="second", redis=redis)
    run_hnstream("backup", second_daemon.data_directory, "--data-dir", daemon.data_directory)
    second_daemon.spawn()
    assert "another daemon is publishing" in second_daemon.wait_for_fatal_error()
    assert daemon.is_ready()

    daemon.stop()
    second_daemon.start().post_messages(GAMES[1_000:])
    assert_redis_recovers(second_daemon, redis, GAMES)
