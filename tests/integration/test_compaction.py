"""Compaction of the games that are older than the `--window` limit."""

import shutil
import signal
from contextlib import closing

import numpy as np
import pytest

from harness.cli import run_hnstream
from harness.games import make_game, simulate_games
from harness.kafka_client import produce_messages
from harness.redis_client import connect_redis, read_published_ratings
from harness.settings import FIXED_OPTIONS
from hnstream.storage.archive import CompactionArchive
from hnstream.storage.journal import Journal
from hnstream.storage.journal_format import MetadataKey
from tests.support.factories import make_rater
from tests.support.ratings import assert_same_ratings


def make_games():
    """Return 3,000 games in two modes. Two game ids differ only after a NUL character."""
    games = simulate_games(150, 3_000)
    games[7]["id"], games[8]["id"] = "nul\0one", "nul\0two"
    for index, game in enumerate(games):
        game["mode"] = ["ctf", "koth"][index % 2]
    return games


GAMES = make_games()
OPTIONS = [*FIXED_OPTIONS, "--window=8000"]


def test_compacted_ratings_approximate_full_history_solution(daemons, kafka, redis, topic):
    seed = {"op": "seed", "player": "absent", "rating": 1800, "games": 9}
    produce_messages(kafka, topic, [seed, *GAMES], partition=0)
    daemon = daemons.start(*OPTIONS, kafka=kafka, topic=topic, redis=redis)
    assert 2_200 <= daemon.wait_until_converged(3_000)["folded"] <= 2_400
    actual = read_published_ratings(redis, topic)
    expected = make_rater([seed, *GAMES]).ratings()
    assert {player: rating["games"] for player, rating in actual.items()} == {
        player: rating.games for player, rating in expected.items()
    }
    errors = [actual[player]["rating"] - rating.rating for player, rating in expected.items()]
    assert 0 < np.std(errors) < 0.15 * np.std([rating.rating for rating in expected.values()])
    assert actual["absent"]["rating"] == 1800


@pytest.mark.parametrize(
    "fault", ["none", "missing_snapshot", "missing_archive", "corrupt_archive"]
)
def test_restart_preserves_ratings_and_compacted_games(daemons, redis, fault):
    daemon = daemons.start(*OPTIONS, redis=redis)
    for start in range(0, 3_000, 500):
        daemon.post_messages(GAMES[start : start + 500])
    daemon.wait_until_converged(3_000)
    expected_ratings = read_published_ratings(redis)
    daemon.stop(signal.SIGKILL)
    match fault:
        case "missing_snapshot":
            (daemon.data_directory / "games.snapshot").unlink(missing_ok=True)
        case "missing_archive":
            (daemon.data_directory / "games.folded").unlink()
        case "corrupt_archive":
            (daemon.data_directory / "games.folded-wal").unlink(missing_ok=True)
            (daemon.data_directory / "games.folded").write_bytes(b"junk" * 9_999)
    connect_redis(redis).flushall()

    daemon.start().wait_until_converged(3_000)
    assert_same_ratings(read_published_ratings(redis), expected_ratings, tolerance=0.3)
    assert daemon.post_messages(GAMES) == {"accepted": 0, "duplicates": 3_000, "rejected": []}
    assert daemon.request("games", GAMES[1] | {"id": 0}).status == 422
    assert daemon.get_metric("games_total") == 0
    assert daemon.get("games/3")["game"]["teams"][0]["players"] == [
        str(player) for player in GAMES[3]["teams"][0]["players"]
    ]
    assert len(run_hnstream("export", "games", "--url", daemon.url).stdout.splitlines()) == 3_000


