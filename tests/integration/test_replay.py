"""Custom decoders that fail, transiently or not, and the replay that recovers their rejects."""

import json
import signal
import time

import pytest
from confluent_kafka import Producer

from harness.cli import run_hnstream
from harness.games import make_game, simulate_games
from harness.kafka_client import produce_messages
from harness.polling import wait_until

GAMES = simulate_games(20, 100)
DECODER_SOURCE = """
import json, pathlib

DIRECTORY = pathlib.Path(__file__).parent

def decode(record):
    schema, payload = record.decode().split("|", 1)
    with (DIRECTORY / "calls").open("a") as calls:
        print(schema, file=calls)
    if (DIRECTORY / f"{schema}.unreachable").exists():
        raise ConnectionError(payload)
    if (DIRECTORY / f"{schema}.unsupported").exists():
        raise KeyError(payload)
    return json.loads(payload)
"""


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """The decoder's directory. A file `SCHEMA.unreachable` or `SCHEMA.unsupported` is a fault."""
    (directory := tmp_path / "registry").mkdir()
    (directory / "studio.py").write_text(DECODER_SOURCE)
    monkeypatch.setenv("PYTHONPATH", str(directory))
    monkeypatch.setenv("HNSTREAM_DECODER", "studio:decode")
    return directory


def encode_records(schema, messages):
    return [f"{schema}|{json.dumps(message)}".encode() for message in messages]


def produce_at_time(kafka, topic, records, timestamp_seconds):
    producer = Producer({"bootstrap.servers": kafka.address})
    for record in records:
        producer.produce(topic, record, partition=0, timestamp=int(1000 * timestamp_seconds))
    assert producer.flush(60) == 0


def wait_for_game_count(daemon, expected_count):
    wait_until(lambda: daemon.request("").body.get("games") == expected_count, "the game count")


def test_transient_decoder_error_delays_one_partition_and_loses_nothing(
    daemons, kafka, topic, registry, tmp_path
):
    produce_messages(kafka, topic, encode_records("old", GAMES[:10]), partition=0)
    daemon = daemons.start(kafka=kafka, topic=topic)
    (registry / "new.unreachable").touch()
    start_time = time.monotonic()
    records = encode_records("new", GAMES[10:20]) + encode_records("old", GAMES[20:30])
    produce_messages(kafka, topic, records, partition=0)
    daemon.wait_for_readiness_error(f"ConnectionError at studio.py:11; retrying {topic}[0]@10")
    produce_messages(kafka, topic, encode_records("old", GAMES[30:40]), partition=1)
    wait_for_game_count(daemon, 20)
    assert daemon.request("/readyz").status == 503

    daemon.stop(signal.SIGKILL)
    attempt_count = (registry / "calls").read_text().count("new")
    assert attempt_count <= 7 + (time.monotonic() - start_time) / 5
    daemon.spawn()
    daemon.wait_for_readiness_error(f"retrying {topic}[0]@10")
    (registry / "new.unreachable").unlink()
    status = daemon.wait_until_converged(40)
    assert (status["duplicates"], daemon.get("rejects")["rejects"]) == (0, [])
    assert daemon.request("/readyz").status == 200
    assert "players" not in daemon.read_log()

    # The records of hnstream's own commands bypass the decoder.
    (ratings_path := tmp_path / "ratings.csv").write_text("player,rating\nann,1700\nbo,1300\n")
    seed_options = "--from=elo", "--team-size=1", "--time=before"
    run_hnstream("seed", ratings_path, *seed_options, "--kafka", kafka.address, "--topic", topic)
    wait_until(
        lambda: daemon.get("ratings?player=ann")["ratings"]["ann"]["rating"] > 1600, "a seed"
    )
    assert daemon.get_status()["rejected"] == 0


def test_replay_recovers_rejects_and_repeats_no_operation(daemons, real_kafka, topic, registry):
    now = time.time()
    (registry / "new.unsupported").touch()
    early = encode_records("new", GAMES[:10]) + encode_records("old", GAMES[10:20])
    produce_at_time(real_kafka, topic, early, now - 7200)
    late = [
        *encode_records("new", [*GAMES[20:30], *({"op": "void", "id": i} for i in (10, 11))]),
        *encode_records("old", [{"op": "unvoid", "id": 11}, {"op": "void", "id": 12}]),
    ]
    produce_at_time(real_kafka, topic, late, now - 60)
    # This producer's clock is ahead, so the record would seem newer on every read.
    produce_at_time(real_kafka, topic, encode_records("old", [{"op": "void", "id": 13}]), now + 900)
    daemon = daemons.start("--read-token=r", "--write-token=w", kafka=real_kafka, topic=topic)
    daemon.headers = {"Authorization": "Bearer w"}
    daemon.wait_until_converged(8)
    daemon.post_messages([{"op": "unvoid", "id": 12}, {"op": "unvoid", "id": 13}])
    assert daemon.wait_until_converged(10)["rejected"] == 22
    (registry / "new.unsupported").unlink()

    assert daemon.request("replay", {}, {"Authorization": "Bearer r"}).status == 403
    assert daemon.request("replay", {"from": "latest"}).status == 400
    daemon.request("/v1/pools/http-only/games", make_game("a", "b"))
    assert daemon.request("/v1/pools/http-only/replay", {}).status == 400
    assert daemon.post("replay", {"from": now + 3600}) == {"topic": topic, "offsets": 0}

    connection_options = "--url", daemon.url, "--pool", topic, "--token=w"
    result = run_hnstream("replay", *connection_options, "--from", int(now - 3600))
    assert "Replaying 15 offsets" in result.stdout
    daemon.wait_until_converged(19)
    assert daemon.post("replay", b"")["offsets"] == 35
    assert daemon.wait_until_converged(29)["rejected"] == 22
    statuses = [daemon.get(f"games/{game_id}")["status"] for game_id in (10, 11, 12, 13)]
    assert statuses == ["voided", "rated", "rated", "rated"]


def test_replay_does_not_delay_new_games_and_survives_a_failover(
    daemons, real_kafka, topic, registry
):
    (registry / "new.unsupported").touch()
    records = encode_records("old", GAMES[:30]) + encode_records("new", GAMES[30:60])
    produce_messages(real_kafka, topic, records)
    options = {"kafka": real_kafka, "topic": topic}
    owner = daemons.start(f"--group={topic}", name="owner", **options)
    owner.wait_until_converged(30)
    standby = daemons.start(f"--group={topic}", name="standby", **options)
    wait_until(lambda: standby.request("").body.get("owner") == owner.url, "a forwarded request")

    (registry / "new.unsupported").rename(registry / "new.unreachable")
    assert standby.post("replay", {"from": "earliest"})["offsets"] == 60
    owner.wait_for_readiness_error("replay: the decoder raised ConnectionError")
    produce_messages(real_kafka, topic, encode_records("old", GAMES[60:]))
    wait_for_game_count(owner, 70)
    assert owner.get_status()["lag"] >= 30

    owner.stop(signal.SIGTERM)
    (registry / "new.unreachable").unlink()
    assert standby.wait_until_converged(100)["rejected"] == 0
