"""Voids, corrections, bans and erasures, through the commands that an operator runs."""

import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from harness.cli import run_hnstream
from harness.games import DAY_SECONDS, START_TIME, make_game, make_team, write_json_lines
from harness.kafka_client import produce_messages
from harness.polling import wait_until
from harness.redis_client import connect_redis, read_published_ratings
from harness.settings import FIXED_OPTIONS
from tests.support.factories import make_mixed_games, make_rater
from tests.support.ratings import assert_same_ratings, get_rating_values

REGULAR_GAMES = make_mixed_games(5, game_count=45)
CHEATER_GAMES = [make_game("cheat", f"p{day % 9}", day=day) for day in range(190, 200)]


@pytest.fixture
def daemon(daemons, redis):
    """A daemon that has published the 55 games of `REGULAR_GAMES` and `CHEATER_GAMES`."""
    daemon = daemons.start(*FIXED_OPTIONS, redis=redis)
    daemon.post_messages(REGULAR_GAMES + CHEATER_GAMES)
    daemon.wait_until_converged(55)
    return daemon


def run_command(daemon, *arguments, exit_code=0):
    """Run an `hnstream` command against the pool of `daemon`."""
    return run_hnstream(*arguments, "--url", daemon.url, "--pool", daemon.pool, exit_code=exit_code)


def find_files_containing(daemon, redis, player):
    """Return the names of the data files, log and Redis dump that contain the id `player`."""
    client = connect_redis(redis)
    client.config_set("rdbcompression", "no")
    client.save()
    paths = [*daemon.data_directory.iterdir(), daemon.log_path, redis.directory / "dump.rdb"]
    try:
        return [path.name for path in paths if player.encode() in path.read_bytes()]
    except FileNotFoundError:  # A temporary snapshot file was renamed after the listing.
        return find_files_containing(daemon, redis, player)


def test_void_by_player_can_be_previewed_applied_and_reverted(daemon, redis):
    original_ratings = read_published_ratings(redis)
    since_option = f"--since={START_TIME + 194 * DAY_SECONDS}"
    reference_rater = make_rater(REGULAR_GAMES + CHEATER_GAMES[:4])
    preview = run_command(daemon, "void", "--player=cheat", since_option, "--dry-run")
    summary, _, *rows = preview.stdout.splitlines()
    assert summary.startswith("Voiding 6 games would change")
    assert len(rows) > 5
    expected_values = get_rating_values(reference_rater)
    for player, _, previewed_rating, _ in map(str.split, rows):
        assert float(previewed_rating) == pytest.approx(expected_values[player], abs=0.1)
    assert (daemon.get_status()["games"], read_published_ratings(redis)) == (55, original_ratings)

    result = run_command(daemon, "void", "--player=cheat", since_option)
    assert result.stdout == "Voided 6 games.\n"
    daemon.wait_until_converged(49)
    assert_same_ratings(read_published_ratings(redis), reference_rater, tolerance=0.05)
    undo_arguments = result.stderr.partition("hnstream")[2].split()
    run_hnstream(*undo_arguments)
    daemon.wait_until_converged(55)

    run_command(daemon, "void", "--player=cheat", "--reason=aimbot")
    daemon.wait_until_converged(45)
    assert_same_ratings(read_published_ratings(redis), make_rater(REGULAR_GAMES), tolerance=0.05)
    assert connect_redis(redis).zscore("hn:{games}:board", "cheat") is None
    result = run_command(daemon, "void", "--player=cheat", exit_code=1)
    assert "no active games" in result.stderr

    daemon.stop()
    report = daemon.start().get(f"games/{CHEATER_GAMES[0]['id']}")
    assert (report["status"], report["reason"]) == ("voided", "aimbot")
    run_command(daemon, "unvoid", *(game["id"] for game in CHEATER_GAMES))
    daemon.wait_until_converged(55)
    assert_same_ratings(read_published_ratings(redis), original_ratings, tolerance=0.05)


def test_void_before_game_is_applied(daemon):
    assert "future was not among the rated games" in run_command(daemon, "void", "future").stdout
    daemon.post_messages(make_game("x", "y", id="future"))
    assert daemon.wait_until_converged(55)["players"] == 15


