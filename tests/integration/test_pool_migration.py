"""Importing history, exporting a pool and running two configurations side by side."""

import json

import pytest

from harness.cli import run_hnstream
from harness.games import make_game, simulate_games
from harness.kafka_client import produce_messages
from harness.redis_client import read_published_ratings
from harness.settings import FIXED_OPTIONS, FIXED_SETTINGS, format_options
from tests.support.factories import make_mixed_games, make_rater
from tests.support.ratings import assert_same_ratings, get_rating_values

# Ids that need CSV escaping, or that a spreadsheet would parse as a formula, number or null.
EDGE_CASE_IDS = [
    "=1+1",
    "@x",
    "'quoted",
    "-5",
    'Lee, "Ann"',
    "zoë",
    "NULL",
    "nan",
    "18392557182634749970",
]


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def parse_ratings(text):
    """Return the ratings in the JSON Lines `text`, by player id."""
    return {rating.pop("player"): rating for rating in parse_json_lines(text)}


def test_export_all_reproduces_pool_in_another_daemon(daemons):
    games = make_mixed_games(3)
    source = daemons.start(*FIXED_OPTIONS, name="source")
    destination = daemons.start(*FIXED_OPTIONS, name="destination")
    source.post_messages(games)
    source.wait_until_converged(len(games))
    banned, erased, seeded = (entry["player"] for entry in source.get("leaderboard")["places"][:3])
    operations = [
        {"op": "season", "name": "spring", "time": sorted(game["time"] for game in games)[20]},
        {"op": "ban", "player": banned},
        {"op": "erase", "player": erased},
        {"op": "seed", "player": seeded, "rating": 900},
        {"op": "seed", "player": seeded, "rating": 2_000, "sigma": 30, "games": 9, "time": 1e9},
        {"op": "void", "id": games[5]["id"]},
    ]
    assert source.post_messages(operations)["accepted"] == len(operations)

    exported = run_hnstream("export", "all", "--url", source.url).stdout
    run_hnstream("send", "-", "--url", destination.url, input=exported)
    destination.post_messages(games[5])
    leaderboards = []
    for daemon in source, destination:
        assert list(daemon.wait_until_converged(len(games) - 1)["seasons"]) == ["spring"]
        entries = daemon.get("leaderboard")["places"]
        leaderboards.append({entry["player"]: entry["score"] for entry in entries})
    source_leaderboard, destination_leaderboard = leaderboards
    assert seeded in source_leaderboard
    assert destination_leaderboard == pytest.approx(source_leaderboard, abs=0.05)


@pytest.mark.parametrize("file_format", ["csv", "jsonl"])
def test_exported_games_and_ratings_round_trip(daemons, file_format):
    daemon = daemons.start(*FIXED_OPTIONS)
    games = make_mixed_games(3) + [
        make_game({"players": [player]}, "p1", day=400, baseline_win=[0.7, 0.3])
        for player in EDGE_CASE_IDS
    ]
    daemon.post_messages(games)
    correction = {**games[9], "id": games[8]["id"], "revision": 2}
    daemon.post_messages([correction, {"op": "void", "id": games[5]["id"]}])
    daemon.wait_until_converged(len(games) - 1)

    def run_export(kind, output_format):
        return run_hnstream("export", kind, "--format", output_format, "--url", daemon.url).stdout

    expected_ratings = parse_ratings(run_export("ratings", "jsonl"))
    exported_games = run_export("games", file_format)
    assert set(EDGE_CASE_IDS) < expected_ratings.keys()
    assert ("'=1+1" in exported_games) == (file_format == "csv")
    rate_result = run_hnstream("rate", "-", "--format=jsonl", *FIXED_OPTIONS, input=exported_games)
    assert_same_ratings(parse_ratings(rate_result.stdout), expected_ratings, tolerance=0.05)
    send_result = run_hnstream("send", "-", "--url", daemon.url, input=exported_games)
    assert f"accepted 0 messages, and ignored {len(games) - 1} duplicates" in send_result.stdout

    exported_ratings = run_export("ratings", file_format)
    seed_result = run_hnstream("seed", "-", "--from=hnstream", input=exported_ratings)
    seeded_rater = make_rater(parse_json_lines(seed_result.stdout))
    assert get_rating_values(seeded_rater) == pytest.approx(
        {player: rating["rating"] for player, rating in expected_ratings.items()}, abs=0.06
    )


def test_history_imported_twice_during_ingestion_counts_once(daemons, kafka, redis, topic):
    live_games = simulate_games(40, 300, team_size=1)
    rows = [
        (f"2025-{1 + i % 12:02}-{1 + i % 28:02}", str(i % 40), str((i + 1 + i // 40) % 40))
        for i in range(200)
    ]
    history_csv = "\n".join(["date,winner,loser", *map(",".join, rows)])
    produce_messages(kafka, topic, live_games[:100])
    daemon = daemons.start(*FIXED_OPTIONS, kafka=kafka, topic=topic, redis=redis)
    run_hnstream("send", "-", "--url", daemon.url, "--pool", topic, input=history_csv)
    produce_messages(kafka, topic, live_games[100:])
    run_hnstream("send", "-", "--kafka", kafka.address, "--topic", topic, input=history_csv)
    produce_messages(kafka, topic, [make_game("x", "y", time="2026-01-01", weight=0)])
    daemon.wait_until_converged(501)

    historical_games = [make_game(winner, loser, time=date) for date, winner, loser in rows]
    reference_rater = make_rater(historical_games + live_games)
    assert_same_ratings(read_published_ratings(redis, topic), reference_rater, tolerance=0.1)


def test_daemons_with_different_settings_share_topic_and_redis(daemons, kafka, redis, topic):
    games = simulate_games(40, 300)
    produce_messages(kafka, topic, games)
    for pool, settings in {"old": FIXED_SETTINGS | {"spread": 60}, "new": FIXED_SETTINGS}.items():
        daemon = daemons.create(
            *format_options(settings), name=pool, kafka=kafka, topic=f"{topic}={pool}", redis=redis
        )
        daemon.pool = pool
        daemon.start().wait_until_converged(300)
    old_ratings, new_ratings = (read_published_ratings(redis, pool) for pool in ("old", "new"))
    assert_same_ratings(old_ratings, make_rater(games, spread=60), tolerance=0.1)
    assert_same_ratings(new_ratings, make_rater(games), tolerance=0.1)


def test_seeds_from_exported_ratings_preserve_sigma_of_inactive_players():
    games = [make_game("ann", "bo", day=0), make_game("cy", "di", day=900)]
    games_jsonl = "\n".join(map(json.dumps, games))
    next_game = make_game("x", "y", day=900)
    expected = make_rater([*games, next_game]).rating("ann")
    assert expected.sigma > expected.last_sigma + 10
    for file_format in "csv", "jsonl":
        options = ["--format", file_format, *FIXED_OPTIONS]
        exported_ratings = run_hnstream("rate", "-", *options, input=games_jsonl).stdout
        seed_result = run_hnstream("seed", "-", "--from=hnstream", input=exported_ratings)
        actual = make_rater([*parse_json_lines(seed_result.stdout), next_game]).rating("ann")
        assert actual.sigma == pytest.approx(expected.sigma, abs=0.1)
