"""Crashes, restarts and disk faults of the daemon."""

import resource
import shutil
import signal
import sqlite3
import threading
from contextlib import closing, suppress
from pathlib import Path

import pytest

from harness.cli import run_hnstream
from harness.daemon import DEFAULT_ENTRY_POINT
from harness.games import DAY_SECONDS, START_TIME, make_game, simulate_games
from harness.kafka_client import produce_messages
from harness.polling import wait_until
from harness.redis_client import connect_redis, read_published_ratings
from harness.settings import FIXED_OPTIONS
from tests.support.factories import make_rater
from tests.support.paths import MINIMAL_JOURNAL_DIRECTORY
from tests.support.ratings import assert_same_ratings

GAMES = simulate_games(200, 3_000)
CRASH_INJECTOR_PATH = Path(__file__).with_name("crash_injector.py")
CRASH_POINTS = [
    "after_admission",
    "REPLACE INTO offsets",
    "COMMIT",
    "after_commit",
    "after_update",
    "after_publish",
    "before_snapshot_rename",
]


@pytest.mark.parametrize("crash_point", CRASH_POINTS)
def test_crash_at_each_ingestion_step_counts_every_record_once(
    daemons, kafka, redis, topic, crash_point
):
    produce_messages(kafka, topic, GAMES[:1_000])
    daemon = daemons.create(*FIXED_OPTIONS, kafka=kafka, topic=topic, redis=redis)
    daemon.entry_point = [str(CRASH_INJECTOR_PATH), crash_point]
    daemon.start().wait_until_converged(1_000)
    produce_messages(kafka, topic, [b"bad", *GAMES[1_000:]])
    assert daemon.wait_for_exit() == -signal.SIGKILL

    daemon.entry_point = DEFAULT_ENTRY_POINT
    assert daemon.start().wait_until_converged(len(GAMES))["duplicates"] == 0
    assert len(daemon.get("rejects")["rejects"]) == 1
    assert_same_ratings(read_published_ratings(redis, topic), make_rater(GAMES), tolerance=0.1)


def post_until_error(daemon, games, acknowledged_games):
    """Post `games` in batches, and append each acknowledged batch to `acknowledged_games`.

    Returns the first error response, or `None` if there is none or the connection fails.
    """
    with suppress(OSError):
        for start in range(0, len(games), 20):
            batch = games[start : start + 20]
            response = daemon.request("games", batch)
            if response.status != 200:
                return response
            acknowledged_games.extend(batch)
    return None


def test_sigterm_under_load_exits_cleanly_and_keeps_acknowledged_games(daemons):
    daemon = daemons.start()
    games = simulate_games(200, 20_000)
    acknowledged_games = []
    threads = [
        threading.Thread(
            target=post_until_error, args=(daemon, games[index::4], acknowledged_games)
        )
        for index in range(4)
    ]
    for thread in threads:
        thread.start()
    wait_until(lambda: len(acknowledged_games) > 1_000, "1,000 acknowledged games")
    assert daemon.stop(signal.SIGTERM) == 0
    for thread in threads:
        thread.join()
    assert "Traceback" not in daemon.read_log()
    assert len(acknowledged_games) < len(games)
    assert daemon.start().post_messages(acknowledged_games)["duplicates"] == len(acknowledged_games)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="requires Linux")
def test_full_disk_stops_daemon_without_losing_acknowledged_games(daemons):
    daemon = daemons.start()
    acknowledged_games = []
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (500_000, 500_000))
    error_response = post_until_error(daemon, GAMES, acknowledged_games)
    assert error_response is None or error_response.status == 503
    assert "games.journal failed: disk I/O error" in daemon.wait_for_fatal_error()
    assert 0 < daemon.start().get_status()["games"] == len(acknowledged_games) < len(GAMES)


