"""The path from Kafka to Redis and Prometheus, with real servers."""

import json
import signal
import subprocess
import time

import pytest

from harness.cli import run_hnstream
from harness.executables import find_executable
from harness.games import DAY_SECONDS, START_TIME, make_game, simulate_games
from harness.kafka_client import produce_messages
from harness.polling import wait_until
from harness.prometheus_server import PrometheusServer
from harness.redis_client import connect_redis, read_published_ratings
from harness.settings import FIXED_OPTIONS
from tests.support.factories import make_mixed_games, make_rater, make_weighted_games
from tests.support.paths import require_external_data
from tests.support.ratings import assert_same_ratings
from tests.support.reference import solve_dense_skills


def test_real_games_from_kafka_are_rated_and_published(daemons, real_kafka, redis, topic):
    games_path = require_external_data("atp-doubles.jsonl.gz")
    run_hnstream("send", games_path, "--kafka", real_kafka.address, "--topic", topic)
    daemon = daemons.start(kafka=real_kafka, topic=topic, redis=redis)
    status = daemon.wait_until_converged(25_768)
    assert status["players"] == len(read_published_ratings(redis, topic)) == 1_806
    assert status["predictions"]["accuracy"] > 0.6
    assert daemon.get_metric("refits_total") > 0


def test_metrics_pass_promtool_and_are_scraped(daemons, kafka, redis, topic, tmp_path):
    produce_messages(kafka, topic, [*simulate_games(50, 400), b"{"])
    daemon = daemons.start(kafka=kafka, topic=topic, redis=redis)
    daemon.wait_until_converged(400)
    command = [find_executable("promtool"), "check", "metrics"]
    result = subprocess.run(command, input=daemon.get("/metrics"), text=True, capture_output=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
    with PrometheusServer(tmp_path / "prometheus", daemon.address) as prometheus:
        run_query = prometheus.run_query
        games_query = f'hnstream_games_total{{pool="{topic}"}}'
        assert wait_until(lambda: run_query(games_query), "the first scrape") == [400]
        assert run_query('hnstream_rejected_total{reason="malformed"}') == [1]
        assert run_query("hnstream_freshness_seconds_count") == [400]
        assert run_query("hnstream_kafka_lag") == [0]
        assert 0 < run_query("histogram_quantile(0.5, hnstream_solve_seconds_bucket)")[0] < 60
        assert 0.4 < run_query("hnstream_prediction_accuracy")[0] < 0.9
        assert 0.4 < run_query("hnstream_prediction_log_loss")[0] < 0.8


def test_redis_has_documented_keys_and_fields(daemons, kafka, redis, topic):
    games = make_mixed_games(1, game_count=90)
    produce_messages(kafka, topic, games)
    daemon = daemons.start(*FIXED_OPTIONS, kafka=kafka, topic=topic, redis=redis)
    daemon.wait_until_converged(90)
    reference_rater = make_rater(games)
    assert_same_ratings(read_published_ratings(redis, topic), reference_rater, tolerance=0.05)
    rating = read_published_ratings(redis, topic)["p1"]
    assert rating["last_game"].keys() == {"id", "change", "points_change", "stats_change"}
    assert rating["last_played"].endswith("Z")
    assert rating["modes"]["ctf"].keys() == {"rating", "sigma", "games", "points", "tier"}

    client = connect_redis(redis)
    metadata_key = f"hn:{{{topic}}}:meta"
    wait_until(lambda: client.hget(metadata_key, "state") == "ready", "state 'ready' in Redis")
    metadata = client.hgetall(metadata_key)
    assert (metadata["schema"], metadata["games"], metadata["players"]) == ("1", "90", "14")
    assert float(metadata["heartbeat"]) == pytest.approx(time.time(), abs=30)
    assert json.loads(metadata["newcomer"])["games"] == 0
    for mode, key_suffix in (None, "board"), ("ctf", "board:ctf"):
        players = client.zrevrange(f"hn:{{{topic}}}:{key_suffix}", 0, -1)
        assert players == [entry.player for entry in reference_rater.leaderboard(mode=mode)] != []


def test_paper_model_matches_dense_solution_after_each_batch(daemons, kafka, redis, topic):
    games = make_weighted_games(3, uneven=True, game_count=330)
    games = [{**game, "time": START_TIME} for game in games]
    produce_messages(kafka, topic, games[:300])
    daemon = daemons.start("--model=paper", kafka=kafka, topic=topic, redis=redis)
    daemon.wait_until_converged(300)
    for game_count in 310, 320, 330:
        produce_messages(kafka, topic, games[game_count - 10 : game_count])
        daemon.wait_until_converged(game_count)
        ratings = read_published_ratings(redis, topic)
        skills = {player: rating["skill"] for player, rating in ratings.items()}
        assert skills == pytest.approx(solve_dense_skills(games[:game_count], 16, "win"), abs=1e-4)


def wait_for_more_games(daemon, threshold):
    """Block until the pool has more than `threshold` games, and return its game count."""

    def get_count_above_threshold():
        http_status, status = daemon.request("")
        return status["games"] if http_status == 200 and status["games"] > threshold else None

    return wait_until(get_count_above_threshold, f"more than {threshold} games")


def test_sigkill_during_ingestion_counts_every_game_once(daemons, real_kafka, redis, topic):
    games = simulate_games(2_000, 40_000)
    produce_messages(real_kafka, topic, games)
    daemon = daemons.create(*FIXED_OPTIONS, kafka=real_kafka, topic=topic, redis=redis)
    ingested_count = 0
    for _ in range(2):
        daemon.spawn()
        ingested_count = wait_for_more_games(daemon, ingested_count + 3_000)
        daemon.stop(signal.SIGKILL)
    assert ingested_count < len(games)
    status = daemon.start().wait_until_converged(len(games))
    assert (status["duplicates"], status["rejected"]) == (0, 0)
    assert_same_ratings(read_published_ratings(redis, topic), make_rater(games), tolerance=0.1)


def test_invalid_records_are_listed_and_do_not_stop_ingestion(daemons, kafka, topic):
    invalid_records = [
        None,
        b"\xff",
        make_game("a", "a", id="repeated-player"),
        make_game("b", "a", id=1),
        make_game("a", "b", time="2099-01-01"),
    ]
    records = [make_game("a", "b", id=1), *invalid_records, make_game("a", "c")]
    produce_messages(kafka, topic, records, partition=2)
    daemon = daemons.start(kafka=kafka, topic=topic)
    daemon.wait_until_converged(2)
    assert daemon.get_metric("rejected_total", reason="conflict") == 1
    daemon.stop()

    rejects = daemon.start().get("rejects")["rejects"][::-1]
    expected_sources = [f"{topic}[2]@{offset}" for offset in range(1, 6)]
    expected_kinds = ["malformed", "malformed", "invalid", "conflict", "time"]
    assert [reject["source"] for reject in rejects] == expected_sources
    assert [reject["kind"] for reject in rejects] == expected_kinds
    assert rejects[2]["game_id"] == "repeated-player"
    assert rejects[2]["reason"].startswith("a player appears twice")


def test_new_season_resets_leaderboards_and_keeps_previous_ones(daemons, redis):
    daemon = daemons.start(*FIXED_OPTIONS, redis=redis)
    client = connect_redis(redis)
    daemon.post_messages([make_game("a", "b", day=day, mode="duel") for day in range(6)])
    daemon.wait_until_converged(6)
    first_leaderboard = client.zrevrange("hn:{games}:board", 0, -1, withscores=True)

    daemon.post_messages({"op": "season", "name": "a:b", "time": START_TIME + 10 * DAY_SECONDS})
    daemon.wait_until_converged(6)
    assert not client.exists("hn:{games}:board", "hn:{games}:board:duel")

    daemon.post_messages([make_game("b", "a", day=day) for day in range(11, 31)])
    daemon.post_messages({"op": "season", "name": "third", "time": START_TIME + 40 * DAY_SECONDS})
    daemon.wait_until_converged(26)
    daemon.stop()
    client.flushall()
    daemon.start().wait_until_converged(26)
    first_season_key = "hn:{games}:season:(before):board"
    assert client.zrevrange(first_season_key, 0, -1, withscores=True) == first_leaderboard
    assert client.zcard(f"{first_season_key}:duel") == 2
    assert client.zrevrange("hn:{games}:season:a%3Ab:board", 0, -1) == ["b", "a"]
    assert daemon.get("leaderboard?season=a:b")["places"][0]["games"] == 20


def test_tuned_settings_are_reported_and_persist_across_restart(daemons):
    daemon = daemons.start("--game-drift=3")
    initial_settings = daemon.get_status()["settings"]
    daemon.post_messages(simulate_games(100, 3_000, team_size=1))
    status = daemon.wait_until_converged(3_000)
    assert status["settings"] != initial_settings
    assert (status["settings"]["game_drift"], status["pinned"]) == (3, ["game_drift"])
    daemon.stop()
    assert daemon.start().wait_until_converged(3_000)["settings"] == status["settings"]