def test_change_to_compacted_game_is_pending_until_rebuild(daemons, redis):
    old_cheater_games = [
        make_game("cheat", f"victim{index}", time=GAMES[0]["time"]) for index in range(10)
    ]
    recent_cheater_game = make_game("cheat", "victim0", time=GAMES[-1]["time"])
    original_game = make_game("x", "y", id="corrected", day=0)
    correction = make_game("y", "x", id="corrected", day=0, revision=1)
    voided_game = make_game("v", "w", id="voided", day=0)
    daemon = daemons.start(*OPTIONS, redis=redis)
    daemon.post_messages(
        [*old_cheater_games, original_game, voided_game, {"op": "void", "id": "voided"}]
    )
    daemon.post_messages([*GAMES, recent_cheater_game])
    daemon.wait_until_converged(3_012)

    void_arguments = ["void", "--player=cheat", "--url", daemon.url]
    assert "10 more are compacted" in run_hnstream(*void_arguments, "--dry-run").stdout
    assert "10 games are compacted: the change is pending" in run_hnstream(*void_arguments).stdout
    assert daemon.post_messages([correction, {"op": "unvoid", "id": "voided"}])["pending"] == 2
    assert daemon.post_messages(correction)["duplicates"] == 1
    for _ in range(2):
        status = daemon.wait_until_converged(3_011)
        assert status["pending"] == daemon.get_metric("pending_games") == 12
        report = daemon.get(f"games/{old_cheater_games[0]['id']}")
        assert (report["status"], report["pending"]) == ("voided", True)
        ratings = read_published_ratings(redis)
        assert (ratings["cheat"]["games"], ratings["x"]["games"]) == (10, 1)
        daemon.stop()
        daemon.start()

    rebuild_arguments = ["rebuild", "--data-dir", daemon.data_directory, *OPTIONS]
    assert "another daemon" in run_hnstream(*rebuild_arguments, exit_code=1).stderr
    daemon.stop()
    assert "3,002 games" in run_hnstream(*rebuild_arguments).stdout
    assert daemon.start().wait_until_converged(3_002)["pending"] == 0
    ratings = read_published_ratings(redis)
    assert not {"cheat", "victim0"} & ratings.keys()
    assert ratings["y"]["rating"] > ratings["x"]["rating"]
    assert ratings["v"]["games"] == ratings["x"]["games"] == 1


def read_compacted_count_and_spread(daemon):
    """Return the number of games in the archive, and the stored `spread` option or `None`."""
    with closing(Journal(daemon.data_directory / "games.journal")) as journal:
        compacted_prefix = CompactionArchive(journal, "live").load_priors().prefix
        options = journal.read_metadata(MetadataKey.POOL_OPTIONS)
        return compacted_prefix.game_count, options.get("spread")


def test_rebuild_reuses_stored_options_unless_overridden(daemons, redis):
    daemon = daemons.start("--spread=40", "--window=8000", redis=redis)
    daemon.post_messages(GAMES)
    daemon.wait_until_converged(3_000)
    daemon.stop()
    rebuild_arguments = ["rebuild", "--data-dir", daemon.data_directory]

    def run_rebuild(*options):
        run_hnstream(*rebuild_arguments, *options)
        return read_compacted_count_and_spread(daemon)

    assert run_rebuild() == (2_200, 40)
    assert run_rebuild("--window=20000") == (1_000, 40)
    config_path = daemon.directory / "no-fixed-settings.toml"
    config_path.write_text("window = 8000")
    assert run_rebuild("--config", config_path) == (2_200, None)
    assert run_rebuild("--spread=50")[1] == 50
    assert run_rebuild("--model=paper")[1] is None
    assert "ridge 8" in run_hnstream(*rebuild_arguments, "--ridge=8").stdout


def test_void_inside_window_is_exact_and_unvoid_cancels_pending_void(daemons, redis):
    daemon = daemons.start(*OPTIONS, redis=redis)
    daemon.post_messages(GAMES[:2_900])
    daemon.wait_until_converged(2_900)
    expected_ratings = read_published_ratings(redis)
    daemon.post_messages(GAMES[2_900:2_950])
    voids = [{"op": "void", "id": game_id} for game_id in range(2_900, 2_950)]
    assert "pending" not in daemon.post_messages(voids)
    daemon.post_messages([{"op": "void", "id": 1}])
    daemon.post_messages([{"op": "unvoid", "id": 1}])
    assert daemon.wait_until_converged(2_900)["pending"] == 0
    assert_same_ratings(read_published_ratings(redis), expected_ratings, tolerance=0.05)


def test_compacted_season_keeps_its_leaderboard(daemons):
    messages = [{"op": "season", "name": "two", "time": GAMES[500]["time"]}, *GAMES]
    daemon = daemons.start(*OPTIONS)
    daemon.post_messages(messages)
    daemon.wait_until_converged(3_000)
    expected_entries = make_rater(messages).leaderboard(1_000, season="(before)")
    actual_entries = daemon.get("leaderboard?season=(before)&limit=1000")["places"]
    game_counts = {entry["player"]: entry["games"] for entry in actual_entries}
    assert game_counts == {entry.player: entry.games for entry in expected_entries} != {}


def test_archive_newer_than_restored_journal_is_discarded(daemons, tmp_path):
    daemon = daemons.start(*OPTIONS)
    daemon.post_messages(GAMES[:100])
    run_hnstream("backup", tmp_path / "backup", "--data-dir", daemon.data_directory)
    daemon.post_messages(GAMES)
    daemon.wait_until_converged(3_000)
    daemon.stop(signal.SIGTERM)
    shutil.copy(tmp_path / "backup" / "games.journal", daemon.data_directory)
    assert daemon.start().wait_until_converged(100)["folded"] == 0
    assert daemon.post_messages(GAMES)["accepted"] == 2_900