@pytest.mark.parametrize("corruption", ["bit_flips", "truncated", "empty", "other_pool"])
def test_corrupt_snapshot_is_ignored(daemons, corruption):
    daemon = daemons.start(*FIXED_OPTIONS)
    daemon.post_messages(GAMES)
    daemon.wait_until_converged(len(GAMES))
    daemon.pool = "other"
    daemon.post_messages(simulate_games(200, 2_000, seed=1))
    daemon.wait_until_converged(2_000)
    daemon.pool = "games"
    daemon.stop()

    snapshot_path = daemon.data_directory / "games.snapshot"
    original = snapshot_path.read_bytes()
    flipped_bytes = bytes(byte ^ 1 for byte in original[30_000:30_008])
    corrupt_contents = {
        "bit_flips": original[:30_000] + flipped_bytes + original[30_008:],
        "truncated": original[:-99],
        "empty": b"",
        "other_pool": snapshot_path.with_stem("other").read_bytes(),
    }
    snapshot_path.write_bytes(corrupt_contents[corruption])

    daemon.start().wait_until_converged(len(GAMES))
    assert "games.snapshot is" in daemon.read_log()
    assert "other.snapshot" not in daemon.read_log()
    actual = daemon.get("ratings?player=7")["ratings"]["7"]["rating"]
    assert actual == pytest.approx(make_rater(GAMES).rating(7).rating, abs=0.1)


def test_redis_stays_unchanged_and_ready_during_restart(daemons, redis):
    daemon = daemons.start(*FIXED_OPTIONS, redis=redis)
    client = connect_redis(redis)
    latest_time = START_TIME + 100 * DAY_SECONDS
    idle_days_by_player = {"hours": 4 / 24, "days": 4, "weeks": 40, "now": 0}
    daemon.post_messages(
        [
            make_game(player, "x", time=latest_time - idle_days * DAY_SECONDS - index)
            for player, idle_days in idle_days_by_player.items()
            for index in range(6)
        ]
    )
    daemon.wait_until_converged(24)

    def read_leaderboard():
        return dict(client.zrevrange("hn:{games}:board", 0, -1, withscores=True))

    def is_state_ready():
        return client.hget("hn:{games}:meta", "state") == "ready"

    wait_until(is_state_ready, "state 'ready' in Redis")
    expected_leaderboard = read_leaderboard()
    expected_ratings = read_published_ratings(redis)
    assert expected_leaderboard.keys() == {"hours", "days", "now", "x"}

    def assert_redis_unchanged():
        assert read_leaderboard() == pytest.approx(expected_leaderboard, abs=0.05)
        assert_same_ratings(read_published_ratings(redis), expected_ratings, tolerance=0.05)
        assert is_state_ready()

    def check_redis_and_readiness():
        assert_redis_unchanged()
        return daemon.is_ready()

    daemon.stop()
    daemon.spawn()
    wait_until(check_redis_and_readiness, "daemon readiness")
    daemon.wait_until_converged(24)
    assert_redis_unchanged()


def test_second_daemon_cannot_use_locked_data_directory(daemons):
    daemon = daemons.start()
    result = run_hnstream(
        "serve", "--listen=127.0.0.1:0", "--data-dir", daemon.data_directory, exit_code=1
    )
    assert "another daemon is using the data directory" in result.stderr
    assert daemon.post_messages(make_game("a", "b"))["accepted"] == 1


@pytest.mark.parametrize(
    ("defect", "expected_error"), [("newer_format", "needs a newer"), ("corrupt", "not a database")]
)
def test_unreadable_journal_stops_daemon_and_is_not_modified(daemons, defect, expected_error):
    daemon = daemons.create()
    shutil.copytree(MINIMAL_JOURNAL_DIRECTORY, daemon.data_directory)
    journal_path = daemon.data_directory / "games.journal"
    with closing(sqlite3.connect(journal_path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    if defect == "corrupt":
        journal_path.write_bytes(b"junk" * 999)
    expected_content = journal_path.read_bytes()
    daemon.spawn()
    assert expected_error in daemon.wait_for_fatal_error()
    assert journal_path.read_bytes() == expected_content