def test_repeated_corrections_replace_game_and_increment_revision(daemon, redis, tmp_path):
    game_id = CHEATER_GAMES[0]["id"]
    for winner in "p1", "p2":
        correction = make_game(winner, "cheat", id=game_id, day=190)
        unknown_game = make_game("a", "b")
        path = write_json_lines(tmp_path / "corrections", [correction, unknown_game])
        assert ":2: there is no game" in run_command(daemon, "correct", path, exit_code=1).stderr
        daemon.wait_until_converged(55)
        reference_rater = make_rater([*REGULAR_GAMES, correction, *CHEATER_GAMES[1:]])
        assert_same_ratings(read_published_ratings(redis), reference_rater, tolerance=0.05)
    assert daemon.get(f"games/{game_id}")["game"]["revision"] == 2


def test_ban_removes_player_from_all_leaderboards_until_unban(daemon, redis):
    run_command(daemon, "season", "next", f"--time={START_TIME + 300 * DAY_SECONDS}")
    daemon.post_messages([make_game("cheat", "p1", day=day, mode="ctf") for day in range(301, 306)])

    def find_leaderboards_with_cheater():
        daemon.wait_until_converged(60)
        client = connect_redis(redis)
        return {key for key in client.keys("*board*") if client.zscore(key, "cheat") is not None}

    original_keys = find_leaderboards_with_cheater()
    assert len(original_keys) == 3
    run_command(daemon, "ban", "cheat")
    assert find_leaderboards_with_cheater() == set()
    assert "cheat" in read_published_ratings(redis)
    run_command(daemon, "unban", "cheat")
    assert find_leaderboards_with_cheater() == original_keys


def test_erased_id_is_removed_everywhere_and_not_restored_by_replay(daemons, kafka, redis, topic):
    player = "zoë-9f3a"
    player_games = [make_game(player, "p1", day=day, mode="ctf") for day in range(190, 200)]
    messages = [
        *REGULAR_GAMES,
        *player_games,
        make_game(f"{player} {player}", "p1"),
        {"op": "season", "name": "next", "time": START_TIME + 197 * DAY_SECONDS},
        {"op": "void", "id": "none", "reason": f"reported by {player}."},
        {"op": "unban", "player": player, "reason": f"{player} appealed"},
    ]
    produce_messages(kafka, topic, messages)
    daemon = daemons.start(*FIXED_OPTIONS, kafka=kafka, topic=topic, redis=redis)
    daemon.wait_until_converged(55)
    expected_ratings = read_published_ratings(redis, topic)
    assert {"dump.rdb", f"{topic}.journal-wal"} <= set(find_files_containing(daemon, redis, player))

    run_command(daemon, "erase", player, f"--reason={player} asked")
    daemon.wait_until_converged(55)
    assert find_files_containing(daemon, redis, player) == []
    reports = [daemon.get(f"games/{game_id}") for game_id in ("none", player_games[-1]["id"])]
    assert player not in str(reports)
    del expected_ratings[player]
    assert_same_ratings(read_published_ratings(redis, topic), expected_ratings, tolerance=0.05)

    daemon.stop()
    daemon.start()
    produce_messages(kafka, topic, [*messages, make_game(player, "p2", day=201)])
    wait_until(lambda: daemon.get_status()["duplicates"] == 56, "56 replayed duplicates")
    daemon.wait_until_converged(56)
    assert daemon.get_metric("rejected_total", reason="conflict") == 0
    assert find_files_containing(daemon, redis, player) == []
    opponent_game_count = read_published_ratings(redis, topic)["p2"]["games"]
    assert opponent_game_count == expected_ratings["p2"]["games"] + 1


def test_erasure_deletes_only_reasons_that_mention_erased_id(daemons):
    reasons = {"a": "by Ann Lee.", "b": "ticket 1734", "c": "player7 left", "d": "Ann Leeds"}
    voids = [{"op": "void", "id": game_id, "reason": reason} for game_id, reason in reasons.items()]
    daemon = daemons.start()

    def get_game_ids_with_reason():
        return {game_id for game_id in reasons if daemon.get(f"games/{game_id}").get("reason")}

    daemon.post_messages(voids)
    daemon.post_messages([{"op": "erase", "player": player} for player in (7, "Ann Lee")])
    assert get_game_ids_with_reason() == {"b", "d"}
    daemon.stop()
    daemon.start()
    assert get_game_ids_with_reason() == {"b", "d"}
    daemon.post_messages(voids)
    assert get_game_ids_with_reason() == {"b", "d"}


