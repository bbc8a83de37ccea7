"""Backup, restore and the integrity of the journal."""

import re
import shutil
import sqlite3
import threading
import time
from contextlib import closing
from itertools import batched

import pytest

from harness.cli import run_hnstream
from harness.games import make_game, simulate_games
from harness.kafka_client import produce_messages
from harness.polling import wait_until
from harness.redis_client import connect_redis, read_published_ratings
from harness.redis_server import RedisServer
from harness.settings import FIXED_OPTIONS
from hnstream.messages.limits import MAX_MODES
from hnstream.messages.times import parse_time
from tests.support.factories import make_rater
from tests.support.paths import MINIMAL_JOURNAL_DIRECTORY
from tests.support.ratings import assert_same_ratings


@pytest.fixture
def backup_directory(tmp_path):
    return tmp_path / "backup"


def read_data_files(daemon):
    """Return the concatenated contents of all files in the data directory of `daemon`."""
    return b"".join(path.read_bytes() for path in daemon.data_directory.iterdir())


def test_backup_under_load_restores_and_catches_up_from_kafka(
    daemons, real_kafka, redis, topic, backup_directory
):
    games = simulate_games(500, 20_000)
    produce_messages(real_kafka, topic, games[:100])
    daemon = daemons.start(*FIXED_OPTIONS, kafka=real_kafka, topic=topic, redis=redis)
    producer_thread = threading.Thread(
        target=produce_messages, args=(real_kafka, topic, games[100:15_000])
    )
    producer_thread.start()
    wait_until(lambda: daemon.get_status()["games"] > 100, "more than 100 games")
    run_hnstream("backup", backup_directory, "--data-dir", daemon.data_directory)
    producer_thread.join()
    produce_messages(real_kafka, topic, games[15_000:])
    daemon.wait_until_converged(len(games))

    restore_arguments = ["restore", backup_directory, "--data-dir", daemon.data_directory]
    assert "another daemon is using" in run_hnstream(*restore_arguments, exit_code=1).stderr
    daemon.stop()
    assert "already exists" in run_hnstream(*restore_arguments, exit_code=1).stderr
    (daemon.data_directory / f"{topic}.journal").unlink()
    run_hnstream(*restore_arguments)
    assert daemon.start().wait_until_converged(len(games))["duplicates"] == 0
    assert_same_ratings(read_published_ratings(redis, topic), make_rater(games), tolerance=0.1)


def test_restore_copies_nothing_if_one_journal_is_corrupt(backup_directory, tmp_path):
    shutil.copytree(MINIMAL_JOURNAL_DIRECTORY, backup_directory)
    truncated_journal = (backup_directory / "games.journal").read_bytes()[:9_000]
    (backup_directory / "second.journal").write_bytes(truncated_journal)
    data_directory = tmp_path / "data"
    result = run_hnstream("restore", backup_directory, "--data-dir", data_directory, exit_code=1)
    assert "second.journal" in result.stderr
    assert [path.name for path in data_directory.iterdir()] == ["lock"]


@pytest.mark.parametrize(
    ("corruption", "expected_error"), [("bit_flip", "a row is damaged"), ("empty", "it is empty")]
)
def test_corruption_undetected_by_sqlite_fails_backup_and_startup(
    daemons, backup_directory, corruption, expected_error
):
    daemon = daemons.create()
    shutil.copytree(MINIMAL_JOURNAL_DIRECTORY, daemon.data_directory)
    journal_path = daemon.data_directory / "games.journal"
    with closing(sqlite3.connect(journal_path)) as connection:
        [participants_blob] = connection.execute("SELECT seats FROM batches").fetchone()
    content = bytearray(journal_path.read_bytes())
    content[content.index(participants_blob[-30:])] ^= 1
    journal_path.write_bytes(b"" if corruption == "empty" else content)

    backup_arguments = ["backup", backup_directory, "--data-dir", daemon.data_directory]
    assert expected_error in run_hnstream(*backup_arguments, exit_code=1).stderr
    daemon.spawn()
    assert expected_error in daemon.wait_for_fatal_error()


def test_erasure_removes_ids_from_restored_journal(daemons, backup_directory):
    original, restored = daemons.start(), daemons.create(name="restored")
    players = [f"account-{number:04}!" for number in range(2_000)]
    for lobby in batched(players, 20, strict=True):
        original.post_messages(make_game(" ".join(lobby[:10]), " ".join(lobby[10:])))
    run_hnstream("backup", backup_directory, "--data-dir", original.data_directory)
    run_hnstream("restore", backup_directory, "--data-dir", restored.data_directory)
    restored.start().post_messages([{"op": "erase", "player": player} for player in players])
    assert b"account-" not in read_data_files(restored)


