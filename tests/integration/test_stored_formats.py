"""Every release must open what earlier ones stored. Each fixture has a README.md in stored/."""

import base64
import json
import shutil
import sqlite3
from contextlib import closing

import msgspec
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewTopic
from msgspec import msgpack

from harness.cli import run_hnstream
from harness.games import make_game
from harness.kafka_client import create_admin_client
from harness.polling import wait_until
from harness.redis_client import connect_redis, read_published_ratings
from harness.settings import FIXED_OPTIONS
from hnstream.client import Ratings
from hnstream.cluster.changelog import Changelog
from hnstream.cluster.config import GroupConfig
from hnstream.cluster.replica import ReplicatedJournal
from hnstream.history.batch import Batch
from hnstream.kafka.config import BrokerConfig
from tests.support.factories import make_rater
from tests.support.paths import FORMAT_1_DIRECTORY, MINIMAL_JOURNAL_DIRECTORY
from tests.support.ratings import assert_same_ratings
from tests.support.records import assert_same_arrays

POOL_OPTIONS = ["--window=560", "--placement-games=3", "--active-days=45", "--podium=1.25"]
"""The options that the fixtures were recorded with."""
INPUT_TOPIC = "format-1-input"
ERASED_PLAYER = "erased-player"
META_KEY = "hn:{games}:meta"
GROUP_TOPIC_CONFIGS = {
    "games": {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"},
    "state": {"cleanup.policy": "compact", "max.compaction.lag.ms": "86400000"},
}

SOLVED_TOLERANCE = 0.05
"""In rating points, for values that the daemon solves again after it opens the pool."""
MODEL_CHANGE_TOLERANCE = 65
"""For values that 0.1.0 solved, with its own treatment of this pool's many quitters and seeds."""
STORED_TOLERANCE = 1e-9
"""For values that are read from storage and not solved again."""


def read_json(relative_path):
    return json.loads((FORMAT_1_DIRECTORY / relative_path).read_text("utf-8"))


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def read_json_lines(relative_path):
    return parse_json_lines((FORMAT_1_DIRECTORY / relative_path).read_text("utf-8"))


def decode_base64(text):
    return None if text is None else base64.b64decode(text)


def assert_matches(actual, expected, tolerance, path):
    """Compare JSON values recursively. An object in `actual` may have additional fields."""
    if isinstance(expected, dict):
        assert isinstance(actual, dict), path
        assert expected.keys() <= actual.keys(), path
        for name, value in expected.items():
            assert_matches(actual[name], value, tolerance, f"{path}.{name}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_matches(actual[index], value, tolerance, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, abs=tolerance), path
    else:
        assert actual == expected, path


def assert_pool_matches(daemon, expected, ended_season_tolerance):
    """Wait for `daemon` to converge, and compare its HTTP responses with the recorded ones."""
    status = daemon.wait_until_converged(expected["status"]["games"], timeout=60)
    assert_matches(status, expected["status"], STORED_TOLERANCE, "status")
    assert (status["duplicates"], status["rejected"]) == (0, 0)

    ratings = {row["player"]: row for row in parse_json_lines(daemon.get("export/ratings"))}
    assert ratings.keys() == expected["ratings"].keys()
    assert_matches(ratings, expected["ratings"], SOLVED_TOLERANCE, "ratings")
    for query, leaderboard in expected["current_leaderboards"].items():
        assert_matches(daemon.get(f"leaderboard?{query}"), leaderboard, SOLVED_TOLERANCE, query)
    for query, leaderboard in expected["ended_leaderboards"].items():
        actual = daemon.get(f"leaderboard?{query}")
        assert_matches(actual, leaderboard, ended_season_tolerance, query)
    for game_id, report in expected["games"].items():
        actual = daemon.get(f"games/{game_id}")
        assert_matches(actual, report, STORED_TOLERANCE, game_id)
        assert actual.get("pending", False) == report.get("pending", False), game_id
    rejects = daemon.get("rejects")["rejects"]
    assert_matches(rejects, expected["rejects"], STORED_TOLERANCE, "rejects")
    exported = parse_json_lines(daemon.get("export/all"))
    expected_export = read_json_lines("expected/export-all.jsonl")
    assert_matches(exported, expected_export, STORED_TOLERANCE, "export")


def assert_resent_games_are_duplicates(daemon):
    """Resend every accepted game, including compacted, voided and corrected ones."""
    messages = [record["message"] for record in read_json_lines("input-records.jsonl")]
    rejected_ids = {reject["game_id"] for reject in daemon.get("rejects")["rejects"]}
    games = [m for m in messages if "teams" in m and "time" in m and m["id"] not in rejected_ids]
    assert games
    receipt = daemon.post_messages(games)
    assert (receipt["accepted"], receipt["duplicates"], receipt["rejected"]) == (0, len(games), [])


def assert_erased_player_stays_erased(daemon):
    assert (
        daemon.post_messages(make_game(ERASED_PLAYER, "p0", id="after-erasure", day=94))["accepted"]
        == 1
    )
    [anonymous_id] = daemon.get("games/after-erasure")["game"]["teams"][0]["players"]
    assert anonymous_id.startswith("erased:")
    assert ERASED_PLAYER not in daemon.get("export/ratings") + daemon.get("export/all")
    files = [path for path in daemon.data_directory.rglob("*.journal*") if path.is_file()]
    assert files
    assert not any(ERASED_PLAYER.encode() in path.read_bytes() for path in files)


def get_logged_problems(daemon):
    """Return the daemon's log records at the level `warning` or above."""
    return [record for record in parse_json_lines(daemon.read_log()) if record["level"] != "info"]


def make_daemon_with_stored_directory(daemons, *options, **servers):
    daemon = daemons.create(*POOL_OPTIONS, *options, **servers)
    shutil.copytree(FORMAT_1_DIRECTORY / "data-directory", daemon.data_directory)
    return daemon


def create_topic(kafka, name, partition_count, config):
    admin = create_admin_client(kafka)
    admin.create_topics([NewTopic(name, partition_count, config=config)])[name].result()


def produce_records(kafka, topic, records):
    """Produce `records`, each a dict of keyword arguments for `Producer.produce`, in order."""
    errors = []
    settings = {"bootstrap.servers": kafka.address, "enable.idempotence": True, "log_level": 0}
    producer = Producer(settings)
    producer.list_topics(topic, timeout=30)
    for record in records:
        producer.produce(topic, **record, on_delivery=lambda error, _: errors.append(error))
    assert producer.flush(60) == 0
    assert not any(errors)


def read_group_records(suffix):
    return [
        {
            "key": decode_base64(record["key"]),
            "value": decode_base64(record["value"]),
            "headers": {name: decode_base64(text) for name, text in record["headers"].items()},
        }
        for record in read_json_lines(f"group-topics/{suffix}.jsonl")
    ]


def create_group_topics(kafka, group_name):
    for suffix, config in GROUP_TOPIC_CONFIGS.items():
        create_topic(kafka, f"{group_name}.games.{suffix}", 1, config)
        produce_records(kafka, f"{group_name}.games.{suffix}", read_group_records(suffix))


def write_outdated_replica(path, group_name):
    """Write a file in format 1 that has the first half of each topic's records."""
    shutil.copy(FORMAT_1_DIRECTORY / "backup" / "games.journal", path)
    with closing(sqlite3.connect(path)) as connection, connection:
        query = "SELECT name FROM sqlite_schema WHERE type = 'table'"
        for [table] in connection.execute(query).fetchall():
            connection.execute(f"DELETE FROM {table}")
        connection.execute("CREATE TABLE positions (topic TEXT PRIMARY KEY, next INT, lineage)")
        for suffix in GROUP_TOPIC_CONFIGS:
            records = read_group_records(suffix)
            for record in records[: len(records) // 2]:
                table, values = msgpack.decode(record["key"])[0], msgpack.decode(record["value"])
                placeholders = ", ".join("?" * len(values))
                connection.execute(f"REPLACE INTO {table} VALUES ({placeholders})", values)
            lineage = records[0]["headers"]["lineage"].decode()
            position = f"{group_name}.games.{suffix}", len(records) // 2, lineage
            connection.execute("INSERT INTO positions VALUES (?, ?, ?)", position)


@pytest.fixture
def kafka_options(real_kafka):
    """Return the options to read the input topic, recreated with the recorded offsets.

    The journal stores the topic's name, so the tests on one broker share the topic.
    """
    if INPUT_TOPIC not in create_admin_client(real_kafka).list_topics(timeout=30).topics:
        create_topic(real_kafka, INPUT_TOPIC, 2, {"retention.ms": "-1"})
        records = read_json_lines("input-records.jsonl")
        for record in records:
            record["value"] = json.dumps(record.pop("message"))
        produce_records(real_kafka, INPUT_TOPIC, records)
    return [f"--kafka={real_kafka.address}", f"--topic={INPUT_TOPIC}=games"]


@pytest.fixture
def populated_redis(redis):
    """Return a Redis server that holds the recorded keys of schema 1."""
    client = connect_redis(redis)
    for key, entry in read_json("redis-keys.json").items():
        match entry["type"]:
            case "hash":
                client.hset(key, mapping=entry["value"])
            case "zset":
                client.zadd(key, entry["value"])
            case "set":
                client.sadd(key, *entry["value"])
    return redis


def test_minimal_journal_restores(daemons, redis):
    messages = read_json_lines("minimal/messages.jsonl")
    daemon, expected = daemons.create(*FIXED_OPTIONS, redis=redis), make_rater(messages)
    run_hnstream("restore", MINIMAL_JOURNAL_DIRECTORY, "--data-dir", daemon.data_directory)
    status = daemon.start().wait_until_converged(expected.games)
    assert_same_ratings(read_published_ratings(redis), expected, tolerance=0.05)
    assert list(status["seasons"]) == ["spring"]
    assert connect_redis(redis).zrevrange("hn:{games}:board", 0, -1) == [
        entry.player for entry in expected.leaderboard()
    ]
    assert connect_redis(redis).zcard("hn:{games}:season:(before):board") > 0
    assert len(daemon.get("rejects")["rejects"]) == 1
    games = [message for message in messages if "teams" in message]
    assert daemon.post_messages(games) == {"accepted": 0, "duplicates": len(games), "rejected": []}


@pytest.mark.parametrize("has_snapshot", [True, False], ids=["with snapshot", "without snapshot"])
def test_data_directory_opens_without_rebuild(daemons, has_snapshot):
    daemon = make_daemon_with_stored_directory(daemons)
    if not has_snapshot:
        (daemon.data_directory / "games.snapshot").unlink()
    daemon.start()
    assert get_logged_problems(daemon) == []
    assert_pool_matches(daemon, read_json("expected/data-directory.json"), STORED_TOLERANCE)
    assert_resent_games_are_duplicates(daemon)
    assert_erased_player_stays_erased(daemon)


def test_data_directory_resumes_at_stored_kafka_offsets(daemons, kafka_options):
    daemon = make_daemon_with_stored_directory(daemons, *kafka_options).start()
    assert_pool_matches(daemon, read_json("expected/data-directory.json"), STORED_TOLERANCE)


def test_rebuild_applies_pending_changes_with_stored_options(daemons):
    daemon = make_daemon_with_stored_directory(daemons)
    run_hnstream("rebuild", "--data-dir", daemon.data_directory)
    assert (
        daemon.data_directory / "games.folded"
    ).exists()  # The default --window compacts nothing.
    assert_pool_matches(daemon.start(), read_json("expected/rebuilt.json"), SOLVED_TOLERANCE)


def test_backup_restores(daemons, tmp_path):
    daemon = daemons.create(*POOL_OPTIONS)
    backup_directory = shutil.copytree(FORMAT_1_DIRECTORY / "backup", tmp_path / "backup")
    run_hnstream("restore", backup_directory, "--data-dir", daemon.data_directory)
    assert_pool_matches(daemon.start(), read_json("expected/rebuilt.json"), SOLVED_TOLERANCE)
    assert_resent_games_are_duplicates(daemon)
    assert_erased_player_stays_erased(daemon)


def test_group_daemon_opens_stored_topic_records(daemons, real_kafka, kafka_options, topic):
    group_name = topic
    create_group_topics(real_kafka, group_name)
    daemon = daemons.start(*POOL_OPTIONS, *kafka_options, f"--group={group_name}")
    assert_pool_matches(daemon, read_json("expected/rebuilt.json"), SOLVED_TOLERANCE)
    assert_resent_games_are_duplicates(daemon)
    assert_erased_player_stays_erased(daemon)


def test_outdated_replica_catches_up_and_overwrites_stored_records(real_kafka, topic, tmp_path):
    group = GroupConfig(topic, BrokerConfig(real_kafka.address))
    create_group_topics(real_kafka, group.name)

    def take_over(name):
        journal = ReplicatedJournal(tmp_path / name, Changelog(group, "games"))
        journal.replay_changelog()
        journal.start_replication()
        return closing(journal)

    def read_contents(journal):
        batch, games = journal.read_all_except_games(), journal.read_games(0, 1_000)
        leaderboards = [final.rows for final in journal.read_final_leaderboards().values()]
        names = (
            batch.new_player_ids,
            batch.new_labels["mode"],
            batch.new_labels["side"],
            games.game_ids,
        )
        return *names, batch.operations, batch.seeds, *games.history, *leaderboards

    write_outdated_replica(tmp_path / "outdated.journal", group.name)
    with take_over("outdated.journal") as journal:
        operations = journal.read_all_except_games().operations
        indexes = [index for index, operation in enumerate(operations) if operation.reason]
        assert indexes
        journal.commit_batch(Batch(redacted_operation_indexes=indexes), [], {})
        expected = read_contents(journal)
    with take_over("empty.journal") as journal:
        assert_same_arrays(read_contents(journal), expected)
        assert not any(operation.reason for operation in journal.read_all_except_games().operations)


def test_client_reads_stored_redis_keys(populated_redis):
    client = Ratings(populated_redis.url)
    for call in read_json_lines("expected/client-calls.jsonl"):
        result = msgspec.to_builtins(getattr(client, call["method"])(**call["arguments"]))
        assert_matches(result, call["result"], STORED_TOLERANCE, call["method"])


def test_daemon_resumes_over_stored_redis_keys(daemons, populated_redis):
    stored_keys, client = read_json("redis-keys.json"), connect_redis(populated_redis)
    stored_meta = stored_keys.pop(META_KEY)["value"]
    expected = read_json("expected/data-directory.json")
    daemon = make_daemon_with_stored_directory(daemons, redis=populated_redis).start()
    daemon.wait_until_converged(expected["status"]["games"])

    meta = client.hgetall(META_KEY)
    assert int(meta["sequence"]) > int(stored_meta["sequence"])
    for field in "schema", "journal", "state", "games", "players":
        assert meta[field] == stored_meta[field], field
    wait_until(lambda: client.exists(*stored_keys) == len(stored_keys), "every stored key")
    for key, entry in stored_keys.items():
        if entry["type"] == "zset":
            scores = dict(client.zrange(key, 0, -1, withscores=True))
            tolerance = STORED_TOLERANCE if ":season:" in key else MODEL_CHANGE_TOLERANCE
            assert scores == pytest.approx(entry["value"], abs=tolerance), key
        elif entry["type"] == "set":
            assert client.smembers(key) == set(entry["value"]), key
    stored_ratings = stored_keys["hn:{games}:ratings"]["value"]
    released = {player: json.loads(text) for player, text in stored_ratings.items()}
    published = read_published_ratings(populated_redis)
    assert_same_ratings(published, released, tolerance=MODEL_CHANGE_TOLERANCE)
    for player, rating in expected["ratings"].items():
        assert published[player]["rating"] == pytest.approx(rating["rating"], abs=SOLVED_TOLERANCE)

    game_count = Ratings(populated_redis.url).rating("p0").games
    daemon.post_messages(make_game("p0", "p1", id="after-resume", day=94))
    daemon.wait_until_converged(expected["status"]["games"] + 1)
    assert Ratings(populated_redis.url).rating("p0").games == game_count + 1


def test_format_2_backup_keeps_its_operations_results_and_points(daemons):
    directory = FORMAT_1_DIRECTORY.with_name("format-2")
    daemon = daemons.create("--window=200", "--placement-games=3", "--season-reset=0.25")
    run_hnstream("restore", directory, "--data-dir", daemon.data_directory)
    ratings = parse_json_lines(daemon.start().get("export/ratings"))
    responses = {
        "results.jsonl": daemon.get("results?limit=1000")["results"],
        "points.jsonl": sorted(ratings, key=lambda rating: rating["player"]),
        "operations.jsonl": daemon.get("operations?limit=1000")["operations"],
    }
    for name, actual in responses.items():
        expected = parse_json_lines((directory / name).read_text("utf-8"))
        assert_matches(actual, expected, STORED_TOLERANCE, name)
    assert_erased_player_stays_erased(daemon)
    [result] = daemon.get("games/after-erasure")["results"]
    assert result["sequence"] == len(responses["results.jsonl"]) + 1