def test_erasures_during_ingestion_are_not_reported_as_redis_data_loss(daemon, redis):
    for player in connect_redis(redis).zrange("hn:{games}:board", 0, 4):
        for _ in range(6):
            daemon.post_messages(make_game("x", "y", day=200))
            time.sleep(0.1)
        daemon.post_messages({"op": "erase", "player": player})
    daemon.wait_until_converged(85)
    data_loss_message = "Redis is out of date"
    assert data_loss_message not in daemon.read_log()

    connect_redis(redis).flushall()
    wait_until(lambda: data_loss_message in daemon.read_log(), "real data loss to be logged")


@contextmanager
def hold_read_transaction(journal_path):
    """Keep a read transaction open on `journal_path` in a subprocess, as a running backup does.

    The reader cannot be in this process. Closing any descriptor of a file releases all of the
    process's POSIX locks on it, so reading the `-shm` file would release SQLite's read lock.
    """
    script = (
        "import sqlite3, sys\n"
        "connection = sqlite3.connect(sys.argv[1])\n"
        "connection.executescript('BEGIN; SELECT count(*) FROM players;')\n"
        "print('locked', flush=True)\n"
        "sys.stdin.read()\n"
    )
    command = [sys.executable, "-c", script, journal_path]
    # Leaving this block closes the reader's standard input and waits for it to exit.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        assert reader.stdout.readline() == b"locked\n"
        yield


def test_wal_truncation_blocked_by_reader_is_retried_after_erasure(daemon, redis):
    with hold_read_transaction(daemon.data_directory / "games.journal"):
        daemon.post_messages({"op": "erase", "player": "cheat"})
        assert "games.journal-wal" in find_files_containing(daemon, redis, "cheat")
    daemon.wait_until_converged(55)
    assert wait_until(lambda: not find_files_containing(daemon, redis, "cheat"), "WAL truncation")


@pytest.mark.parametrize(
    "outlier_fields", [{"time": 0}, {"time": "2099-01-01"}, {"weight": 1e9}, {"score": 1e15}]
)
def test_outlier_game_has_bounded_effect_on_other_players(outlier_fields):
    games = [
        make_game(
            make_team(f"p{day % 7}", score=3 + day % 4),
            make_team(f"q{day % 5}", score=day % 3),
            day=day,
        )
        for day in range(400)
    ]
    outlier_game = make_game(
        make_team("x", score=outlier_fields.get("score", 2)), make_team("y", score=0), day=200
    )
    rater = make_rater(games)
    original_ratings = rater.ratings()
    try:
        rater.add(outlier_game | outlier_fields)
    except ValueError:
        assert rater.ratings() == original_ratings
    rater.solve()
    max_shift = max(
        abs(rater.rating(player).rating - rating.rating)
        for player, rating in original_ratings.items()
    )
    assert max_shift < 0.15 * min(rating.sigma for rating in original_ratings.values())


def test_unknown_pool_or_player_is_reported(daemons):
    daemon = daemons.start()
    url_option = f"--url={daemon.url}"
    result = run_hnstream("ban", "ann", url_option, "--pool=gmaes", exit_code=1)
    assert "only games" in result.stderr
    assert daemon.get("/v1/pools")["pools"] == ["games"]
    assert "ann has no games" in run_hnstream("ban", "ann", url_option).stdout


def test_later_operation_wins_regardless_of_partition_read_order(daemons, kafka, redis, topic):
    games = [make_game("ann", "bo", id="one"), make_game("cy", "di", id="other")]
    produce_messages(kafka, topic, games, partition=1)
    for operation, partitions in ("void", (0, 3)), ("unvoid", (3, 0)):
        for game, partition in zip(games, partitions, strict=True):
            produce_messages(kafka, topic, [{"op": operation, "id": game["id"]}], partition)
    daemons.start(kafka=kafka, topic=topic, redis=redis).wait_until_converged(2)
    assert read_published_ratings(redis, topic).keys() == {"ann", "bo", "cy", "di"}