def test_restore_reapplies_erasures_recorded_in_redis(daemons, redis, backup_directory):
    original, restored = daemons.start(redis=redis), daemons.create(name="restored", redis=redis)
    erased_players = ["early!", "late!", "absent!"]
    original.post_messages(
        [make_game("early! ann", "bo cy"), {"op": "void", "id": "x", "reason": "for absent!"}]
    )
    run_hnstream("backup", backup_directory, "--data-dir", original.data_directory)
    game_after_backup = make_game("late! ann", "bo cy")
    original.post_messages(game_after_backup)
    original.post_messages([{"op": "erase", "player": player} for player in erased_players])
    original.wait_until_converged(2)
    expected_ratings = read_published_ratings(redis)
    original.stop()

    run_hnstream("restore", backup_directory, "--data-dir", restored.data_directory)
    restored.start().wait_until_converged(1)
    restored.post_messages(game_after_backup)
    restored.wait_until_converged(2)
    assert_same_ratings(read_published_ratings(redis), expected_ratings, tolerance=0.05)

    restored.post_messages(make_game("absent!", "early!"))
    restored.stop()
    client = connect_redis(redis)
    client.flushall()
    restored.start().wait_until_converged(3)
    assert read_published_ratings(redis).keys() == {"ann", "bo", "cy"}
    assert client.delete("hn:{games}:erased")
    wait_until(lambda: client.scard("hn:{games}:erased") == 3, "3 republished erasure digests")
    stored_bytes = read_data_files(restored)
    assert not any(player.encode() in stored_bytes for player in erased_players)


def test_restored_pool_serves_no_player_data_until_erasures_are_read_from_redis(
    daemons, backup_directory, tmp_path
):
    with RedisServer(tmp_path / "redis", "--appendonly", "yes", "--appendfsync", "always") as redis:
        original = daemons.start(redis=redis)
        restored = daemons.create(name="restored", redis=redis)
        original.post_messages(make_game("gone!", "bo", id="g"))
        run_hnstream("backup", backup_directory, "--data-dir", original.data_directory)
        original.post_messages({"op": "erase", "player": "gone!"})
        original.wait_until_converged(1)
        original.stop()
        redis.stop()

        run_hnstream("restore", backup_directory, "--data-dir", restored.data_directory)
        restored.spawn()
        wait_until(lambda: restored.request("").status == 200, "the pool status route")
        assert {restored.request(path).status for path in ("games/g", "export/ratings")} == {503}
        redis.start()
        restored.wait_until_converged(1)
        assert restored.get("games/g")["game"]["teams"][0]["players"] == ["erased:0"]

        # Only the first start after a restore depends on Redis.
        restored.stop()
        redis.stop()
        restored.spawn()
        wait_until(lambda: restored.request("games/g").status == 200, "a read without Redis")


def test_restore_reapplies_bans_voids_and_seasons_from_redis(daemons, redis, backup_directory):
    original, restored = daemons.start(redis=redis), daemons.create(name="restored", redis=redis)
    client, key = connect_redis(redis), "hn:{games}:operations"
    games = [make_game("cheater", "ann", id=number) for number in range(6)]
    original.post_messages([*games, {"op": "ban", "player": "ann"}, {"op": "void", "id": 0}])
    earliest_backup_time = int(time.time())
    run_hnstream("backup", backup_directory, "--data-dir", original.data_directory)
    backup_end_time = time.time()
    operations = [
        *({"op": "ban", "player": player} for player in ("cheater", "newcomer", "erased!")),
        {"op": "unban", "player": "ann"},
        {"op": "unvoid", "id": 0},
        *({"op": "void", "id": number} for number in range(4, 5_000)),
        {"op": "season", "name": "untimed"},
        {"op": "season", "name": "later", "time": time.time() + 3_600},
    ]
    original.post_messages(operations)
    original.post_messages({"op": "erase", "player": "erased!"})
    expected_seasons = original.wait_until_converged(4)["seasons"]
    expected_fields = client.hgetall(key)
    assert "erased!" not in str(expected_fields)
    client.delete(key)
    wait_until(lambda: client.hgetall(key) == expected_fields, "the republished operations")
    original.stop()

    (backup_directory / "games.journal").touch()
    output = run_hnstream("restore", backup_directory, "--data-dir", restored.data_directory).stdout
    [span] = re.findall(r"games is missing every message from (\S+) to (\S+)\.", output)
    start_time, end_time = map(parse_time, span)
    assert earliest_backup_time <= start_time <= backup_end_time < end_time
    assert restored.start().wait_until_converged(4)["seasons"] == expected_seasons
    restored.post_messages([make_game("newcomer cheater", "ann") for _ in range(5)])
    restored.wait_until_converged(9)
    assert client.zrange("hn:{games}:board", 0, -1) == ["ann"]
    assert [restored.get(f"games/{n}")["status"] for n in (0, 4)] == ["rated", "voided"]


def test_game_read_again_after_a_restore_gets_the_label_that_a_void_released(
    daemons, kafka, redis, topic, backup_directory
):
    connections = {"kafka": kafka, "topic": topic, "redis": redis}
    produce_messages(kafka, topic, [make_game("ann", "bo", id=n, mode=n) for n in range(MAX_MODES)])
    (original := daemons.start(**connections)).wait_until_converged(MAX_MODES)
    run_hnstream("backup", backup_directory, "--data-dir", original.data_directory)
    original.post_messages({"op": "void", "id": 0})
    produce_messages(kafka, topic, [make_game("ann", "bo", mode="ctf", id="new")])
    wait_until(lambda: "ctf" in original.get_status()["modes"], "the new mode")
    expected_modes = original.wait_until_converged(MAX_MODES)["modes"]
    original.stop()

    restored = daemons.create(name="restored", **connections)
    run_hnstream("restore", backup_directory, "--data-dir", restored.data_directory)
    assert restored.start().wait_until_converged(MAX_MODES)["modes"] == expected_modes
